"""Input rows between their source and their checks, and how the bad ones become rejects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from freshrec.pipeline.data.schemas import REJECT_SCHEMA
from freshrec.pipeline.errors import FreshrecError

MAX_RAW_CHARS = 2000
MAX_REASON_CHARS = 400
PROBLEM = "problem"
MAX_ITEMS = 10_000
TOO_MANY_ITEMS = f"an event has over {MAX_ITEMS:,} items"
UNEVEN_LISTS = "the list of items and another field's list differ in length"
_NO_REJECTS = pl.DataFrame(schema=REJECT_SCHEMA)


@dataclass(frozen=True)
class OtherValues:
    """The values that hold no field, for the kinds of input that keep them."""

    values: pl.DataFrame
    """The `row`, `header` and `text` of each one that is given. An array is JSON text."""
    separator: str | None = None
    """Of a delimited file. It bears on whether 1,234 is a fraction."""


@dataclass(frozen=True)
class RawRows:
    fields: pl.DataFrame
    """Unchecked values under their fields' names, and PROBLEM where the source itself found one."""
    trace: Callable[[list[int]], tuple[Sequence[str], Sequence[str]]]
    """The origins and raw texts of these rows. Called for rejects only, so good rows cost nothing."""
    given: Callable[[], pl.DataFrame] = pl.DataFrame
    """For fields that a row may lack altogether, which rows have them. An empty cell is given."""
    others: OtherValues | None = None
    records: Sequence[int] | None = None
    """For JSON, the index of the record that each row came from. One with a list of items gives several rows."""


def set_aside(rows: RawRows, clean: pl.DataFrame, reasons: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `clean` into the rows that have no reason against them, and rejects for the others."""
    if PROBLEM in rows.fields:
        reasons = rows.fields[PROBLEM].fill_null(reasons)
    if reasons.null_count() == len(reasons):
        return clean, _NO_REJECTS.clone()
    bad = reasons.is_not_null()
    origins, raws = rows.trace(bad.arg_true().to_list())
    users = clean["user_id"].filter(bad) if "user_id" in clean else [None] * len(origins)
    rejects = pl.DataFrame(
        {"origin": origins, "reason": reasons.filter(bad), "raw": raws, "user_id": users}, schema=REJECT_SCHEMA
    ).with_columns(_storable(pl.col("origin", "raw"), MAX_RAW_CHARS), _storable(pl.col("reason"), MAX_REASON_CHARS))
    return clean.filter(~bad), rejects


def all_or_refuse(rows: RawRows, clean: pl.DataFrame, problems: pl.Expr) -> pl.DataFrame:
    """For input that has nowhere to keep rejects: `clean` whole, or an error that names its first bad row."""
    clean, rejects = set_aside(rows, clean, clean.select(problems).to_series())
    if len(rejects):
        raise FreshrecError(f"{rejects['origin'][0]}: {rejects['reason'][0]}. Correct or remove that row.")
    return clean


def _storable(text: pl.Expr, limit: int) -> pl.Expr:
    # Postgres text cannot hold NUL.
    return text.str.slice(0, limit).str.replace_all("\0", "\ufffd", literal=True)
