"""All that a version holds about single users. A version sees each user's newest row among its ancestors."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    bindparam,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)
lazy import polars as pl

from freshrec.pipeline.store.dialects import among, among_parameter, bulk_insert, read_frame, storable, tell_planner
from freshrec.pipeline.store.formats import FORMATS, check_format
from freshrec.pipeline.store.version_tables import exclusions, exemplars, memories
from freshrec.pipeline.store.versions import Version, read_live

type Exclusion = tuple[str | None, int | None, int | None]
"""A user or everyone, from a time or the beginning, until a time or for ever."""


class UserRow(NamedTuple):
    """What one version stored of one user."""

    version: int
    timeline: bytes
    memory: bytes


NO_ROW = UserRow(0, b"", b"")
_other = memories.alias()  # Made once, because making an alias takes longer than reading a user.


class _Ancestry(NamedTuple):
    """All of a version that decides which rows it sees, as a key."""

    root: int
    number: int
    skipped: tuple[int, ...]
    idle_before: int | None

    @classmethod
    def of(cls, version: Version) -> _Ancestry:
        return cls(version.root, version.number, tuple(version.skipped), version.idle_before)


def _ancestral(table: FromClause, version: Version | _Ancestry) -> ColumnElement[bool]:
    # Adding 0 keeps the planner on the primary key; the index by version would cover every user.
    number = table.c.version + 0
    within = number.between(version.root, version.number)
    return within & number.not_in(version.skipped) if version.skipped else within


def _seen_by(version: Version | _Ancestry) -> ColumnElement[bool]:
    c = memories.c
    newest = select(func.max(_other.c.version)).where(_other.c.user_id == c.user_id, _ancestral(_other, version))
    seen = c.version + 0 == newest.scalar_subquery()
    # A version never reads the rows of idle users, so deleting those rows later changes no version.
    return seen if version.idle_before is None else seen & (c.last_seen + 0 >= version.idle_before)


@lru_cache(maxsize=8)
def _rows_query(dialect: str, version: _Ancestry) -> Select[*tuple[Any, ...]]:
    """Requests wait for it, and making it takes longer than running it."""
    c = memories.c
    query = select(c.user_id, c.version, c.timeline, c.interests, c.timeline_format, c.memory_format)
    return query.where(among_parameter(dialect, c.user_id, bindparam("users")), _seen_by(version))


def read_memories(conn: Connection, version: Version | None, users: Iterable[str]) -> dict[str, UserRow]:
    """The row that this version sees for each of these users who has one."""
    if version is None:
        return {}
    query = _rows_query(conn.dialect.name, _Ancestry.of(version))
    rows = conn.execute(query, {"users": storable(users)}).all()
    for timeline_format, memory_format in {row[4:] for row in rows}:
        check_format("timeline", timeline_format)
        check_format("memory", memory_format)
    return {row[0]: UserRow(*row[1:4]) for row in rows}


def list_users(conn: Connection, version: Version) -> list[str]:
    """Those who have an event. A visitor who was merged has a row with none."""
    has_events = func.length(memories.c.timeline) > 0
    return list(conn.scalars(select(memories.c.user_id).where(_seen_by(version), has_events)))


def newest_users(conn: Connection, version: Version, count: int) -> list[str]:
    """Those whom this version saw last, the newest first."""
    order = memories.c.last_seen.desc(), memories.c.user_id
    return list(conn.scalars(select(memories.c.user_id).where(_seen_by(version)).order_by(*order).limit(count)))


def recent_users(conn: Connection, count: int) -> list[str]:
    """Some of the users seen last, first those who have gained an interest."""
    merged_away = exists().where(_other.c.user_id == memories.c.user_id, func.length(_other.c.timeline) == 0)
    query = select(memories.c.user_id, func.length(memories.c.interests)).where(~merged_away)
    sizes = dict(conn.execute(query.order_by(memories.c.last_seen.desc()).limit(500)).all()[::-1])
    least = min(sizes.values(), default=0)
    return sorted(sizes, key=lambda user: (sizes[user] == least, sizes[user], user))[:count]


def add_memories(conn: Connection, rows: pl.DataFrame) -> None:
    formats = {f"{kind}_format": pl.lit(FORMATS[kind]) for kind in ("timeline", "memory")}
    bulk_insert(conn, memories, rows.with_columns(**formats))
    tell_planner(conn, memories, len(rows))


def read_exemplars(conn: Connection, number: int) -> pl.DataFrame:
    schema: dict[str, Any] = {"user_id": pl.String, "timestamps": pl.Binary}
    query = select(*(exemplars.c[name] for name in schema)).where(exemplars.c.version == number)
    return read_frame(conn, query, schema).sort("user_id")


def add_exemplars(conn: Connection, rows: pl.DataFrame) -> None:
    bulk_insert(conn, exemplars, rows)


def unused_numbers(conn: Connection, numbers: Iterable[int]) -> set[int]:
    """Those of these version numbers that no memory bears."""
    return {number for number in numbers if not conn.scalar(select(exists().where(memories.c.version == number)))}


def delete_exemplars(conn: Connection, number: int) -> None:
    conn.execute(delete(exemplars).where(exemplars.c.version == number))


def delete_memories(conn: Connection, number: int) -> None:
    conn.execute(delete(memories).where(memories.c.version == number))


def delete_root(conn: Connection, root: int) -> None:
    conn.execute(delete(memories).where(memories.c.root == root))


def delete_superseded(conn: Connection, version: Version) -> None:
    """Delete the ancestors' rows for the users that this version wrote anew."""
    written = select(_other.c.user_id).where(_other.c.version == version.number)
    older = _ancestral(memories, version) & (memories.c.version + 0 < version.number)
    conn.execute(delete(memories).where(memories.c.user_id.in_(written), older))


