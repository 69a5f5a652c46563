"""The rules for catalogue rows and graph edges."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from freshrec.pipeline.data.ids import MAX_ID_BYTES, id_problem, id_text, label_problem, trimmed, unless_missing
from freshrec.pipeline.data.schemas import ATTRIBUTES, GIVEN, GRAPH_SCHEMA, ITEM_SCHEMA, VECTOR, ParsedTable
from freshrec.pipeline.ingestion.parser.attributes import check_attributes
from freshrec.pipeline.ingestion.parser.categories import ODD_SPACES, find_separator, read_categories
from freshrec.pipeline.ingestion.parser.rows import PROBLEM, RawRows, set_aside
from freshrec.pipeline.ingestion.parser.times import misread_number, read_times, unreadable_time
from freshrec.pipeline.ingestion.parser.vectors import read_vectors, vector_problems
from freshrec.pipeline.settings.reading import ReadingSettings

MAX_TITLE_CHARS = 1000

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)


def check_item_chunks(
    chunks: Iterable[RawRows], settings: ReadingSettings, vector_length: int | None
) -> Iterator[ParsedTable]:
    """The first chunk that shows the length of the vectors, or what joins categories, sets it for the others."""
    seen = pl.Series(dtype=pl.UInt64)
    for rows in chunks:
        if "categories" in rows.fields and not settings.category_separator:
            settings = settings.model_copy(update={"category_separator": find_separator(rows.fields)})
        if rows.records is None:  # In JSON a null is there on purpose.
            ids = rows.fields.select(id_text("item_id", rows.fields.schema["item_id"]).hash()).to_series()
            repeated = ~ids.is_first_distinct() | ids.is_in(seen.implode())
            rows = _without_blanks(rows, repeated) if repeated.any() else rows
            seen.append(ids.filter(~repeated))
        table = check_items(rows, settings, vector_length)
        vector_length = vector_length or table.vector_length
        yield table


def _without_blanks(rows: RawRows, repeated: pl.Series) -> RawRows:
    """A blank cell in an item's later rows clears nothing. Shops export an item's variants and images in such rows."""

    def is_filled(name: str, dtype: pl.DataType) -> pl.Expr:
        return pl.col(name).is_not_null() if dtype.is_nested() else unless_missing(trimmed(name)).is_not_null()

    given, others = rows.given(), rows.others
    kept = rows.fields.select(
        ((is_filled(name, dtype) | ~repeated) & pl.lit(given.get_column(name, default=True))).alias(name)
        for name, dtype in rows.fields.schema.items()
    )
    if others:
        first_rows = pl.col("row").is_in((~repeated).arg_true().implode())
        others = replace(others, values=others.values.filter(first_rows | is_filled("text", pl.String())))
    return replace(rows, given=lambda: kept, others=others)


def check_items(rows: RawRows, settings: ReadingSettings, vector_length: int | None = None) -> ParsedTable:
    fields = rows.fields
    values: dict[str, pl.Expr] = {"item_id": id_text("item_id", fields.schema["item_id"])}
    faults = [id_problem("item_id")]
    if "title" in fields:
        title = trimmed("title").str.replace_all(ODD_SPACES, " ").str.strip_chars(" ")
        values["title"] = title.str.slice(0, MAX_TITLE_CHARS).replace("", None)
    if "categories" in fields:
        values["categories"] = pl.lit(read_categories(fields, settings.category_separator))
        faults.append(pl.when(pl.col("categories").is_null()).then(pl.lit("categories has an object with no name")))
        longest = pl.col("categories").list.eval(pl.element().str.len_bytes()).list.max()
        faults.append(pl.when(longest > MAX_ID_BYTES).then(pl.lit(f"a category is longer than {MAX_ID_BYTES} bytes")))
    if "domain" in fields:
        values["domain"] = trimmed("domain").replace("", None)
        faults.append(label_problem("domain"))
    if "hidden" in fields:
        text = unless_missing(trimmed("hidden")).str.to_lowercase().fill_null("false")
        values["hidden"] = text.replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)
        faults.append(pl.when(pl.col("hidden").is_null()).then(pl.lit("hidden is not true or false")))
    for bound in ("available_from", "available_until"):
        if bound in fields:
            values[bound] = pl.lit(read_times(fields[bound], settings))
            values[f"{bound} text"] = unless_missing(trimmed(bound))
            text = pl.col(f"{bound} text")
            # A number that lands in 1970 or 1971 is a day count or a date such as 20240131. Zero is "always".
            unread = pl.col(bound).is_null() | pl.col(bound).is_between(1, 10**14)
            if not settings.time_format:
                faults.append(misread_number(bound, text))
            faults.append(pl.when(text.is_not_null(), unread).then(unreadable_time(bound, text)))
    if VECTOR in fields:
        vectors = read_vectors(fields[VECTOR])
        values[VECTOR] = pl.lit(vectors)
        faults.append(pl.lit(vector_problems(vectors, vector_length)))
    if rows.others:
        attributes = check_attributes(rows.others, len(fields), settings)
        values[ATTRIBUTES] = pl.lit(attributes[ATTRIBUTES])
        faults.append(pl.lit(attributes[PROBLEM]))
    table = fields.with_columns(**values)
    clean = table.select(name for name in (*ITEM_SCHEMA, VECTOR, ATTRIBUTES) if name in values)
    clean = clean.with_columns(
        rows_with.alias(GIVEN.format(rows_with.name))
        for rows_with in rows.given().iter_columns()
        if rows_with.name in values.keys() - {"item_id"} and not rows_with.all()
    )
    return ParsedTable(*set_aside(rows, clean, table.select(pl.coalesce(faults)).to_series()))


def check_graph(rows: RawRows) -> ParsedTable:
    clean = rows.fields.select(id_text(name, rows.fields.schema[name]).alias(name) for name in GRAPH_SCHEMA)
    clean = clean.with_columns(pl.col("relation").str.replace_all("\u00a0", " ", literal=True))
    reasons = clean.select(pl.coalesce(id_problem(name) for name in GRAPH_SCHEMA)).to_series()
    return ParsedTable(*set_aside(rows, clean, reasons))
