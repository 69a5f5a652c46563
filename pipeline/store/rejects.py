"""Input that could not be stored as an event, with its origin and the reason."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, select
lazy import polars as pl

from freshrec.pipeline.store.dialects import among, insert_new
from freshrec.pipeline.store.schema import rejects

MAX_TEXT = 2000


@dataclass(frozen=True)
class Reject:
    created_at: int
    origin: str
    reason: str
    raw: str | None
    user_id: str | None


def add_rejects(conn: Connection, frame: pl.DataFrame, now: int) -> None:
    """Store rejects, but not the same text from the same origin twice."""
    if frame.is_empty():
        return
    text = pl.col("origin", "reason", "raw", "user_id").cast(pl.String).str.slice(0, MAX_TEXT)
    rows = frame.select(text.str.replace_all("\0", "\ufffd", literal=True))
    keys = rows.select(pl.concat_str("origin", "raw", separator="\n", ignore_nulls=True).cast(pl.Binary))
    # Polars' own hash may change between its releases.
    digests = pl.Series([hashlib.blake2b(key, digest_size=16).hexdigest() for key in keys.to_series()])
    rows = rows.with_columns(digest=digests, created_at=pl.lit(now), position=pl.int_range(pl.len()))
    insert_new(conn, rejects, rows)


def with_reasons(frame: pl.DataFrame, reasons: Mapping[str, str]) -> pl.DataFrame:
    """The rejects, with these reasons for those from these origins."""
    if not reasons:
        return frame
    return frame.with_columns(reason=pl.col("origin").replace_strict(reasons, default=pl.col("reason")))


def rejects_from(conn: Connection, prefix: str) -> list[tuple[str, str, int]]:
    """The digest, origin and wall-clock time of each reject whose origin starts with this prefix."""
    c = rejects.c
    query = select(c.digest, c.origin, c.created_at).where(func.substr(c.origin, 1, len(prefix)) == prefix)
    return [(digest, origin, created_at) for digest, origin, created_at in conn.execute(query)]


def delete_rejects(conn: Connection, digests: Iterable[str]) -> None:
    conn.execute(delete(rejects).where(among(conn, rejects.c.digest, digests)))


def list_rejects(conn: Connection, limit: int | None = None) -> list[Reject]:
    """The newest batch first, and within a batch in the order of the input."""
    c = rejects.c
    query = select(c.created_at, c.origin, c.reason, c.raw, c.user_id).order_by(c.created_at.desc(), c.position)
    return [Reject(*row) for row in conn.execute(query.limit(limit))]


def count_rejects(conn: Connection) -> int:
    return conn.execute(select(func.count()).select_from(rejects)).scalar_one()


def prune_rejects(conn: Connection, before: int) -> int:
    """Delete the rejects stored before this wall-clock time."""
    return conn.execute(delete(rejects).where(rejects.c.created_at < before)).rowcount
