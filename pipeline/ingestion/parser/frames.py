"""RawRows from a typed table: a caller's data frame, or part of a Parquet file."""

from contextlib import suppress
from uuid import UUID

import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import ATTRIBUTION_FIELDS, VECTOR
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.attributes import other_columns
from freshrec.pipeline.ingestion.parser.categories import CATEGORY_SEPARATOR
from freshrec.pipeline.ingestion.parser.columns import (
    ELEMENT,
    EVENTS,
    SUBTYPE,
    TIME_OF_DAY,
    ColumnError,
    Kind,
    find_columns,
    require_columns,
)
from freshrec.pipeline.ingestion.parser.item_lists import spread_items
from freshrec.pipeline.ingestion.parser.rows import (
    OtherValues,
    RawRows,
)
from freshrec.pipeline.settings.reading import ReadingSettings

_CELLS_AT_ONCE = 2_000_000
_CELLS_A_VECTOR = 100  # A vector takes about as much memory as this many other values.
_NAMES_SHOWN = 100
_TEXTS = (pl.String, pl.Categorical, pl.Enum)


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


def readable_columns(frame: pl.DataFrame, kind: Kind, settings: ReadingSettings) -> pl.DataFrame:
    """`flatten`. For events whose item is in no such column, also the fields in lists, such as `items[].item_id`."""
    frame = flatten(frame)
    if kind is not EVENTS:
        return frame
    lists = [name for name, dtype in frame.schema.items() if _holds_structs(dtype)]
    if not lists:
        return frame
    flat = frame.drop(lists)
    if (at := find_columns(flat.columns, kind, settings).get("item_id")) is None:
        return pl.DataFrame([leaf for column in frame for leaf in _leaves(column)])
    if not (item := flat.to_series(at)).has_nulls() or item.dtype.is_nested() or "item" in settings.columns:
        return frame
    # A tracker gives a view one product, and an order a list of them.
    listed = pl.DataFrame([leaf for column in frame[lists] for leaf in _leaves(column)])
    if (at := find_columns(listed.columns, kind, settings).get("item_id")) is None or listed.columns[at].count(
        ELEMENT
    ) > 1:
        return frame
    several = pl.lit(listed.to_series(at).cast(pl.List(pl.String)))
    one = pl.col(item.name).cast(pl.String)
    return frame.with_columns(pl.when(one.is_not_null()).then(pl.concat_list(one)).otherwise(several).alias(item.name))


def _holds_structs(dtype: object) -> bool:
    return isinstance(dtype, pl.List) and (isinstance(dtype.inner, pl.Struct) or _holds_structs(dtype.inner))


def _leaves(column: pl.Series) -> list[pl.Series]:
    """A column for each plain value below this one, in as many lists as lie on its path."""

    def paths(dtype: object, name: str, value: pl.Expr) -> list[tuple[str, pl.Expr]]:
        if isinstance(dtype, pl.Struct):
            return [one for f in dtype.fields for one in paths(f.dtype, f"{name}.{f.name}", value.struct[f.name])]
        if isinstance(dtype, pl.List) and _holds_structs(dtype):
            return [(path, value.list.eval(inner)) for path, inner in paths(dtype.inner, name + ELEMENT, pl.element())]
        return [(name, value)]

    return column.to_frame("v").select(**dict(paths(column.dtype, column.name, pl.col("v")))).get_columns()


