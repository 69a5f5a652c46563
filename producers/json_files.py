"""JSON files: one record a line, or records that are laid out in an array or over several lines."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

import msgspec
import polars as pl
lazy import ijson

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, find_columns, missing_fields
from freshrec.pipeline.ingestion.parser.records import (
    MAX_NESTING,
    MAX_RECORD_BYTES,
    is_too_deep,
    record_layouts,
    record_rows,
    without_nan,
)
from freshrec.pipeline.ingestion.parser.rows import RawRows
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers import lines as text_lines
from freshrec.producers.lines import TextFile
from freshrec.producers.parts import EmptyInputError
from freshrec.producers.sources import InputFile

_RECORDS_AT_ONCE = 50_000
_BYTES_AT_ONCE = 6 * 1024 * 1024
_TOKENS_SEARCHED = 1000
_UP_TO_A_STRING = re.compile(rb'(?:[^"]*+"(?:[^"\\]++|\\.)*+")++')
_encode = msgspec.json.Encoder(decimal_format="number").encode


def open_json(text: TextFile, head: pl.DataFrame, kind: Kind, settings: ReadingSettings) -> InputFile | None:
    """None if the file is not JSON. `head` has its first lines."""
    starts = head["text"].str.strip_chars()
    if starts.str.contains(r"^\[\s*(\{|\]|$)")[0]:
        return _open_streamed(text, "item", kind, settings)
    # One document that fills the file opens a bracket at the end of its first line, or has no other line.
    whole_lines = head["text"].str.contains(r'^\{".*\}\s*$').sum()
    is_spread = starts[0].startswith("{") and starts[0].endswith(("{", "[")) and 2 * whole_lines < head.height
    if (is_spread or head.height == 1) and (path := _wrapped_array(text, kind, settings)):
        with suppress(ColumnError):
            return _open_streamed(text, path, kind, settings)
    if is_spread:
        return _open_streamed(text, "", kind, settings)
    if starts[0].startswith("{") or 2 * starts.str.starts_with('{"').sum() >= head.height:
        return _open("JSON lines", text, head, partial(text.lines, text_lines.BLOCK_CHARS), kind, settings)
    return None


def _wrapped_array(text: TextFile, kind: Kind, settings: ReadingSettings) -> str | None:
    """The ijson path of the records in `{"count": 2, "data": [{…}, {…}]}`. None if that object is itself a record."""
    keys, required = [], {field.name for field in kind.fields if field.required}
    with suppress(ijson.JSONError, UnicodeError, FreshrecError):
        for path, event, value in islice(ijson.parse(ijson.from_iter(_encoded(text))), _TOKENS_SEARCHED):
            if event == "map_key" and not path:
                keys.append(value)
            elif event == "start_map" and keys and path == f"{keys[-1]}.item":
                return None if required & find_columns(keys, kind, settings).keys() else str(path)
    return None


def _open_streamed(text: TextFile, path: str, kind: Kind, settings: ReadingSettings) -> InputFile:
    if (head := next(_streamed(text, path, text_lines.HEAD_LINES), None)) is None:
        raise EmptyInputError(f"{text.part.shown} is empty.")
    blocks = partial(_streamed, text, path, _RECORDS_AT_ONCE)
    return _open("JSON array" if path else "JSON", text, head, blocks, kind, settings)


def _open(
    name: str,
    text: TextFile,
    head: pl.DataFrame,
    blocks: Callable[[], Iterator[pl.DataFrame]],
    kind: Kind,
    settings: ReadingSettings,
) -> InputFile:
    def parse(lines: pl.DataFrame) -> RawRows:
        lines = lines.filter(text_lines.is_filled())
        numbers, values = lines["line"], _values(lines, text.part.partition)
        return record_rows(values, lambda index: f"{text.part.origin}:{numbers[index]}", kind, settings)

    # A log may begin with many records that are about no item, such as page views.
    for lines in chain([head], _first(blocks)):
        layouts = record_layouts(_values(lines, text.part.partition), kind, settings)
        columns = dict(pair for layout in layouts if not isinstance(layout, str) for pair in layout)
        if not (missing := missing_fields(columns, kind, settings)):
            return InputFile(name, columns, lambda: map(parse, blocks()), head["text"])
    names, flag = ", ".join(field.name for field in missing), ",".join(f"{field.key}=…" for field in missing)
    problem = f"no field found for {names}; give names or dotted paths with --columns {flag}"
    problems = [layout for layout in layouts if isinstance(layout, str)]
    if problems and (not columns or 2 * len(problems) >= len(layouts)):
        problem = problems[0]
    raise ColumnError(f"{problem}\nThe first record is: {head['text'][0][:300]}")


def _first(blocks: Callable[[], Iterator[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    for lines in islice(blocks(), 1):
        yield lines.filter(text_lines.is_filled())


def _encoded(text: TextFile) -> Iterator[bytes]:
    """The file's JSON without NaN. Each block ends after a string, so that none begins inside one."""
    rest = b""
    for block in text.blocks(64 * 1024):
        # The memory that ijson takes grows with the square of the depth.
        if is_too_deep(rest := rest + block.encode()):
            raise FreshrecError(f"{text.part.shown} is nested more than {MAX_NESTING} deep. Write one record a line.")
        strings = _UP_TO_A_STRING.match(rest)
        end = strings.end() if strings else len(rest) * (len(rest) > MAX_RECORD_BYTES)
        if end:
            yield without_nan(rest[:end])
        rest = rest[end:]
    yield without_nan(rest)


def _streamed(text: TextFile, path: str, count: int) -> Iterator[pl.DataFrame]:
    """The values at this ijson path, up to `count` at a time, in the shape of lines. `line` counts them from 1."""
    number, waiting, records = 1, 0, list[bytes]()

    def source() -> Iterator[bytes]:
        nonlocal waiting
        for block in _encoded(text):
            if (waiting := waiting + len(block)) > 2 * _BYTES_AT_ONCE:
                raise FreshrecError(f"{text.part.shown} has a record of many megabytes. Write one record a line.")
            yield block

    def as_lines() -> pl.DataFrame:
        return pl.DataFrame({"text": records}).cast(pl.String).with_row_index("line", number)

    try:
        for value in ijson.items(ijson.from_iter(source()), path, multiple_values=True):
            records.append(_encode(value))
            if len(records) == count or waiting > _BYTES_AT_ONCE:
                yield as_lines()
                number, waiting, records = number + len(records), 0, []
        if records:
            yield as_lines()
    except (ijson.JSONError, RecursionError, UnicodeError) as error:
        cause = " ".join(str(error).replace("(right here) ------^", "").split())
        raise FreshrecError(
            f"{text.part.shown} is not valid JSON, or is cut short ({cause}). "
            "Correct it, or write one record a line, where a bad one is only a reject."
        ) from None


def _values(lines: pl.DataFrame, partition: dict[str, str]) -> list[bytes]:
    texts = lines["text"]
    if partition:
        # Of two equal keys the last counts, so a record's own value wins.
        start = _encode(partition).decode().removesuffix("}").replace("$", "$$")
        texts = texts.str.replace(r'^\s*\{\s*"', start + ',"')
    # NUL stands for a byte that was not text. Put one back, so that the reject says so.
    values: list[bytes] = texts.cast(pl.Binary).to_list()
    for index in texts.str.contains("\0", literal=True).arg_true():
        values[index] = values[index].replace(b"\0", b"\xff")
    return values
