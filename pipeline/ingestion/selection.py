"""Reading the stored events that a refresh or a view takes in. A column says whose task was set aside."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.schemas import EVENT_SCHEMA
from freshrec.pipeline.store.events import read_events, stream_events
from freshrec.pipeline.store.tasks import ORIGIN, Cutoff, Task, tasks_after
from freshrec.pipeline.store.versions import Version


def events_of_tasks(conn: Connection, tasks: Sequence[Task], part: int = 0, parts: int = 1) -> pl.DataFrame:
    """Of these consecutive tasks; or, for readers who share the work, of one of so many equal parts of their time."""
    frames = []
    for set_aside, group in groupby(tasks, lambda task: task.set_aside):
        run = list(group)
        start, end, batch = run[0].start, run[-1].end, run[-1].batch
        cutoffs = [run[0].after, *(Cutoff(start + (end - start) * n // parts, batch) for n in range(1, parts + 1))]
        frames.append(read_events(conn, cutoffs[part], cutoffs[part + 1]).with_columns(set_aside=set_aside))
    return pl.concat(frames) if frames else pl.DataFrame(schema={**EVENT_SCHEMA, "set_aside": pl.Boolean})


def stream_tasks(conn: Connection, last: Task) -> Iterator[pl.DataFrame]:
    """The events of every task up to this one, a span of time after another."""
    tasks = [task for task in tasks_after(conn, 0) if task.id <= last.id]
    ends, batches, set_aside = np.array([(task.end, task.batch, task.set_aside) for task in tasks]).T
    for events in stream_events(conn, ORIGIN.end, last.end):
        events = events.filter(pl.col("batch") <= last.batch)
        # An event belongs to the first task that covers both its time and its batch.
        task = np.maximum(ends.searchsorted(events["timestamp"], "right"), batches.searchsorted(events["batch"]))
        yield events.drop("batch").with_columns(set_aside=pl.Series(set_aside[task] > 0))


def events_after_version(conn: Connection, version: Version | None) -> pl.DataFrame:
    """All that the version does not cover."""
    tasks = tasks_after(conn, version.last_task if version else 0)
    cutoff = tasks[-1].cutoff if tasks else version.cutoff if version else ORIGIN
    return pl.concat([events_of_tasks(conn, tasks), read_events(conn, cutoff).with_columns(set_aside=False)])
