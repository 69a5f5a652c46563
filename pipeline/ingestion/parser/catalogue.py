"""The rules for catalogue rows and graph edges."""

from collections.abc import Iterable, Iterator

import polars as pl

from freshrec.pipeline.data.ids import BLANKS, MAX_ID_BYTES, id_problem, id_text, label_problem, trimmed, unless_missing
from freshrec.pipeline.data.schemas import ATTRIBUTES, GIVEN, GRAPH_SCHEMA, ITEM_SCHEMA, VECTOR, ParsedTable
from freshrec.pipeline.ingestion.parser.attributes import check_attributes
from freshrec.pipeline.ingestion.parser.rows import PROBLEM, RawRows, set_aside
from freshrec.pipeline.ingestion.parser.times import read_times, unreadable_time
from freshrec.pipeline.ingestion.parser.vectors import read_vectors, vector_problems
from freshrec.pipeline.settings.reading import ReadingSettings

MAX_TITLE_CHARS = 1000
CATEGORY_SEPARATOR = "|"

_ODD_SPACES = r"[\x00-\x1f\xa0]+"
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0", "0.0"), False
)


def check_item_chunks(
    chunks: Iterable[RawRows], settings: ReadingSettings, vector_length: int | None
) -> Iterator[ParsedTable]:
    """If there is no length of vectors yet, the first chunk that has some sets it for the others."""
    for rows in chunks:
        table = check_items(rows, settings, vector_length)
        vector_length = vector_length or table.vector_length
        yield table


def check_items(rows: RawRows, settings: ReadingSettings, vector_length: int | None = None) -> ParsedTable:
    fields = rows.fields
    values: dict[str, pl.Expr] = {"item_id": id_text("item_id", fields.schema["item_id"])}
    faults = [id_problem("item_id")]
    if "title" in fields:
        title = trimmed("title").str.replace_all(_ODD_SPACES, " ").str.strip_chars(" ")
        values["title"] = title.str.slice(0, MAX_TITLE_CHARS).replace("", None)
    if "categories" in fields:
        name = pl.element().str.replace_all(_ODD_SPACES, " ").str.strip_chars(BLANKS)
        names = trimmed("categories").fill_null("").str.split(CATEGORY_SEPARATOR)
        values["categories"] = names.list.eval(name.filter(name != "")).list.unique(maintain_order=True)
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
