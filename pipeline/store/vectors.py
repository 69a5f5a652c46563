"""The vectors that users give their items, stored as little-endian 32-bit floats."""

import polars as pl
from sqlalchemy import Connection, func, select

from freshrec.pipeline.store.dialects import read_frame
from freshrec.pipeline.store.schema import items

_FLOAT_BYTES = 4
_HOLDERS = select(items.c.item_id).where(items.c.vector.is_not(None)).order_by(items.c.item_id)
_SIZE = _HOLDERS.with_only_columns(func.length(items.c.vector)).limit(1)


def vector_length(conn: Connection) -> int | None:
    """The one length of the stored vectors, if there are any."""
    size: int | None = conn.scalar(_SIZE)
    return size and size // _FLOAT_BYTES


def items_with_vectors(conn: Connection) -> pl.DataFrame:
    return read_frame(conn, _HOLDERS, {"item_id": pl.String})


def to_bytes(vectors: pl.Series) -> pl.Series:
    """The vectors all have one length, or are null."""
    packed = pl.repeat(None, len(vectors), dtype=pl.Binary, eager=True).alias(vectors.name)
    present = vectors.drop_nulls()
    if present.is_empty():
        return packed
    numbers = present.explode().to_numpy().astype("<f4", copy=False)
    whole = numbers.view(f"V{numbers.nbytes // len(present)}")
    return packed.scatter(vectors.is_not_null().arg_true(), pl.Series(whole.tolist(), dtype=pl.Binary))


def from_bytes(packed: pl.Series, length: int) -> pl.Series:
    return packed.bin.reinterpret(dtype=pl.Array(pl.Float32, length)).arr.to_list()
