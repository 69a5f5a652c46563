"""Reading what a refresh starts from: the live version and a window, or nothing and all of history."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import LEAST_EVENTS, Timelines
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.evaluation.record import TrackRecord
from freshrec.pipeline.ingestion.selection import events_of_tasks, stream_tasks
from freshrec.pipeline.settings.operating import DeviceSettings
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.store.catalogue import current_revision, read_items
from freshrec.pipeline.store.events import newest_batch, newest_times
from freshrec.pipeline.store.memories import read_exclusions, read_exemplars
from freshrec.pipeline.store.merges import merges_between, with_owners
from freshrec.pipeline.training.exemplars import locate
from freshrec.pipeline.training.history import History
from freshrec.pipeline.training.jobs import Job
from freshrec.pipeline.training.learning import Learner
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.versions.exclusions import apply_exclusions
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.pipeline.versions.merges import apply_merges
from freshrec.pipeline.versions.pruned import pruned_events


@dataclass(frozen=True)
class NextVersion:
    """A version in the making."""

    loaded: LoadedVersion
    learner: Learner
    fresh: Array
    """The positions of the new events in the learner's timelines."""
    record: TrackRecord
    merged: Array
    """The users whose stored timelines a merge has changed, as rows of the learner's timelines."""
    history: History | None = None
    """Of a training from nothing."""

    def slices(self) -> Iterator[tuple[Timelines, Array, Array]]:
        """Each slice's timelines, with its `fresh` and its `merged`. The last is the learner's."""
        if self.history is not None:
            for number in range(len(self.history) - 1):
                timelines = self.history[number]
                yield timelines, np.arange(len(timelines.time)), self.merged[:0]
        yield self.learner.timelines, self.fresh, self.merged

    def span(self, job: Job) -> tuple[int, int]:
        """The event time that the job's events fill.

        If a stray once took a task's end far ahead, later events count as late, though they are new to the signals.
        """
        start, end, clock = job.due[0].start, job.last.end, self.loaded.signals.trend.clock
        newest = int(self.learner.timelines.time[self.fresh].max(initial=clock))
        return (clock, newest + 1) if start == end and newest > clock else (start, end)


def from_live(conn: Connection, job: Job, live: LoadedVersion, rng: np.random.Generator) -> NextVersion:
    """The live version, with the timelines of the job's users, of its exemplars and of those who were merged."""
    assert live.version is not None
    live.weights.add_new_parts()
    live.use(job.settings)
    apply_exclusions(conn, live.version, live.users, live.signals)
    pointers = read_exemplars(conn, live.version.number)
    exclusions, merges = read_exclusions(conn), merges_between(conn, live.version.merged_until, job.merged_until)
    own = with_owners(conn, events_of_tasks(conn, job.tasks, ranks.rank(), ranks.count()), job.merged_until)
    events = pl.concat(ranks.gather(live.users.weighed(own)))
    users, owners, records = live.users.encode_weighed(events, [*pointers["user_id"], *merges.ids])
    stored = live.users.read(conn, users)
    moved = apply_merges(merges, stored, exclusions, live.signals)
    merged = np.flatnonzero(pl.Series(users, dtype=pl.String).is_in(merges.ids).to_numpy())
    merged = merged[(stored.events.lengths + moved.events.lengths)[merged] > 0]
    timelines, fresh = moved.merged(owners, records)
    timelines = timelines.excluding(exclusions)
    _follow_catalogue(conn, live.signals.content)
    # A rank whose store is behind would have read too few events for all of them.
    ranks.agree(newest_batch(conn) >= job.last.batch, len(timelines.time), len(live.vocabularies.items), exclusions)
    learner = Learner(live.weights, live.ranker, timelines, locate(pointers, timelines), job.settings, rng)
    running = live.version.running | {"backfilled": [float(job.backfilled)]}
    if job.tasks and not job.judges_noise:
        running.pop("pattern", None)  # Noise that has lasted is the usual traffic from now on.
    return NextVersion(live, learner, fresh, TrackRecord(running), merged)


def from_nothing(conn: Connection, job: Job, hardware: DeviceSettings, rng: np.random.Generator) -> NextVersion:
    """An untrained version, with every event up to the job's last task. The learner has the history's last slice."""
    loaded = LoadedVersion(job.settings, hardware)
    stored = (with_owners(conn, loaded.users.weighed(part), job.merged_until) for part in stream_tasks(conn, job.last))
    pruned = pruned_events(conn, job.parent, job.merged_until)
    history = History(chain(stored, pruned), loaded.users, read_exclusions(conn))
    if history.liked < LEAST_EVENTS:
        raise NotEnoughDataError(
            f"There is not enough data to train on: {history.liked} of the {LEAST_EVENTS} events needed at the least. "
            "Ingest more events."
        )
    _follow_catalogue(conn, loaded.signals.content)
    ranks.agree(len(history), history.liked, len(history[-1].time), len(loaded.vocabularies.items))
    fresh, none = np.arange(len(history[-1].time)), np.zeros(0, np.int64)
    learner = Learner(loaded.weights, loaded.ranker, history[-1], none, job.settings, rng)
    return NextVersion(loaded, learner, fresh, TrackRecord({}), merged=none, history=history)


def _follow_catalogue(conn: Connection, content: Content) -> None:
    """The changes count as made after the store's newest event, so that no earlier query is offered a new item."""
    if content.revision != (revision := current_revision(conn)):
        content.describe(read_items(conn, max(content.revision, 0)), revision, max(newest_times(conn, 1), default=0))
