"""The one refresh: score the live version on the tasks that it does not cover, learn them, gate, commit."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import Connection

from pipeline import checkpoints, ranks, retention
from pipeline.arrays import Array, unique
from pipeline.errors import BusyError, ConflictError, NotEnoughDataError
from pipeline.evaluation.gate import NO_SKILL, Skill, Verdict, judge, measure_skill, window_skill
from pipeline.evaluation.scoring import Scores
from pipeline.exemplars import Exemplars, locate
from pipeline.jobs import Job, next_job, record_error, record_refusal
from pipeline.learning import Candidate
from pipeline.settings import Settings
from pipeline.settings.units import wall_clock
from pipeline.state import State, recorded
from pipeline.store import memories, versions
from pipeline.store.database import Store, StoreUnavailableError
from pipeline.store.tasks import tasks_after
from pipeline.store.versions import Version
from pipeline.timelines import LEAST_EVENTS
from pipeline.users import memory_rows, task_events, with_events, without_exclusions

_USERS_AT_ONCE = 50_000
_NONE = np.zeros(0, np.int64)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Work:
    candidate: Candidate
    fresh: Array
    holdout: pl.DataFrame
    """The live version's held-out events."""

    def skill(self) -> Skill:
        return measure_skill(
            self.candidate.state, self.candidate.timelines, locate(self.holdout, self.candidate.timelines)
        )


