"""The columns that hold no standard field of an item, as named attributes."""

import re
from collections.abc import Iterable

import polars as pl

from freshrec.pipeline.data.attributes import MAX_ATTRIBUTES, Form
from freshrec.pipeline.data.ids import MAX_ID_BYTES
from freshrec.pipeline.data.schemas import ATTRIBUTES
from freshrec.pipeline.ingestion.parser.columns import ITEMS, ColumnError, plain_name
from freshrec.pipeline.ingestion.parser.rows import PROBLEM, OtherValues
from freshrec.pipeline.ingestion.parser.values import read_cells
from freshrec.pipeline.settings.reading import ReadingSettings

MAX_VALUE_BYTES = 256 * 1024

_STANDARD = {plain_name(field.name) for field in ITEMS.fields}
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])")
_CODE_KEYS = r"(?:zip|post|postal|bar)code$|^(?:zip|ean|upc|gtin|isbn|sku|phone)[0-9]*(?:code|number)?$"


def attribute_name(header: str) -> str:
    """`Brand Type`, `brandType` and `brand.type` are `brand_type`. It is empty if there is no letter or digit."""
    words = _WORD_BREAK.split(re.sub(r"(?i):(token|float)(_seq)?$", "", header.strip()))
    name = "_".join(filter(None, map(plain_name, words)))
    return f"other_{name}" if plain_name(name) in _STANDARD else name


def other_columns(headers: Iterable[str], used: Iterable[int]) -> dict[int, str]:
    """The headers of a table's attributes, by position. Raises ColumnError if they cannot all be kept."""
    taken = set(used)
    others = {index: header for index, header in enumerate(headers) if index not in taken and plain_name(header)}
    seen: dict[str, str] = {}
    for header, key in _named(others.values()).select("header", "key").iter_rows():
        if key in seen:
            raise ColumnError(f"the columns {seen[key]!r} and {header!r} would be one attribute; rename one of them")
        seen[key] = header
    return others


def check_attributes(others: OtherValues, height: int, settings: ReadingSettings) -> pl.DataFrame:
    """For each row, its ATTRIBUTES and any PROBLEM with them."""
    names = _named(others.values["header"].unique(maintain_order=True))
    values = others.values.join(names, "header", maintain_order="left")
    name, cell = pl.col("name"), pl.col("cell")
    faults = values.filter(pl.col("text").str.len_bytes() > MAX_VALUE_BYTES).select(
        "row", (name + f" is longer than {MAX_VALUE_BYTES} bytes").alias(PROBLEM)
    )
    if names["key"].is_duplicated().any():
        twice = values.filter(pl.len().over("row", "key") > 1)
        faults = pl.concat([faults, twice.select("row", (name + " is given under two names").alias(PROBLEM))])

    values = values.with_columns(cell=read_cells(values["text"], others.separator, settings))
    if codes := names.filter(pl.col("key").str.contains(_CODE_KEYS))["key"].to_list():
        # A postcode or a barcode is text even where no leading zero shows it.
        digits = (
            pl.when(pl.col("key").is_in(codes)).then(cell).str.extract(rf"^{Form.NUMBER}[0-9]*:([0-9 ]{{3,}})(?:\.0)?$")
        )
        values = values.with_columns(cell=pl.coalesce(f"{Form.TEXT}:" + digits, cell))
    given = values.group_by("row").agg(pl.struct("key", "name", "cell").alias(ATTRIBUTES))
    rows = pl.select(row=pl.int_range(height, dtype=pl.UInt32))
    for part in (given, faults.unique("row", keep="first")):
        rows = rows.join(part, "row", "left", maintain_order="left")
    return rows.drop("row")


def _named(headers: Iterable[str]) -> pl.DataFrame:
    """The name of each header that has one, and its key, which all spellings of the name share."""
    rows, keys = [], set()
    for header in headers:
        if not (name := attribute_name(header)):
            continue
        if len(name.encode()) > MAX_ID_BYTES:
            raise ColumnError(f"the name {header[:40]!r}… is longer than {MAX_ID_BYTES} bytes; shorten it")
        rows.append((header, name, plain_name(name)))
        keys.add(plain_name(name))
        if len(keys) > MAX_ATTRIBUTES:
            raise ColumnError(
                f"there are over {MAX_ATTRIBUTES:,} attributes, such as {header!r}; leave some out, "
                "and give an embedding as one column called vector"
            )
    return pl.DataFrame(rows, dict.fromkeys(("header", "name", "key"), pl.String), orient="row")
