"""Stored merges. An event keeps the id that it came with, and readers work out who has it now."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, delete, insert, select, true
lazy import polars as pl

from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.dialects import among
from freshrec.pipeline.store.ledger import lock_ledger, read_ledger, update_ledger
from freshrec.pipeline.store.schema import merges
lazy from freshrec.pipeline.data.merges import Merge, Merges

_READ = select(merges.c.until, merges.c.visitor_id, merges.c.user_id)


def add_merge(conn: Connection, visitor_id: str, user_id: str) -> None:
    """Its time is after every earlier merge's, even if the clocks of two hosts disagree."""
    until = max(wall_clock(), lock_ledger(conn).merged_until + 1)
    conn.execute(insert(merges).values(until=until, visitor_id=visitor_id, user_id=user_id))
    update_ledger(conn, merged_until=until)


def merged_until(conn: Connection) -> int:
    """The time of the last merge, or 0."""
    return read_ledger(conn).merged_until


def merges_between(conn: Connection, after: int, until: int) -> Merges:
    if until <= after:
        return Merges()
    return Merges(Merge(*row) for row in conn.execute(_READ.where(merges.c.until > after, merges.c.until <= until)))


def merges_from(conn: Connection, ids: Iterable[str], until: int | None = None) -> Merges:
    """The merges up to a time that may have moved the events of these ids."""
    return Merges(_linked(conn, ids, "visitor_id", "user", true() if until is None else merges.c.until <= until))


def merges_around(conn: Connection, user_id: str) -> Merges:
    """The merges that may have moved events to or from this user, with all others of the same visitors."""
    return merges_from(conn, with_visitors(conn, [user_id]))


def with_visitors(conn: Connection, ids: Iterable[str]) -> set[str]:
    """These ids, and those whose events merges may have given them."""
    found = set(ids)
    return found | {merge.visitor for merge in _linked(conn, found, "user_id", "visitor", true())}


def with_owners(conn: Connection, events: pl.DataFrame, until: int) -> pl.DataFrame:
    """Stored events, with the `user_id` of whoever has them after the merges up to a time."""
    return merges_from(conn, events["user_id"].unique().to_list(), until).reassign(events) if until else events


def delete_merges(conn: Connection, deleted: Iterable[Merge]) -> None:
    for merge in deleted:
        conn.execute(delete(merges).where(merges.c.until == merge.until))


def _linked(conn: Connection, ids: Iterable[str], column: str, onward: str, within: ColumnElement[bool]) -> list[Merge]:
    """The merges with one of these ids in the column, and so on from the ids in their field `onward`."""
    found, asked, waiting = list[Merge](), set[str](), set(ids)
    while waiting:
        more = [Merge(*row) for row in conn.execute(_READ.where(among(conn, merges.c[column], waiting), within))]
        found += more
        asked |= waiting
        waiting = {getattr(merge, onward) for merge in more} - asked
    return found
