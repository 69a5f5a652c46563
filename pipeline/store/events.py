"""Stored events. Polars is imported on use, because `status` needs only the counts."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, delete, func, literal, select, true, union_all
lazy import polars as pl

from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.dialects import among, bulk_insert, insert_new, may_be_stored, read_frame
from freshrec.pipeline.store.ledger import Ledger, lock_ledger, read_ledger, update_ledger
from freshrec.pipeline.store.merges import merges_around
from freshrec.pipeline.store.schema import events
from freshrec.pipeline.store.tasks import Cutoff
lazy from freshrec.pipeline.data.schemas import EVENT_SCHEMA

IDENTITY = events.primary_key.columns.keys()
_EVENTS_AT_ONCE = 250_000
_time, _batch = events.c.timestamp, events.c.batch


def _select() -> Select[Any]:
    return select(*(events.c[name] for name in EVENT_SCHEMA))


def _frame(conn: Connection, *queries: Select[Any]) -> pl.DataFrame:
    return read_frame(conn, union_all(*queries) if len(queries) > 1 else queries[0], EVENT_SCHEMA)


def _between(after: Cutoff, upto: Cutoff | None) -> list[ColumnElement[bool]]:
    """Disjoint conditions for the events on time and the late ones, each of them a range of one index.

    Adding 0 keeps the planner off the other index, whose range would be all of history.
    """
    on_time = _time >= after.end
    late = (_batch > after.batch) & (_time + 0 < after.end)
    if upto is not None:
        on_time &= (_time < upto.end) & (_batch + 0 <= upto.batch)
        late &= (_batch <= upto.batch) & (_time + 0 < upto.end)
    return [on_time, late] if after.batch else [on_time]


def add_events(conn: Connection, frame: pl.DataFrame, ledger: Ledger) -> int:
    """Store the new events as the next batch, and count them. The caller has locked the ledger."""
    if frame.is_empty():
        return 0
    rows = frame.unique(IDENTITY, keep="first", maintain_order=True).with_columns(batch=pl.lit(ledger.batch + 1))
    # What is newer than everything stored cannot be a duplicate, and skips the slower way in.
    newest = conn.scalar(select(func.max(_time)))
    fresh = pl.lit(True) if newest is None else pl.col("timestamp") > newest
    older = rows.filter(~fresh)
    doubtful = may_be_stored(conn, events, older)
    certain = pl.concat([older.filter(~doubtful), rows.filter(fresh)])
    added = insert_new(conn, events, older.filter(doubtful)) + len(certain)
    bulk_insert(conn, events, certain)
    if added:
        update_ledger(conn, batch=ledger.batch + 1, events=ledger.events + added)
    return added


def read_events(conn: Connection, after: Cutoff, upto: Cutoff | None = None) -> pl.DataFrame:
    """The events that `upto` covers (all, if None) and `after` does not, in any order."""
    return _frame(conn, *(_select().where(part) for part in _between(after, upto)))


def stream_events(conn: Connection, start: int, end: int | None = None) -> Iterator[pl.DataFrame]:
    """The events from `start` until before `end` with their `batch`, a span of time after another. One may be empty."""
    schema, within = {**EVENT_SCHEMA, "batch": pl.Int64}, true() if end is None else _time < end
    while True:
        later = select(_time).where(_time > start, within).order_by(_time)
        stop = conn.scalar(later.offset(_EVENTS_AT_ONCE).limit(1))
        span = (_time >= start) & (within if stop is None else _time < stop)
        yield read_frame(conn, _select().add_columns(_batch).where(span), schema)
        if stop is None:
            return
        start = stop


def read_batches(conn: Connection, after_batch: int) -> pl.DataFrame:
    """The events of later batches, in any order. `newest_batch` in the same snapshot says where to go on."""
    # With only one bound, a planner that lacks statistics expects a third of the table, and scans it.
    return _frame(conn, _select().where(_batch > after_batch, _batch <= newest_batch(conn)))


def newest_batch(conn: Connection) -> int:
    return read_ledger(conn).batch


def count_events(conn: Connection) -> int:
    return read_ledger(conn).events


def user_events(conn: Connection, user_id: str, limit: int | None = None, skip: int = 0) -> pl.DataFrame:
    """A user's newest events after the `skip` newest, oldest first, as merges have left them."""
    if (merged := _merged_events(conn, user_id)) is not None:
        newest = merged.sort(IDENTITY, descending=True).slice(skip, limit)
        return newest.reverse()
    newest_first = [events.c[name].desc() for name in IDENTITY]
    query = _select().where(events.c.user_id == user_id.replace("\0", "\ufffd"))
    return _frame(conn, query.order_by(*newest_first).limit(limit).offset(skip or None)).reverse()


