"""The form of each value of an attribute. Each is read by itself, from its text, whatever source it came from."""

import polars as pl

from freshrec.pipeline.data.attributes import ELEMENT_SEPARATOR, FLAG_WORDS, Form
from freshrec.pipeline.data.ids import BLANKS, MISSING
from freshrec.pipeline.ingestion.parser.numbers import read_numbers
from freshrec.pipeline.ingestion.parser.times import DAY_AND_MONTH, read_times
from freshrec.pipeline.settings.reading import DAY_FIRST, MONTH_FIRST, ReadingSettings

_TEXT = pl.col("text")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
# JSON and Python's records have no infinity, so no source keeps it.
_NO_VALUE = [*MISSING, *_SPREADSHEET_ERRORS, "inf", "-inf", "[]", "{}"]
_UNSTORABLE = r"[\x00\x1e\x1f]"
_PROSE = r"[^|]{101}"
_FIGURE = "[0-9][0-9.,]*"
_UNIT = r"(?:\s?%|-|[a-z]{1,3}|\s\p{L}{1,3})"
_MARKED_NUMBER = rf"^(?:-?{_FIGURE}{_UNIT}|\(\p{{Sc}}?{_FIGURE}\)|[A-Z]{{3}}\s{_FIGURE})$"

_DIGITS_ONLY = r"^[+-]?[0-9]*[.,]?[0-9]*(?:[eE][+-]?[0-9]+)?$"
_LIKE_A_DATE = r"^(?:[A-Za-z]{3,9},? +){0,2}[0-9]{1,8}[-./ ,T].{4,50}$"

# An element of an array, as JSON or Python writes it.
QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_ELEMENT = rf"{QUOTED}|-?[0-9][0-9.eE+-]*|true|false|null|True|False|None"
_ARRAY = rf"^\[\s*(?:(?:{_ELEMENT})\s*(?:,\s*(?:{_ELEMENT})\s*)*)?\]$"


def read_cells(texts: pl.Series, separator: str | None, settings: ReadingSettings) -> pl.Series:
    """The cell for each text, as `data/attributes.py` describes it, or null where there is no value.

    `separator` is that of the delimited file that the texts came from, if they did.
    """
    # Most values repeat, so each distinct one is read once.
    distinct = texts.unique().drop_nulls()
    text = distinct.str.replace_all(_UNSTORABLE, " ").str.strip_chars(BLANKS).alias("text")
    cells = pl.repeat(None, len(text), dtype=pl.String, eager=True)
    unread = text.to_frame().with_row_index("place").filter(~_TEXT.is_in(_NO_VALUE))
    # Each reader sees only what the earlier ones left.
    for reader in (
        lambda texts: _numbers(texts, separator),
        _flags,
        lambda texts: _times(texts, settings),
        _arrays,
        _words,
    ):
        if unread.is_empty():
            break
        found = reader(unread["text"])
        cells.scatter(unread["place"], found)
        unread = unread.filter(found.is_null())
    cells = cells.replace(f"{Form.ARRAY}:", None)
    read = pl.DataFrame({"text": distinct, "cell": cells})
    return texts.to_frame("text").join(read, "text", "left", maintain_order="left")["cell"]


def json_text(value: pl.Expr) -> pl.Expr:
    """What a JSON string says, or null if it is broken."""
    escaped = value.str.contains("\\", literal=True)
    plain = pl.when(~escaped).then(value.str.strip_prefix('"').str.strip_suffix('"'))
    return pl.coalesce(plain, pl.when(escaped).then(value).str.json_path_match("$"))


def _cell(form: Form | pl.Expr, reading: pl.Expr | None = None, text: pl.Expr = _TEXT) -> pl.Expr:
    letter = pl.lit(form.value) if isinstance(form, Form) else form
    return pl.concat_str(letter, pl.lit("") if reading is None else reading, pl.lit(":"), text)


