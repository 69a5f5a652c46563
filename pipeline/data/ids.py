"""Ids are opaque text, however they were typed or stored."""

import re

lazy import polars as pl

MAX_ID_BYTES = 256

# What databases, data frames and spreadsheets write for "no value".
MISSING = [
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"),
    *("NULL", "null", "None", "undefined", "\\N", "(not set)"),
]
BLANKS = " \t\r\n\u00a0\ufeff"

_WHOLE = r"^(-?[0-9]+)\.0+$"
_ROUNDED = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]{2}$"

VISITOR = ""
"""Stands for someone unknown. No event has this id."""


def normalise_id(value: object) -> str:
    """The id that a stored event would have: 7, "7" and "7.0" are one, and 0054890 keeps its zeros."""
    return re.sub(_WHOLE, r"\1", str(value).strip(BLANKS))


def trimmed(column: str) -> pl.Expr:
    return pl.col(column).cast(pl.String).str.strip_chars(BLANKS)


def unless_missing(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.is_in(MISSING)).then(text)


def id_text(column: str, dtype: pl.DataType) -> pl.Expr:
    """`normalise_id` for a whole column, with null where there is no id."""
    if dtype.is_integer():
        return pl.col(column).cast(pl.String)
    return unless_missing(trimmed(column)).str.replace(_WHOLE, "${1}")


def label_problem(column: str) -> pl.Expr:
    """Why this text cannot be a key in the store, or null."""
    return (
        pl.when(pl.col(column).str.len_bytes() > MAX_ID_BYTES)
        .then(pl.lit(f"{column} is longer than {MAX_ID_BYTES} bytes"))
        .when(pl.col(column).str.contains(r"[\x00-\x1f]"))
        .then(pl.lit(f"{column} holds a control character"))
    )


def id_problem(column: str) -> pl.Expr:
    """The same for an id that every row needs."""
    return (
        pl.when(pl.col(column).is_null())
        .then(pl.lit(f"{column} is missing"))
        .when(pl.col(column).str.contains(_ROUNDED))
        .then(pl.lit(f"{column} was rounded to a number such as 1.2E+11; export that column as text"))
        .otherwise(label_problem(column))
    )
