"""The queue of closed windows. Nothing here says done: a version records the last task that it covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from freshrec.pipeline.store.schema import tasks


@dataclass(frozen=True)
class Cutoff:
    """Covers the events with a timestamp before `end` and a batch number up to `batch`."""

    end: int
    batch: int


ORIGIN = Cutoff(end=-62_135_596_800_000_000, batch=0)  # The year 1, which can still be printed.


@dataclass(frozen=True)
class Task:
    """Owns the events that `cutoff` covers and `after` does not. Those before `start` came late."""

    id: int
    start: int
    end: int
    batch: int
    events: int
    attempts: int = 0
    retry_at: int | None = None
    set_aside: bool = False
    error: str | None = None
    after: Cutoff = ORIGIN

    @property
    def cutoff(self) -> Cutoff:
        return Cutoff(self.end, self.batch)


@dataclass(frozen=True)
class TaskCounts:
    total: int
    waiting: int
    failing: int
    set_aside: int


def _read(conn: Connection, condition: ColumnElement[bool]) -> list[Task]:
    before = tasks.alias()
    query = select(tasks, before.c.end, before.c.batch).outerjoin(before, before.c.id == tasks.c.id - 1)
    return [
        Task(**dict(zip(tasks.c.keys(), row, strict=True)), after=ORIGIN if end is None else Cutoff(end, batch))
        for *row, end, batch in conn.execute(query.where(condition).order_by(tasks.c.id))
    ]


def tasks_after(conn: Connection, task_id: int) -> list[Task]:
    """In order, with those set aside. Ids start at 1."""
    return _read(conn, tasks.c.id > task_id)


def read_tasks(conn: Connection, ids: Sequence[int]) -> list[Task]:
    return _read(conn, tasks.c.id.in_(ids)) if ids else []


def last_task(conn: Connection) -> Task | None:
    newest = select(func.max(tasks.alias().c.id)).scalar_subquery()
    return next(iter(_read(conn, tasks.c.id == newest)), None)


def tasks_set_aside(conn: Connection) -> list[Task]:
    return _read(conn, tasks.c.set_aside)


def changed_tasks(conn: Connection, covered: int, left_out: Sequence[int]) -> list[int]:
    """The covered tasks that were set aside or restored after a version had left out these."""
    return sorted({task.id for task in tasks_set_aside(conn) if task.id <= covered} ^ set(left_out))


def add_tasks(conn: Connection, new: Sequence[Task]) -> None:
    if new:
        conn.execute(insert(tasks), [{column.name: getattr(task, column.name) for column in tasks.c} for task in new])


def record_failure(conn: Connection, ids: Iterable[int], error: str, retry_at: int | None) -> None:
    _update(conn, ids, attempts=tasks.c.attempts + 1, error=error, retry_at=retry_at)


def set_aside(conn: Connection, ids: Iterable[int], reason: str) -> None:
    _update(conn, ids, set_aside=True, error=reason, retry_at=None)


def restore(conn: Connection, ids: Iterable[int]) -> None:
    _update(conn, ids, set_aside=False, attempts=0, error=None, retry_at=None)


def _update(conn: Connection, ids: Iterable[int], **values: object) -> None:
    numbers = list(ids)
    for first in range(0, len(numbers), 10_000):  # SQLite limits a statement's parameters.
        conn.execute(update(tasks).where(tasks.c.id.in_(numbers[first : first + 10_000])).values(values))


def count_tasks(conn: Connection, covered: int) -> TaskCounts:
    """`covered` is the id of the last task that the live version covers, or 0."""
    waiting = (tasks.c.id > covered) & ~tasks.c.set_aside
    kinds = (waiting, waiting & (tasks.c.attempts > 0), tasks.c.set_aside)
    query = select(func.count(), *(func.count().filter(kind) for kind in kinds)).select_from(tasks)
    counts: Sequence[int] = conn.execute(query).one()
    return TaskCounts(*counts)
