"""A caller's polars, pandas or Arrow table as a polars one. Neither pandas nor pyarrow is ever imported here."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import polars as pl

from freshrec.pipeline.errors import FreshrecError


class Table(Protocol):
    """Whatever speaks Arrow's stream interface, as the tables of polars, pandas and pyarrow do."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


def as_frame(source: Table | Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, Mapping):
        raise FreshrecError("Give a list of records, a table or a path; this is a single record.")
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(source, pandas.DataFrame):
            return _from_pandas(source)
        return pl.DataFrame(source, infer_schema_length=None, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        raise FreshrecError(
            f"Cannot read this {type(source).__name__} as a table: {cause}. "
            "Give a path, a list of records, or a polars, pandas or Arrow table."
        ) from None


def _from_pandas(table: Any) -> pl.DataFrame:
    """A named index counts as columns, so a catalogue may be indexed by its ids."""
    if named := [name for name in table.index.names if name is not None and name not in table.columns]:
        table = table.reset_index(named)
    return pl.DataFrame([_column(values).alias(str(name)) for name, values in table.items()])


def _column(values: Any) -> pl.Series:
    # Without pyarrow, or where a column mixes types, the values go one by one.
    with suppress(ImportError, TypeError, ValueError, OverflowError, NotImplementedError):
        return pl.Series(pl.from_pandas(values))
    plain = (value.tolist() if hasattr(value, "tolist") else value for value in values.tolist())
    return pl.Series([None if gap else one for one, gap in zip(plain, values.isna(), strict=True)], strict=False)