def frame_rows(frame: pl.DataFrame, kind: Kind, settings: ReadingSettings, source: str, first_row: int = 1) -> RawRows:
    frame = flatten(frame)
    try:
        frame = readable_columns(frame, kind, settings)
        found = require_columns(frame.columns, kind, settings)
        others = other_columns(frame.columns, found.values()) if kind.has_attributes else {}
    except ColumnError as error:
        raise ColumnError(f"{source}: {error}. The columns are: {', '.join(frame.columns[:_NAMES_SHOWN])}") from None
    if VECTOR in found and (vectors := frame.to_series(found[VECTOR])).dtype == pl.Object:
        # Polars holds numpy arrays as objects if some are missing, or if their lengths differ.
        lists = [None if one is None else str(np.asarray(one).tolist()) for one in vectors]
        frame = frame.with_columns(pl.Series(vectors.name, lists, pl.String))
    used = frame[:, sorted(set(found.values()))]
    headers = {name: frame.columns[at] for name, at in found.items() if name != SUBTYPE or frame.dtypes[at] in _TEXTS}
    fields = pl.DataFrame([frame[header].alias(name) for name, header in headers.items()])
    filled = fields.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    # A row is blank only if the columns that are not read are empty too.
    if not filled.all():
        filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    kept, fields = filled.arg_true(), fields.filter(filled)
    if kind is EVENTS and isinstance(fields.schema["item_id"], pl.List | pl.Array):
        fields = spread_items(fields.with_columns(row=kept))
        kept = fields.drop_in_place("row")
    fields = fields.with_columns(_plain(fields[name].alias(header), name, source) for name, header in headers.items())

    def trace(indices: list[int]) -> tuple[list[str], list[str]]:
        positions = kept.gather(indices)
        # The rejects of one row share its text.
        distinct = positions.unique()
        shown = pl.DataFrame([_as_hex(column) for column in used[distinct]])
        raws = dict(zip(distinct, shown.to_struct().struct.json_encode(), strict=True))
        return [f"{source}:{first_row + at}" for at in positions], [raws.pop(at, "") for at in positions]

    if not others:
        return RawRows(fields, trace)
    values = pl.concat(
        _as_text(frame[name].filter(filled)).to_frame("text").with_row_index("row").with_columns(header=pl.lit(name))
        for name in others.values()
    )
    return RawRows(fields, trace, others=OtherValues(values))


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


def _as_hex(column: pl.Series) -> pl.Series:
    """JSON has no bytes."""
    if column.dtype == pl.List(pl.Binary):
        return column.list.eval(pl.element().bin.encode("hex"))
    return column.bin.encode("hex") if column.dtype == pl.Binary else column


def _from_binary(column: pl.Series) -> pl.Series:
    """Text, or else UUIDs, which Parquet and Arrow store as 16 bytes."""
    if (column.bin.size() == 16).all() and not _is_text(column):
        texts = {value: str(UUID(bytes=value)) for value in column.drop_nulls().unique()}
        return column.replace_strict(texts, default=None, return_dtype=pl.String)
    return column.cast(pl.String)


def _is_text(column: pl.Series) -> bool:
    try:
        return not column.cast(pl.String).str.contains(r"[\x00-\x1f]").any()
    except pl.exceptions.PolarsError:
        return False


def _plain(column: pl.Series, field: str, source: str) -> pl.Series:
    dtype = column.dtype
    try:
        if field == "categories" and isinstance(dtype, pl.List | pl.Array):
            if dtype.inner.is_nested():
                return _as_text(column).alias(field)
            return (CATEGORY_SEPARATOR + column.cast(pl.List(pl.String)).list.join(CATEGORY_SEPARATOR)).alias(field)
        if field == VECTOR and isinstance(dtype, pl.List | pl.Array) and not dtype.inner.is_nested():
            return column.cast(pl.List(pl.Float32), strict=False).alias(field)
        if dtype == pl.Binary:
            return _from_binary(column).alias(field)
        if dtype == pl.Time and (field == TIME_OF_DAY or column.name.lower().endswith("time")):
            return column.dt.to_string("%H:%M:%S%.f").alias(field)
    except pl.exceptions.PolarsError:
        pass
    if field in ATTRIBUTION_FIELDS:
        return (column if dtype.is_numeric() or dtype in _TEXTS else pl.Series([None] * len(column))).alias(field)
    # Float32 holds seven digits: not enough for a time, nor for most ids.
    rounded = dtype == pl.Float32 and field != "rating" and (column.abs() > 2**24).any()
    if rounded or dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration, pl.Time):
        raise FreshrecError(
            f"{source}: column {column.name!r} is of type {dtype}, which cannot hold {field}. "
            "Convert it, or name another with --columns."
        )
    return column.alias(field)
