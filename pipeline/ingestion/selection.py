"""Which stored events count: those of tasks that were not set aside, and that no operator has excluded."""

from collections.abc import Sequence
from itertools import groupby

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.schemas import EVENT_SCHEMA
from freshrec.pipeline.store.events import read_batches, read_events
from freshrec.pipeline.store.memories import read_exclusions
from freshrec.pipeline.store.tasks import ORIGIN, Task, tasks_after
from freshrec.pipeline.store.versions import Version


def events_of_tasks(conn: Connection, tasks: Sequence[Task]) -> pl.DataFrame:
    """Of these consecutive tasks."""
    runs = [list(run) for aside, run in groupby(tasks, lambda task: task.set_aside) if not aside]
    frames = [read_events(conn, run[0].after, run[-1].cutoff) for run in runs]
    return _without_exclusions(conn, pl.concat([pl.DataFrame(schema=EVENT_SCHEMA), *frames]))


def events_after_version(conn: Connection, version: Version | None) -> pl.DataFrame:
    """All that the version does not cover."""
    tasks = tasks_after(conn, version.last_task if version else 0)
    cutoff = tasks[-1].cutoff if tasks else version.cutoff if version else ORIGIN
    return pl.concat([events_of_tasks(conn, tasks), _without_exclusions(conn, read_events(conn, cutoff))])


def events_after_batch(conn: Connection, batch: int) -> pl.DataFrame:
    return _without_exclusions(conn, read_batches(conn, batch))


def _without_exclusions(conn: Connection, events: pl.DataFrame) -> pl.DataFrame:
    time = pl.col("timestamp")
    for user_id, start, end in read_exclusions(conn):
        within = [pl.col("user_id") == user_id] if user_id is not None else []
        within += [time >= start] if start is not None else []
        within += [time < end] if end is not None else []
        events = events.remove(*within)
    return events
