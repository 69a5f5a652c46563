"""The one refresh: score the live version on the tasks that it does not cover, learn them, gate, commit."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.errors import BusyError, ConflictError, FreshrecError, NotEnoughDataError
from freshrec.pipeline.evaluation.scoring import WindowScores
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.learning import SignalSettings, recorded_settings
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training import next_version
from freshrec.pipeline.training.commit import commit
from freshrec.pipeline.training.gate import Holdout, Verdict, check_finite, judge, noisy_tasks
from freshrec.pipeline.training.jobs import NOISE, Job, must_wait, next_job, record_error
from freshrec.pipeline.training.next_version import NextVersion
from freshrec.pipeline.updates import UPDATES, ranks
from freshrec.pipeline.versions.loaded import LoadedVersion

_NOISE_REASON = f"the window is {NOISE}: items are picked about equally often, and lists do no better than chance"

log = logging.getLogger(__name__)

type Watcher = Callable[[LoadedVersion, WindowScores], None]
"""Is called once the live version has been scored on a window, before it learns from it."""


@dataclass(frozen=True)
class _Outcome:
    candidate: NextVersion
    verdict: Verdict
    metrics: dict[str, float]
    without_training: NextVersion | None = None
    """What to commit with the old weights if the candidate is refused: the users' side as it was before training."""


class Refresher:
    def __init__(self, store: Store, settings: Settings, watch: Watcher | None = None) -> None:
        self.store, self.settings, self._watch = store, settings, watch
        self.loaded: LoadedVersion | None = None
        """The version last made, kept in memory so that the next refresh costs only its window."""

    def refresh(self, job: Job) -> list[Version]:
        """Learn the job's tasks, and commit. If the gate refuses the weights, the events still make a live version."""
        ranks.order(job)
        with self._recording_errors(job):
            outcome = self._learn(job)
            made = [self._commit(job, outcome.candidate, outcome.verdict, outcome.metrics)]
            if not outcome.verdict.accepted and outcome.without_training:
                job = replace(job, live=job.live._replace(fence=job.live.fence + 1, newest=made[0].number))
                made.append(self._commit_with_old_weights(job, outcome.without_training, outcome.metrics))
        return made

    def _learn(self, job: Job) -> _Outcome:
        began, rng = time.perf_counter(), np.random.default_rng([job.settings.seed, job.last.id, job.last.attempts])
        # The kept version is about to change. If the refresh fails, the next one loads the live version again.
        kept, self.loaded = self.loaded if job.scores_live else None, None
        with ranks.together():
            if job.scores_live:
                with self.store.read() as conn:
                    live = next_version.from_live(conn, job, self._live(conn, job, kept), rng)
                outcome = self._score_and_learn(job, live, rng)
            else:
                candidate = self._train_from_nothing(job, rng)
                outcome = _Outcome(candidate, check_finite(candidate.loaded.weights), candidate.learner.metrics)
        metrics = outcome.metrics | outcome.verdict.metrics | {"seconds": time.perf_counter() - began}
        return replace(outcome, metrics=metrics)

    def _score_and_learn(self, job: Job, live: NextVersion, rng: np.random.Generator) -> _Outcome:
        loaded, learner, updates = live.loaded, live.learner, not UPDATES[job.settings.update].retrains
        if not job.tasks:
            return _Outcome(live, Verdict(True, "only the settings have changed"), {})

        judged = learner.timelines.of_types(live.fresh, loaded.signals.goal)
        holdout = Holdout.draw(learner.timelines, judged[: None if job.settings.gate and updates else 0], rng)
        learner.held_out, before = holdout.positions, holdout.hits(loaded.ranker)
        scores = learner.score(live.fresh, *live.span(job))
        if self._watch:
            self._watch(loaded, scores)
        noise = noisy_tasks(job.due, scores, live.record) if job.judges_noise else []
        metrics = live.record.add(scores)
        loaded.signals.observe(learner.timelines, live.fresh)

        without_training = replace(live, learner=copy(learner))
        if updates:
            with self.store.read() as conn:
                loaded.weights.extend_graph(conn)
            learner.update(scores)
        candidate = live if updates else self._train_from_nothing(job, rng)

        metrics |= candidate.learner.metrics
        if noise:
            return _Outcome(candidate, Verdict(False, _NOISE_REASON, noise=noise), metrics)
        return _Outcome(
            candidate, judge(candidate.loaded.weights, loaded.ranker, holdout, before), metrics, without_training
        )

    def _train_from_nothing(self, job: Job, rng: np.random.Generator) -> NextVersion:
        with self.store.read() as conn:
            made = next_version.from_nothing(conn, job, self.settings, rng)
            made.loaded.weights.extend_graph(conn)
        assert made.history is not None
        made.learner.train_base(made.history, job.last.end, job.window, made.record)
        return made

    def _commit(self, job: Job, made: NextVersion, verdict: Verdict, metrics: dict[str, float]) -> Version:
        version = commit(self.store, job, made, verdict, metrics, self.settings)
        if verdict.accepted:
            made.loaded.settle(version)
            self.loaded = made.loaded
        log.info("Version %d %s: %s", version.number, version.verdict, version.reason)
        return version

    def _commit_with_old_weights(self, job: Job, made: NextVersion, metrics: dict[str, float]) -> Version:
        """The settings that trained the refused weights are not kept. Those of the signals are."""
        assert job.parent is not None
        counting = job.settings.model_dump(mode="json", include=set(SignalSettings.model_fields))
        made.loaded.revert_weights(recorded_settings(job.parent.settings | counting))
        trained_by = job.parent.weights_from or job.parent.number
        reason = f"it has the new events, and keeps the weights of version {trained_by}"
        return self._commit(job, made, Verdict(True, reason, weights_from=trained_by), metrics)

    def catch_up(self, until: int | None = None) -> Iterator[Version]:
        """Refresh until no task that ends by `until` is due, or the next one has to wait."""
        while True:
            with self.store.read() as conn:
                job = None if must_wait(conn) else next_job(conn, self.settings, self.settings.window, until)
            if job is None:
                return
            yield from self.refresh(job)

    def catch_up_now(self, until: int | None = None) -> Iterator[Version]:
        """The same for an operator: a task that failed is tried again at once, and a held version is an error."""
        with self.store.read() as conn:
            job = next_job(conn, self.settings, self.settings.window, until)
        if job is not None:
            yield from self.refresh(job)
            yield from self.catch_up(until)

    def follow(self) -> None:
        """On any rank but the first: share in each of its refreshes, until it has no more."""
        while job := ranks.next_order():
            try:
                # Rank 0 stores the version. At the next job this rank drops its own changes and reads that delta.
                self.loaded = self._learn(job).candidate.loaded
            except ranks.RankLostError:
                raise
            except FreshrecError, ranks.RankCrashedError:
                pass  # Rank 0 has been told, and reports it.
            except Exception:
                log.exception("The refresh failed on rank %d", ranks.rank())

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