def delete_idle(conn: Connection, before: int) -> None:
    """Delete the rows of users with no event since `before`."""
    back = exists().where(_other.c.user_id == memories.c.user_id, _other.c.last_seen + 0 >= before)
    conn.execute(delete(memories).where(memories.c.last_seen < before, ~back))


def delete_user(conn: Connection, user_id: str) -> None:
    for table in (memories, exemplars, exclusions):
        conn.execute(delete(table).where(among(conn, table.c.user_id, [user_id])))


def timelines_by_version(conn: Connection, user_id: str) -> dict[int, bytes]:
    c = memories.c
    rows = conn.execute(select(c.version, c.timeline, c.timeline_format).where(c.user_id == user_id)).all()
    for timeline_format in {row[2] for row in rows}:
        check_format("timeline", timeline_format)
    return {version: timeline for version, timeline, _ in rows}


def cut_timeline(conn: Connection, user_id: str, version: int, timeline: bytes, last_seen: int) -> None:
    """For erasure alone: keep only part of a stored timeline, and drop the memory that was made from all of it."""
    row = (memories.c.user_id == user_id) & (memories.c.version == version)
    conn.execute(update(memories).where(row).values(timeline=timeline, interests=b"", last_seen=last_seen))


def read_exclusions(conn: Connection, fence: int | None = None) -> list[Exclusion]:
    """Those in force now, or when the fence had this value."""
    c = exclusions.c
    in_force: ColumnElement[bool] = c.cleared_at.is_(None)
    if fence is not None:
        in_force = (c.added_at <= fence) & or_(in_force, c.cleared_at > fence)
    return [(*row,) for row in conn.execute(select(c.user_id, c.start, c.end).where(in_force).order_by(c.id))]


def add_exclusion(conn: Connection, exclusion: Exclusion) -> None:
    """The caller has raised the fence."""
    values = dict(zip(("user_id", "start", "end"), exclusion, strict=True))
    conn.execute(insert(exclusions).values(**values, added_at=read_live(conn).fence))


def clear_exclusions(conn: Connection) -> None:
    """The caller has raised the fence."""
    conn.execute(update(exclusions).where(exclusions.c.cleared_at.is_(None)).values(cleared_at=read_live(conn).fence))


def delete_cleared_exclusions(conn: Connection, fence: int) -> None:
    """Delete those that were cleared by the time that the fence had this value."""
    conn.execute(delete(exclusions).where(exclusions.c.cleared_at <= fence))
