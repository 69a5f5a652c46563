"""RawRows from a typed table: a caller's data frame, or part of a Parquet file."""

from contextlib import suppress

import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import ATTRIBUTION_FIELDS, VECTOR
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.attributes import other_columns
from freshrec.pipeline.ingestion.parser.catalogue import CATEGORY_SEPARATOR
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, require_columns
from freshrec.pipeline.ingestion.parser.rows import OtherValues, RawRows
from freshrec.pipeline.settings.reading import ReadingSettings

_CELLS_AT_ONCE = 2_000_000
_CELLS_A_VECTOR = 100  # A vector takes about as much memory as this many other values.
_NAMES_SHOWN = 100
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def rows_at_once(frame: pl.DataFrame) -> int:
    """How many rows of a catalogue this wide to parse together."""
    dtypes = flatten(frame.clear()).dtypes
    vectors = sum(isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float() for dtype in dtypes)
    return max(1, _CELLS_AT_ONCE // max(1, len(dtypes) + _CELLS_A_VECTOR * vectors))


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn the fields of struct columns into columns named by dotted paths."""
    while structs := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(structs, separator=".")
    return frame


def frame_rows(frame: pl.DataFrame, kind: Kind, settings: ReadingSettings, source: str, first_row: int = 1) -> RawRows:
    frame = flatten(frame)
    try:
        found = require_columns(frame.columns, kind, settings)
        others = other_columns(frame.columns, found.values()) if kind.has_attributes else {}
    except ColumnError as error:
        raise ColumnError(f"{source}: {error}. The columns are: {', '.join(frame.columns[:_NAMES_SHOWN])}") from None
    if VECTOR in found and (vectors := frame.to_series(found[VECTOR])).dtype == pl.Object:
        # Polars holds numpy arrays as objects if some are missing, or if their lengths differ.
        lists = [None if one is None else str(np.asarray(one).tolist()) for one in vectors]
        frame = frame.with_columns(pl.Series(vectors.name, lists, pl.String))
    used = frame[:, sorted(set(found.values()))]
    fields = pl.DataFrame([_plain(frame.to_series(index), name, source) for name, index in found.items()])
    filled = fields.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    # A row is blank only if the columns that are not read are empty too.
    if not filled.all():
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    kept = filled.arg_true()

    def trace(indices: list[int]) -> tuple[list[str], list[str]]:
        positions = kept.gather(indices)
        shown = used[positions].with_columns(pl.col(pl.Binary).bin.encode("hex"))
        raws = shown.select(pl.struct(pl.all()).struct.json_encode()).to_series()
        return [f"{source}:{first_row + position}" for position in positions], raws.to_list()

    if not others:
        return RawRows(fields.filter(filled), trace)
    values = pl.concat(
        _as_text(frame[name].filter(filled)).to_frame("text").with_row_index("row").with_columns(header=pl.lit(name))
        for name in others.values()
    )
    return RawRows(fields.filter(filled), trace, others=OtherValues(values))


def _as_text(column: pl.Series) -> pl.Series:
    """An attribute's values as a text file would have them, so that one set of rules reads every source."""
    dtype = column.dtype
    if dtype == pl.Binary:
        with suppress(pl.exceptions.PolarsError):
            return column.cast(pl.String)
        return column.bin.encode("base64")
    try:
        if dtype.is_nested():
            wrapped = column.to_frame("v").to_struct().struct.json_encode()
            return wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
        if dtype.is_float():
            # A data frame makes floats of whole numbers as soon as one is missing.
            return column.cast(pl.String).str.replace(r"^(-?[0-9]{1,15})\.0$", "${1}")
        if isinstance(dtype, pl.Datetime):
            return column.dt.to_string("%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
        return column.dt.to_string("iso") if dtype == pl.Duration else column.cast(pl.String)
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        raise FreshrecError(
            f"Column {column.name!r} is of type {dtype}, which an attribute cannot hold. Convert it, or leave it out."
        ) from None


def _plain(column: pl.Series, field: str, source: str) -> pl.Series:
    dtype = column.dtype
    try:
        if field == "categories" and isinstance(dtype, pl.List | pl.Array):
            return column.cast(pl.List(pl.String)).list.join(CATEGORY_SEPARATOR).alias(field)
        if field == VECTOR and isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            return column.cast(pl.List(pl.Float32), strict=False).alias(field)
        if dtype == pl.Binary:
            return column.cast(pl.String).alias(field)
    except pl.exceptions.PolarsError:
        pass
    if field in ATTRIBUTION_FIELDS:
        return (column if dtype.is_numeric() or dtype in _TEXT else pl.Series([None] * len(column))).alias(field)
    # Float32 holds seven digits: not enough for a time, nor for most ids.
    rounded = dtype == pl.Float32 and field != "rating" and (column.abs() > 2**24).any()
    if rounded or dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration, pl.Time):
        raise FreshrecError(
            f"{source}: column {column.name!r} is of type {dtype}, which cannot hold {field}. "
            "Convert it, or name another with --columns."
        )
    return column.alias(field)