def count_user_events(conn: Connection, user_id: str, before: int | None = None) -> int:
    if (merged := _merged_events(conn, user_id)) is not None:
        return len(merged if before is None else merged.filter(pl.col("timestamp") < before))
    return conn.execute(select(func.count()).where(sent_by(conn, user_id, None, before))).scalar_one()


def _merged_events(conn: Connection, user_id: str) -> pl.DataFrame | None:
    """All that a user has now; None if they have no part in any merge."""
    if not (merges := merges_around(conn, user_id)):
        return None
    ids = {user_id, *(merge.visitor for merge in merges.leading_to({user_id}))}
    return merges.reassign(_frame(conn, _select().where(among(conn, events.c.user_id, ids)))).filter(user_id=user_id)


def sent_by(conn: Connection, user_id: str, start: int | None = None, end: int | None = None) -> ColumnElement[bool]:
    """The events that came with this id, from `start` until before `end`."""
    own = among(conn, events.c.user_id, [user_id])
    own = own if start is None else own & (_time >= start)
    return own if end is None else own & (_time < end)


def user_times(conn: Connection, user_id: str, start: int | None = None, end: int | None = None) -> list[int]:
    return list(conn.scalars(select(_time).where(sent_by(conn, user_id, start, end))))


def users_events(
    conn: Connection, user_ids: Iterable[str], start: int, end: int, last_batch: int, *, whole_seconds: bool
) -> pl.DataFrame:
    """These users' events from `start` until before `end`, whose times are or are not whole seconds."""
    precision = _time % SECOND == 0 if whole_seconds else _time % SECOND != 0
    own = among(conn, events.c.user_id, user_ids)
    return _frame(conn, _select().where(own, _time >= start, _time < end, _batch + 0 <= last_batch, precision))


def users_between(conn: Connection, start: int | None, end: int) -> list[str]:
    """The ids that came with an event from `start` until before `end`."""
    query = select(events.c.user_id).distinct().where(_time < end)
    return list(conn.scalars(query if start is None else query.where(_time >= start)))


def count_late(conn: Connection, after_batch: int, last_batch: int, before: int) -> int:
    """How many events of these batches are older than `before`."""
    late = (_batch > after_batch) & (_batch <= last_batch) & (_time + 0 < before)
    return conn.execute(select(func.count()).where(late)).scalar_one()


def first_time_from(conn: Connection, moment: int) -> int | None:
    first: int | None = conn.scalar(select(func.min(_time)).where(_time >= moment))
    return first


def newest_times(conn: Connection, n: int, before: int | None = None) -> list[int]:
    """The newest `n` timestamps, ascending."""
    query = select(_time) if before is None else select(_time).where(_time < before)
    return list(reversed(conn.scalars(query.order_by(_time.desc()).limit(n)).all()))


def time_before(conn: Connection, moment: int, events_back: int) -> int | None:
    """The time of the event that has so many others between it and `moment`; None if there are too few."""
    earlier = select(_time).where(_time < moment).order_by(_time.desc())
    found: int | None = conn.scalar(earlier.offset(events_back).limit(1))
    return found


def time_range(conn: Connection) -> tuple[int, int] | None:
    """The oldest and the newest timestamp."""
    # Two subqueries, because SQLite reads only a lone min or max off the index.
    ends = (select(end(_time)).scalar_subquery() for end in (func.min, func.max))
    oldest, newest = conn.execute(select(*ends)).one()
    return None if oldest is None else (oldest, newest)


def count_by_window(conn: Connection, after: Cutoff, length: int, upto: Cutoff | None = None) -> dict[int, int]:
    """How many events beyond `after` each non-empty window holds, by its start, ascending.

    A late event counts in the window of its own timestamp.
    """
    size = literal(length, BigInteger, literal_execute=True)
    start = _time - (_time % size + size) % size
    counts: Counter[int] = Counter()
    for part in _between(after, upto):
        counts.update(dict(conn.execute(select(start, func.count()).where(part).group_by(start)).all()))
    return dict(sorted(counts.items()))


def delete_before(conn: Connection, moment: int, covered: Cutoff) -> int:
    """Delete the events before `moment` that have been learned. From now on ingest refuses any that old."""
    ledger = lock_ledger(conn)
    if not covered.batch:
        return 0
    moment = min(moment, covered.end)
    deleted = conn.execute(delete(events).where(_time < moment, _batch + 0 <= covered.batch)).rowcount
    horizon = moment if ledger.pruned_before is None else max(moment, ledger.pruned_before)
    update_ledger(conn, events=ledger.events - deleted, pruned_before=horizon)
    return deleted