class Refresher:
    """Keeps the live version in memory between refreshes, so that each costs only its window."""

    def __init__(self, store: Store, settings: Settings, watch: Callable[[State, Scores], None] | None = None) -> None:
        self.store, self.settings, self._watch = store, settings, watch
        self._warm: State | None = None

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Spare two processes the same work. It is the fence, not this lock, that keeps the store right."""
        with self.store.try_lock("refresh") as held:
            if not held:
                raise BusyError("Another process is refreshing this store. Wait until it has finished, or stop it.")
            yield

    def catch_up(self, *, until: int | None = None, patient: bool = False) -> Iterator[Version]:
        """Refresh until nothing is due, with the retries of whatever the gate refuses."""
        while version := self.refresh(until=until, patient=patient):
            yield version
            patient = True

    def refresh(self, *, until: int | None = None, retrain: bool = False, patient: bool = False) -> Version | None:
        """Make one version from the tasks that are due and end by `until`; None if nothing is due.

        A patient caller leaves a task that failed alone until its time to be retried has come.
        """
        with self.store.read() as conn:
            job = next_job(conn, self.settings, until=until, retrain=retrain, patient=patient)
        if job is None:
            return None
        ranks.share(job.as_order())
        try:
            return self._commit(job, *self._learn(job))
        except ConflictError, StoreUnavailableError, NotEnoughDataError:
            raise
        except Exception as error:
            with self.store.write() as conn:
                record_error(conn, job, error)
            raise

    def follow(self) -> None:
        """On any rank but the first: share in each of its refreshes, until it has no more."""
        while order := ranks.next_order():
            with suppress(NotEnoughDataError):
                # Rank 0 stores the version, so this state takes it in as a delta at the next job.
                self._warm = self._learn(Job.from_order(order, self.settings))[0].candidate.state

    def _learn(self, job: Job) -> tuple[_Work, Verdict, dict[str, float]]:
        began, metrics, before, on_window = time.perf_counter(), {}, NO_SKILL, _NONE
        rng = np.random.default_rng([job.settings.seed, job.last.id, job.last.attempts])
        if job.scores_live:
            work = self._open_live(job, rng)
            before, on_window = (work.skill(), window_skill(work.candidate.state, work.candidate.timelines, work.fresh))
            if job.tasks:
                scores = work.candidate.score(work.fresh, job.start, job.last.end)
                metrics = scores.metrics()
                if self._watch:
                    self._watch(work.candidate.state, scores)
        if job.from_nothing:
            work = self._open_history(job, rng)
        with self.store.read() as conn:
            work.candidate.state.extend_graph(conn)
        if job.from_nothing:
            work.candidate.train_base(work.fresh, job.last.end, job.settings.window)
        else:
            work.candidate.update(scores)
        verdict = judge(work.candidate.state, before, work.skill() if job.scores_live else NO_SKILL, on_window)
        metrics |= work.candidate.metrics | verdict.metrics | {"seconds": time.perf_counter() - began}
        ranks.agree()
        return work, verdict, metrics

    def _open_live(self, job: Job, rng: np.random.Generator) -> _Work:
        assert job.parent is not None
        warm, self._warm = self._warm, None  # Until the commit it is no stored version.
        with self.store.read() as conn:
            state = State.load(conn, job.parent, job.settings, warm)
            state.adopt(job.settings)
            pointers = memories.read_exemplars(conn, job.parent.number)
            events = without_exclusions(conn, task_events(conn, job.tasks))
            timelines, fresh = with_events(conn, state, events, pointers["user_id"].to_list())
        candidate = Candidate(state, timelines, Exemplars.locate(pointers, timelines), rng)
        return _Work(candidate, fresh, pointers.filter("held_out"))

    def _open_history(self, job: Job, rng: np.random.Generator) -> _Work:
        self._warm, state = None, State(job.settings)
        with self.store.read() as conn:
            tasks = [task for task in tasks_after(conn, 0) if task.id <= job.last.id]
            timelines, fresh = with_events(conn, state, without_exclusions(conn, task_events(conn, tasks)))
            pointers = memories.read_exemplars(conn, job.parent.number if job.parent else 0)
        if (liked := int((timelines.weight > 0).sum())) < LEAST_EVENTS:
            raise NotEnoughDataError(
                f"There is not enough data to train on: {liked} of the {LEAST_EVENTS} events needed at the least. "
                "Ingest more events."
            )
        return _Work(Candidate(state, timelines, Exemplars(_NONE, _NONE), rng), fresh, pointers.filter("held_out"))

    def _commit(self, job: Job, work: _Work, verdict: Verdict, metrics: dict[str, float]) -> Version:
        """The version, its memories and the end of its tasks, in one transaction behind the fence."""
        candidate, number = work.candidate, job.live.newest + 1
        state, timelines = candidate.state, candidate.timelines
        ancestor = None if job.from_nothing else job.parent
        freed = retention.free_dead_items(state, number)
        if ancestor and checkpoints.snapshot_due(ancestor.checkpoint):
            state.index.partition(candidate.rng)  # Replicas load a snapshot afresh anyway.
        checkpoint, chunks = checkpoints.pack(state.tables, number, ancestor.checkpoint if ancestor else None)
        active = unique(timelines.owner[work.fresh])
        metrics |= {"users": len(active), "excludes_seen": float(state.signals.excludes_seen)}
        with self.store.write() as conn:
            now_live = number if verdict.accepted else job.live.version
            versions.raise_fence(
                conn, job.live.fence, version=now_live, newest=number, held=job.live.held and not verdict.accepted
            )
            version = Version(
                number=number,
                created_at=wall_clock(),
                parent=job.live.version,
                root=ancestor.root if ancestor else number,
                skipped=_skipped(conn, ancestor, number),
                first_task=job.tasks[0].id if ancestor else 1,
                last_task=job.last.id,
                frontier=job.last.frontier,
                clock=state.signals.trend.clock,
                events=len(work.fresh),
                settings=recorded(job.settings),
                metrics=metrics,
                verdict="accepted" if verdict.accepted else "refused",
                reason=verdict.reason,
                checkpoint=checkpoint,
                idle_before=retention.idle_before(state),
            )
            versions.add_version(conn, version, chunks)
            for start in range(0, len(active), _USERS_AT_ONCE):
                users = active[start : start + _USERS_AT_ONCE]
                memories.add_memories(conn, memory_rows(timelines.take(users).without(freed), number, version.root))
            memories.add_exemplars(conn, candidate.exemplars.rows(timelines, number))
            if not verdict.accepted:
                record_refusal(conn, job, verdict.reason)
            retention.prune(conn, job.settings)
        if verdict.accepted:
            state.settle(version)
            self._warm = state
        log.info("Version %d %s: %s", number, version.verdict, version.reason)
        return version


def _skipped(conn: Connection, ancestor: Version | None, number: int) -> list[int]:
    if ancestor is None:
        return []
    skipped = {*ancestor.skipped, *range(ancestor.number + 1, number)}
    return sorted(skipped - (memories.unused_numbers(conn, skipped) - {v.number for v in versions.list_versions(conn)}))
