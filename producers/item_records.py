"""Parsed catalogue rows as JSON records, which a consumer reads back to the same values."""

from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from freshrec.pipeline.data.attributes import ELEMENT_SEPARATOR, Form
from freshrec.pipeline.data.schemas import ATTRIBUTES, GIVEN, ITEM_SCHEMA, VECTOR

_BOUNDS = ("available_from", "available_until")


def item_records(rows: pl.DataFrame) -> Iterator[tuple[bytes, bytes]]:
    """Each row's key and value. A field that the row did not give is left out, and one that it clears is null."""
    rows = rows.with_columns(_iso(pl.col(name).replace(0, None)).alias(name) for name in _BOUNDS if name in rows)
    if ATTRIBUTES in rows:
        cell = pl.element().struct["cell"]
        is_array = cell.str.starts_with(Form.ARRAY)
        described = pl.struct(pl.element().struct["name"], text=_text(cell), is_array=is_array)
        rows = rows.with_columns(pl.col(ATTRIBUTES).list.eval(described))
    fields = [name for name in (*ITEM_SCHEMA, VECTOR) if name in rows]
    for row in rows.iter_rows(named=True):
        record: dict[str, Any] = {name: row[name] for name in fields if row.get(GIVEN.format(name), True)}
        for one in row.get(ATTRIBUTES) or ():
            record[one["name"]] = one["text"].split(ELEMENT_SEPARATOR) if one["is_array"] else one["text"]
        yield row["item_id"].encode(), msgspec.json.encode(record)


def _text(cell: pl.Expr) -> pl.Expr:
    """The cell as it was written, unless reading that took the file's separator or the reader's settings."""
    form, parts = cell.str.head(1), cell.str.slice(1).str.splitn(":", 2)
    reading, text = parts.struct[0], parts.struct[1]
    return (
        pl.when(reading == "")
        .then(text)
        .when(form == Form.TIME.value)
        .then(_iso(reading.cast(pl.Int64, strict=False)))
        .when(form.is_in([Form.NUMBER.value, Form.BIT.value]))
        .then(reading)
        .when(~form.is_in([one.value for one in Form]))  # An amount of money.
        .then(form + reading)
        .otherwise(text)
    )


def _iso(micros: pl.Expr) -> pl.Expr:
    return micros.cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