def _numbers(texts: pl.Series, separator: str | None) -> pl.Series:
    number = pl.col("plain").cast(pl.Float64, strict=False)
    form = pl.when((number == 0) | (number == 1)).then(pl.lit(Form.BIT.value)).otherwise(pl.lit(Form.NUMBER.value))
    form = pl.coalesce("currency", form)
    reading = pl.when(pl.col("plain") != _TEXT).then("plain").otherwise(pl.lit(""))
    cell = pl.when(number.is_finite()).then(_cell(form, reading)).when("unclear").then(_cell(Form.UNCLEAR_NUMBER))
    return read_numbers(texts, separator).select(cell).to_series()


def _flags(texts: pl.Series) -> pl.Series:
    short = pl.when(_TEXT.str.len_bytes() <= len("false")).then(_TEXT)
    truth = short.str.to_lowercase().replace_strict(FLAG_WORDS, default=None, return_dtype=pl.String)
    return texts.to_frame().select(_cell(Form.FLAG, truth)).to_series()


def _times(texts: pl.Series, settings: ReadingSettings) -> pl.Series:
    # Digits alone are a number or a code, not a Unix time. Trying every spelling on all other text would be slow.
    likely = _TEXT.str.contains("[0-9]" if "%" in (settings.time_format or "") else _LIKE_A_DATE)
    dates = texts.to_frame().select(pl.when(likely, ~_TEXT.str.contains(_DIGITS_ONLY)).then(_TEXT)).to_series()
    if dates.null_count() == len(dates):
        return dates
    times = read_times(dates, settings)
    open_order = dates.set(times.is_not_null() | ~dates.str.contains(DAY_AND_MONTH).fill_null(False), None)
    orders = {
        order: read_times(open_order, settings.model_copy(update={"time_format": order}))
        for order in (DAY_FIRST, MONTH_FIRST)
    }
    time, day, month = pl.col("time"), pl.col(DAY_FIRST), pl.col(MONTH_FIRST)
    cell = pl.coalesce(
        _cell(Form.TIME, time),
        _cell(Form.TIME, pl.when(day == month).then(day)),
        _cell(Form.EITHER_FIRST, pl.concat_str(day, month, separator="/")),
        _cell(Form.DAY_FIRST, day),
        _cell(Form.MONTH_FIRST, month),
    )
    return pl.DataFrame({"text": texts, "time": times, **orders}).select(cell).to_series()


def element_text(token: pl.Expr) -> pl.Expr:
    """What an element of an array says, without the quotes of JSON or Python."""
    python_text = token.str.strip_prefix("'").str.strip_suffix("'").str.replace_all(r"\\([\\'])", "${1}")
    return (
        pl.when(token.str.starts_with('"'))
        .then(json_text(token).fill_null(token))
        .when(token.str.starts_with("'"))
        .then(python_text)
        .when(~token.is_in(["null", "None"]))
        .then(token)
    )


def array_elements(text: pl.Expr) -> pl.Expr:
    """The elements of a flat array as JSON or Python writes it, or null if the text is none."""
    tidy = element_text(pl.element()).str.replace_all(_UNSTORABLE, " ").str.strip_chars(BLANKS).replace("", None)
    return pl.when(text.str.contains(_ARRAY)).then(text).str.extract_all(_ELEMENT).list.eval(tidy)


def _arrays(texts: pl.Series) -> pl.Series:
    joined = array_elements(_TEXT).list.drop_nulls().list.join(ELEMENT_SEPARATOR)
    return texts.to_frame().select(_cell(Form.ARRAY, text=joined)).to_series()


def _words(texts: pl.Series) -> pl.Series:
    form = (
        pl.when(_TEXT.str.contains(" ", literal=True), _TEXT.str.contains(_PROSE))
        .then(pl.lit(Form.PROSE.value))
        .when(_TEXT.str.contains("|", literal=True), ~_TEXT.str.contains(r"^[|\s]+$|^\[\s*[\[{]"))
        .then(pl.lit(Form.BARS.value))
        .when(_TEXT.str.contains(_MARKED_NUMBER))
        .then(pl.lit(Form.MARKED_NUMBER.value))
        .otherwise(pl.lit(Form.TEXT.value))
    )
    return texts.to_frame().select(_cell(form)).to_series()
