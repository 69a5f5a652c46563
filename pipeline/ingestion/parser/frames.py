"""RawRows from a typed table: a caller's data frame, or part of a Parquet file."""

import polars as pl

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.catalogue import CATEGORY_SEPARATOR
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, require_columns
from freshrec.pipeline.ingestion.parser.rows import RawRows
from freshrec.pipeline.settings.reading import ReadingSettings


def flatten(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn the fields of struct columns into columns named by dotted paths."""
    while structs := [name for name, dtype in frame.schema.items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(structs, separator=".")
    return frame


def frame_rows(frame: pl.DataFrame, kind: Kind, settings: ReadingSettings, source: str, first_row: int = 1) -> RawRows:
    frame = flatten(frame)
    try:
        found = require_columns(frame.columns, kind, settings)
    except ColumnError as error:
        raise ColumnError(f"{source}: {error}. The columns are: {', '.join(frame.columns)}") from None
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

    return RawRows(fields.filter(filled), trace)


def _plain(column: pl.Series, field: str, source: str) -> pl.Series:
    dtype = column.dtype
    try:
        if field == "categories" and isinstance(dtype, pl.List | pl.Array):
            return column.cast(pl.List(pl.String)).list.join(CATEGORY_SEPARATOR).alias(field)
        if dtype == pl.Binary:
            return column.cast(pl.String).alias(field)
    except pl.exceptions.PolarsError:
        pass
    # Float32 holds seven digits: not enough for a time, nor for most ids.
    rounded = dtype == pl.Float32 and field != "rating" and (column.abs() > 2**24).any()
    if rounded or dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration, pl.Time):
        raise FreshrecError(
            f"{source}: column {column.name!r} is of type {dtype}, which cannot hold {field}. "
            "Convert it, or name another with --columns."
        )
    return column.alias(field)
