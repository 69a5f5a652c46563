"""The one refresh: score the live version on the tasks that it does not cover, learn them, gate, commit."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.errors import BusyError, ConflictError, NotEnoughDataError
from freshrec.pipeline.evaluation.scoring import WindowScores
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training import next_version
from freshrec.pipeline.training.commit import commit
from freshrec.pipeline.training.gate import NO_FIT, Verdict, judge, window_concordance
from freshrec.pipeline.training.jobs import Job, must_wait, next_job, record_error
from freshrec.pipeline.training.next_version import NextVersion
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.versions.loaded import LoadedVersion

log = logging.getLogger(__name__)

type Watcher = Callable[[LoadedVersion, WindowScores], None]
"""Is called once the live version has been scored on a window, before it learns from it."""


class Refresher:
    def __init__(self, store: Store, settings: Settings, watch: Watcher | None = None) -> None:
        self.store, self.settings, self._watch = store, settings, watch
        self.loaded: LoadedVersion | None = None
        """The version last made, kept in memory so that the next refresh costs only its window."""

    def refresh(self, job: Job) -> Version:
        ranks.share(job)
        with self._recording_errors(job):
            made, verdict, metrics = self._learn(job)
            version = commit(self.store, job, made, verdict, metrics, self.settings)
        if verdict.accepted:
            made.loaded.settle(version)
            self.loaded = made.loaded
        log.info("Version %d %s: %s", version.number, version.verdict, version.reason)
        return version

    def _learn(self, job: Job) -> tuple[NextVersion, Verdict, dict[str, float]]:
        began, metrics, before, on_window = time.perf_counter(), {}, NO_FIT, np.zeros(0)
        rng = np.random.default_rng([job.settings.seed, job.last.id, job.last.attempts])
        # The kept version is about to change. If the refresh fails, the next one loads the live version again.
        kept, self.loaded = self.loaded if job.scores_live else None, None

        if job.scores_live:
            with self.store.read() as conn:
                made = next_version.from_live(conn, job, self._live(conn, job, kept), rng)
            before = made.holdout_fit()
            on_window = window_concordance(made.loaded.weights.model, made.learner.timelines, made.fresh)
            scores = made.learner.score(made.fresh, job.start, job.last.end)
            metrics = scores.metrics()
            if self._watch:
                self._watch(made.loaded, scores)

        with self.store.read() as conn:
            if not job.ancestor:
                made = next_version.from_nothing(conn, job, self.settings, rng)
            made.loaded.weights.extend_graph(conn)
        if job.ancestor:
            made.learner.update(scores)
        else:
            made.learner.train_base(made.fresh, job.last.end, job.window)

        after = made.holdout_fit() if job.scores_live else NO_FIT
        verdict = judge(made.loaded.weights, job.settings, before, after, on_window)
        ranks.agree()
        return (
            made,
            verdict,
            metrics | made.learner.metrics | verdict.metrics | {"seconds": time.perf_counter() - began},
        )

    def catch_up(self, until: int | None = None) -> Iterator[Version]:
        """Refresh until no task that ends by `until` is due, or the next one has to wait."""
        while True:
            with self.store.read() as conn:
                job = None if must_wait(conn) else next_job(conn, self.settings, self.settings.window, until)
            if job is None:
                return
            yield self.refresh(job)

    def catch_up_now(self, until: int | None = None) -> Iterator[Version]:
        """The same for an operator: a task that failed is tried again at once, and a held version is an error."""
        with self.store.read() as conn:
            job = next_job(conn, self.settings, self.settings.window, until)
        if job is not None:
            yield self.refresh(job)
            yield from self.catch_up(until)

    def follow(self) -> None:
        """On any rank but the first: share in each of its refreshes, until it has no more."""
        while job := ranks.next_order():
            with suppress(NotEnoughDataError):
                # Rank 0 stores the version. At the next job this rank drops its own changes and reads that delta.
                self.loaded = self._learn(job)[0].loaded

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Take the refresh lock, or raise BusyError. The lock only saves work; the fence keeps the store right."""
        with self.store.try_lock("refresh") as held:
            if not held:
                raise BusyError("Another process is refreshing this store. Wait until it has finished, or stop it.")
            yield

    def _live(self, conn: Connection, job: Job, kept: LoadedVersion | None) -> LoadedVersion:
        assert job.parent is not None
        if kept is None or not kept.is_behind(job.parent):
            return LoadedVersion.load(conn, job.parent, self.settings)
        kept.move_to(job.parent, kept.read_deltas(conn, job.parent))
        return kept

    @contextmanager
    def _recording_errors(self, job: Job) -> Iterator[None]:
        try:
            yield
        except ConflictError, StoreUnavailableError, NotEnoughDataError:
            raise
        except Exception as error:
            with self.store.write() as conn:
                record_error(conn, job, error)
            raise
