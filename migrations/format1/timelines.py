"""Users' timelines, from format 1 to 2, which adds each event's type.

The type is looked up among the stored events. Where retention has deleted the event, it is 0, for unknown.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sa
from alembic import op
from numpy.typing import NDArray

from freshrec.migrations.format1.checkpoints import KeptVersion
from freshrec.pipeline.store.dialects import among, bulk_insert, read_frame

_FIELDS = [
    ("time", "<i8"),
    ("item", "<i4"),
    ("session", "<u4"),
    ("weight", "<f4"),
    ("rating", "<f2"),
    ("domain", "<i2"),
]
_OLD, _NEW = np.dtype(_FIELDS), np.dtype([*_FIELDS, ("type", "<u4"), ("muted", "<u4")])
_NEGATIVE = (
    r"(?:^|[^a-z])(?:cancel(?:l?ed|l?ation)?|return(?:ed)?|refund(?:ed)?|dislike[ds]?|impressions?"
    r"|remove(?:d|from[a-z]+)?|delete[d]?|skip(?:ped)?|hide|dismiss(?:ed)?|block(?:ed)?|downvote[d]?"
    r"|un(?:like|follow|subscribe|favou?rite)(?:e?d)?|thumbs?.?down|not.?interested)(?:$|[^a-z])"
)
_USERS_AT_ONCE = 2000
_ROW: dict[str, Any] = {
    "user_id": pl.String,
    "version": pl.Int64,
    "root": pl.Int64,
    "last_seen": pl.Int64,
    "timeline": pl.Binary,
    "interests": pl.Binary,
}
_EVENT: dict[str, Any] = {
    "user_id": pl.String,
    "timestamp": pl.Int64,
    "item_id": pl.String,
    "event_type": pl.String,
    "rating": pl.Float64,
    "batch": pl.Int64,
}
_old = sa.table("memories_1", *map(sa.column, _ROW))
_events = sa.table("events", *map(sa.column, _EVENT))


def convert(versions: list[KeptVersion]) -> None:
    """Copy the rows into a new table, whose format columns have no default. An older release cannot write to it."""
    conn = op.get_bind()
    op.drop_index("memories_by_last_seen")
    op.drop_index("memories_by_version")
    op.rename_table("memories", _old.name)
    new = op.create_table(
        "memories",
        sa.Column("user_id", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("root", sa.Integer(), nullable=False),
        sa.Column("last_seen", sa.BigInteger(), nullable=False),
        sa.Column("timeline", sa.LargeBinary(), nullable=False),
        sa.Column("interests", sa.LargeBinary(), nullable=False),
        sa.Column("timeline_format", sa.SmallInteger(), nullable=False),
        sa.Column("memory_format", sa.SmallInteger(), nullable=False),
        sa.PrimaryKeyConstraint("user_id", "version"),
    )
    for users in _users(conn):
        rows = read_frame(conn, sa.select(_old).where(among(conn, _old.c.user_id, users)), _ROW)
        events = read_frame(conn, sa.select(_events).where(among(conn, _events.c.user_id, users)), _EVENT)
        timelines = pl.Series(_with_types(rows, events, versions), dtype=pl.Binary)
        bulk_insert(conn, new, rows.with_columns(timeline=timelines, timeline_format=2, memory_format=1))
    op.drop_table(_old.name)
    op.create_index("memories_by_last_seen", "memories", ["last_seen"])
    op.create_index("memories_by_version", "memories", ["version"])


def _users(conn: sa.Connection) -> Iterator[Sequence[str]]:
    query = sa.select(_old.c.user_id).distinct().order_by(_old.c.user_id).limit(_USERS_AT_ONCE)
    users = conn.scalars(query).all()
    while users:
        yield users
        users = conn.scalars(query.where(_old.c.user_id > users[-1])).all()


def _with_types(rows: pl.DataFrame, events: pl.DataFrame, versions: list[KeptVersion]) -> list[bytes]:
    lengths = rows["timeline"].bin.size().to_numpy().astype(np.int64) // _OLD.itemsize
    old = np.frombuffer(b"".join(rows["timeline"]), _OLD)
    new = np.zeros(len(old), _NEW)
    for name, _ in _FIELDS:
        new[name] = old[name]
    entries = rows.select("user_id", "version", "root")[np.repeat(np.arange(len(rows)), lengths)].with_columns(
        timestamp=pl.Series(new["time"].copy()),
        row=pl.Series(new["item"].copy()),
        weight=pl.Series(new["weight"].copy()),
    )
    for (root,), family in entries.with_row_index().partition_by("root", as_dict=True).items():
        if relatives := [one for one in versions if one.record["root"] == root]:
            places, codes = _find_types(_named(family, relatives), _weighted(events, relatives[0].record["settings"]))
            new["type"][places] = codes
    return [part.tobytes() for part in np.split(new, np.cumsum(lengths)[:-1])]


def _named(entries: pl.DataFrame, relatives: list[KeptVersion]) -> pl.DataFrame:
    """The entries with their items' ids. A version can name a row if it has not freed it since the entry was stored."""
    named, written = [], pl.col("version")
    for one in relatives:
        descends = (written <= one.record["number"]) & ~written.is_in(one.record["skipped"])
        rows = entries.filter(descends)
        items = one.items.filter(pl.col("row").is_in(rows["row"].unique().implode()))
        named.append(rows.join(items, "row").filter(pl.col("freed_at") <= written))
        entries = entries.join(named[-1], "index", "anti")
        if entries.is_empty():
            break
    return pl.concat(named).sort("index")


def _weighted(events: pl.DataFrame, settings: dict[str, Any]) -> pl.DataFrame:
    """The events that format 1 put into timelines, in the order of their arrival, with the weights that it gave."""
    kind, rating = pl.col("event_type"), pl.col("rating")
    weight = (~kind.str.contains(_NEGATIVE)).cast(pl.Float32)
    if settings["type_weights"]:
        weight = kind.replace_strict(settings["type_weights"], default=weight, return_dtype=pl.Float32)
    if settings["min_rating"] is not None:
        weight = pl.when(rating < settings["min_rating"]).then(0.0).otherwise(weight)
    events = events.with_columns(weight=weight.cast(pl.Float32))
    return events.filter((pl.col("weight") > 0) | rating.is_not_null() | (kind == "dislike")).sort("batch", kind)


def _find_types(entries: pl.DataFrame, events: pl.DataFrame) -> tuple[NDArray[Any], list[int]]:
    """The entries that match an event, and the codes of those events' types. Twins are matched in their order."""
    key = ["user_id", "timestamp", "item_id", "weight"]
    entries = entries.with_columns(twin=pl.int_range(pl.len()).over("version", *key))
    found = entries.join(events.with_columns(twin=pl.int_range(pl.len()).over(key)), [*key, "twin"])
    codes = {name: zlib.crc32(name.encode()) | 1 for name in found["event_type"].unique()}
    return found["index"].to_numpy(), [codes[name] for name in found["event_type"]]
