"""Reading what a refresh starts from: the live version and a window, or nothing and all of history."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import LEAST_EVENTS
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.ingestion.selection import events_of_tasks
from freshrec.pipeline.settings.operating import DeviceSettings
from freshrec.pipeline.store.memories import read_exemplars
from freshrec.pipeline.store.tasks import tasks_after
from freshrec.pipeline.training.exemplars import Exemplars, locate
from freshrec.pipeline.training.gate import Fit, measure_fit
from freshrec.pipeline.training.jobs import Job
from freshrec.pipeline.training.learning import Learner
from freshrec.pipeline.versions.loaded import LoadedVersion


@dataclass(frozen=True)
class NextVersion:
    """A version in the making."""

    loaded: LoadedVersion
    learner: Learner
    fresh: Array
    """The positions of the new events in the learner's timelines."""
    holdout: pl.DataFrame
    """The live version's held-out events."""

    def holdout_fit(self) -> Fit:
        timelines = self.learner.timelines
        return measure_fit(self.loaded.weights.model, timelines, locate(self.holdout, timelines))


def from_live(conn: Connection, job: Job, live: LoadedVersion, rng: np.random.Generator) -> NextVersion:
    """The live version, with the timelines of the job's users and of its exemplars."""
    assert live.version is not None
    live.weights.add_new_parts()
    live.use(job.settings)
    pointers = read_exemplars(conn, live.version.number)
    timelines, fresh = live.users.with_events(conn, events_of_tasks(conn, job.tasks), pointers["user_id"].to_list())
    learner = Learner(live.weights, live.ranker, timelines, Exemplars.locate(pointers, timelines), job.settings, rng)
    return NextVersion(live, learner, fresh, pointers.filter("held_out"))


def from_nothing(conn: Connection, job: Job, hardware: DeviceSettings, rng: np.random.Generator) -> NextVersion:
    """An untrained version, with every event up to the job's last task."""
    loaded = LoadedVersion(job.settings, hardware)
    tasks = [task for task in tasks_after(conn, 0) if task.id <= job.last.id]
    timelines, fresh = loaded.users.with_events(conn, events_of_tasks(conn, tasks))
    if (liked := int((timelines.weight > 0).sum())) < LEAST_EVENTS:
        raise NotEnoughDataError(
            f"There is not enough data to train on: {liked} of the {LEAST_EVENTS} events needed at the least. "
            "Ingest more events."
        )
    pointers = read_exemplars(conn, job.parent.number if job.parent else 0)
    learner = Learner(loaded.weights, loaded.ranker, timelines, Exemplars(fresh[:0], fresh[:0]), job.settings, rng)
    return NextVersion(loaded, learner, fresh, pointers.filter("held_out"))
