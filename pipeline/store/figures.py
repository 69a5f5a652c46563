"""What is counted from the log of lists and the events: attributions, shelves' days, and experiments' users."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl
from sqlalchemy import ColumnElement, Connection, Table, delete, func, insert, select, text, update

from freshrec.pipeline.data.schemas import ATTRIBUTION_FIELDS, EVENT_SCHEMA
from freshrec.pipeline.settings.units import HOUR
from freshrec.pipeline.store.dialects import among, bulk_insert, lock_row, read_frame, upsert
from freshrec.pipeline.store.lists import of_users
from freshrec.pipeline.store.schema import (
    attributions,
    counted,
    enrolments,
    events,
    experiment_hours,
    experiments,
    lists,
    shelf_days,
)

PLACE = ("experiment", "shelf", "arm")
"""Where a list was shown."""
_EVENT = {name: kind for name, kind in EVENT_SCHEMA.items() if name not in ("domain", "session_id")}
_EVENT |= ATTRIBUTION_FIELDS
_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64}
_COUNTED = select(counted.c.list_batch, counted.c.event_batch, counted.c.merged_until)


class Counted(NamedTuple):
    """The last batch of lists, batch of events and merge that the figures follow."""

    list_batch: int
    event_batch: int
    merged_until: int


class StoredExperiment(NamedTuple):
    key: str
    name: str
    shelf: str
    shares: dict[str, float]
    description: str
    goal: list[str]
    """The goal's event types when it started. None of them stands for any interest."""
    started_at: int


def lock_counted(conn: Connection) -> Counted:
    return Counted(*lock_row(conn, _COUNTED))


def save_counted(conn: Connection, reached: Counted) -> None:
    conn.execute(update(counted), reached._asdict())


def _rows(conn: Connection, table: Table, *where: ColumnElement[bool]) -> pl.DataFrame:
    schema = {column.name: _TYPES[column.type.python_type] for column in table.c}
    return read_frame(conn, select(table).where(*where), schema)


def _events(conn: Connection, *where: ColumnElement[bool]) -> pl.DataFrame:
    return read_frame(conn, select(*(events.c[name] for name in _EVENT)).where(*where), _EVENT)


def events_of_batches(conn: Connection, after: int, last: int) -> pl.DataFrame:
    return _events(conn, events.c.batch > after, events.c.batch <= last)


def events_of_users(conn: Connection, ids: Iterable[str], start: int | None, end: int | None) -> pl.DataFrame:
    return _events(conn, of_users(conn, events, ids, start, end))


def events_of_requests(conn: Connection, request_ids: Iterable[str]) -> pl.DataFrame:
    return _events(conn, events.c.request_id.is_not(None), among(conn, events.c.request_id, request_ids))


def read_attributions(conn: Connection, ids: Iterable[str], start: int | None, end: int | None) -> pl.DataFrame:
    return _rows(conn, attributions, of_users(conn, attributions, ids, start, end))


def save_attributions(conn: Connection, rows: pl.DataFrame) -> None:
    upsert(conn, attributions, rows.select(attributions.c.keys()), ["request_id"])


def read_outcomes(conn: Connection, request_ids: Sequence[str]) -> pl.DataFrame:
    """For each of these lists that has an event: its place and time, whether it led to a goal, and its value."""
    query = (
        select(*(lists.c[name] for name in PLACE), lists.c.timestamp)
        .add_columns(func.max(attributions.c.goal), func.sum(attributions.c.value))
        .join_from(attributions, lists, attributions.c.request_id == lists.c.request_id)
        # On both sides, or a planner that lacks statistics scans all lists.
        .where(*(among(conn, table.c.request_id, request_ids) for table in (attributions, lists)))
        .group_by(lists.c.request_id)
    )
    numbers = {"timestamp": pl.Int64, "converted": pl.Int64, "value": pl.Float64}
    return read_frame(conn, query, {**dict.fromkeys(PLACE, pl.String), **numbers})


def _add(conn: Connection, table: Table, changes: pl.DataFrame) -> None:
    """Add the changes to the rows with their keys. A number that is absent or null adds nothing."""
    keys = table.primary_key.columns.keys()
    numbers = [name for name in table.c.keys() if name not in keys]  # noqa: SIM118
    sums = changes.group_by(keys).agg(
        (pl.col(name).sum() if name in changes else pl.lit(0)).alias(name) for name in numbers
    )
    if len(sums):
        added = ", ".join(f"{name} = {table.name}.{name} + excluded.{name}" for name in numbers)
        statement = (
            f"INSERT INTO {table.name} ({', '.join(sums.columns)}) VALUES (:{', :'.join(sums.columns)}) "
            f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {added}"
        )
        conn.execute(text(statement), sums.to_dicts())


def add_to_days(conn: Connection, changes: pl.DataFrame) -> None:
    _add(conn, shelf_days, changes)


def read_days(conn: Connection, experiment: str | None = None) -> pl.DataFrame:
    where = [] if experiment is None else [shelf_days.c.experiment == experiment]
    return _rows(conn, shelf_days, shelf_days.c.lists > 0, *where)


def read_totals(
    conn: Connection, table: Table, keys: Sequence[str], numbers: Sequence[str]
) -> dict[tuple[str, ...], list[float]]:
    groups = [table.c[name] for name in keys]
    rows = conn.execute(select(*groups, *(func.sum(table.c[name]) for name in numbers)).group_by(*groups))
    return {row[: len(keys)]: list(map(float, row[len(keys) :])) for row in rows}


def read_experiments(conn: Connection) -> list[StoredExperiment]:
    """The newest comes first."""
    return [StoredExperiment(*row) for row in conn.execute(select(experiments).order_by(text("started_at DESC")))]


def add_experiment(conn: Connection, experiment: StoredExperiment) -> None:
    conn.execute(insert(experiments), experiment._asdict())


def read_enrolments(conn: Connection, ids: Iterable[str]) -> pl.DataFrame:
    return _rows(conn, enrolments, among(conn, enrolments.c.user_id, ids))


def replace_enrolments(conn: Connection, old: pl.DataFrame, new: pl.DataFrame) -> None:
    """Put new rows in the place of old ones, and keep the counts by hour in step."""
    for (key,), part in old.group_by("experiment"):
        own = among(conn, enrolments.c.user_id, part["user_id"])
        conn.execute(delete(enrolments).where(own, enrolments.c.experiment == key))
    bulk_insert(conn, enrolments, new)
    changes = [
        rows.drop_nulls(time).select("experiment", "arm", hour=pl.col(time) // HOUR * HOUR, **{count: sign})
        for rows, sign in ((old, -1), (new, 1))
        for time, count in (("timestamp", "users"), ("converted_at", "converted"))
    ]
    _add(conn, experiment_hours, pl.concat(changes, how="diagonal"))


def read_hours(conn: Connection, experiment: str) -> pl.DataFrame:
    return _rows(conn, experiment_hours, experiment_hours.c.experiment == experiment)


def erase_figures(conn: Connection, user_id: str, start: int | None, end: int) -> None:
    """Take a user out of the experiments. The shelves' days hold only sums, and stay."""
    lock_counted(conn)
    conn.execute(delete(attributions).where(of_users(conn, attributions, [user_id], start, end)))
    old = _rows(conn, enrolments, of_users(conn, enrolments, [user_id], start, end))
    replace_enrolments(conn, old, old.clear())
