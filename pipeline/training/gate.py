"""The gate: new weights go live only if they are finite, and their lists are not clearly worse than the live ones'.

It also keeps out a window that is plainly noise, such as a flood of crawlers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from freshrec.pipeline.data.arrays import Array, rank_in_run
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.evaluation.metrics import K, by_person
from freshrec.pipeline.evaluation.record import TrackRecord
from freshrec.pipeline.evaluation.scoring import WindowScores
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.store.tasks import Task
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.updates.examples import usable
from freshrec.pipeline.versions.weights import Weights

_MOST_EVENTS, _LEAST_EVENTS = 300, 30
_MOST_SHARE = 0.1
_EVENTS_A_USER = 10
_SURE = 3.0  # Standard errors.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    metrics: dict[str, float] = field(default_factory=dict)
    noise: Sequence[Task] = ()
    """The tasks that were found to be noise."""
    weights_from: int | None = None
    """For a version that keeps older weights, the version that trained them."""


@dataclass(frozen=True)
class Holdout:
    """Some of a window's events, which neither the model nor the blend is trained on."""

    timelines: Timelines
    positions: Array

    @classmethod
    def draw(cls, timelines: Timelines, fresh: Array, rng: np.random.Generator) -> Holdout:
        """A window that is too small to judge by holds nothing out."""
        shuffled = rng.permutation(usable(timelines, fresh))
        by_user = np.argsort(timelines.owner[shuffled], kind="stable")
        fair = np.sort(by_user[rank_in_run(timelines.owner[shuffled][by_user]) < _EVENTS_A_USER])
        chosen = shuffled[fair][: min(_MOST_EVENTS, int(_MOST_SHARE * len(shuffled)))]
        return cls(timelines, np.sort(chosen if len(chosen) >= _LEAST_EVENTS else chosen[:0]))

    def hits(self, ranker: Ranker) -> Array:
        """For each held-out event, 1 if the list just before it had its item.

        The signals are read as the version stored them, because by now they may have counted these events.
        """
        if not len(self.positions):
            return np.zeros(0)

        def rank(positions: Array) -> Array:
            return ranker.rank(self.timelines.at(positions), ranker.default_search(), K).items

        with ranker.signals.tables.as_settled():
            parts = np.array_split(self.positions, min(ranks.count(), len(self.positions)))
            lists = np.concatenate(ranks.shared_out(rank, parts))
        found: Array = (lists == self.timelines.item[self.positions, None]).any(1).astype(float)
        return found

    def standard_error(self, values: Array) -> float:
        """Of the mean by people. A popular item enters or leaves many lists at once, so its events are one draw."""
        owner, item = self.timelines.owner[self.positions], self.timelines.item[self.positions]
        people = by_person(values, owner)
        deviations = (values - people.mean()) / np.bincount(owner)[owner]
        by_item = np.bincount(np.unique(item, return_inverse=True)[1], deviations)
        return float(max(people.std() / np.sqrt(len(people)), np.linalg.norm(by_item) / len(people)))


def noisy_tasks(tasks: Sequence[Task], scores: WindowScores, record: TrackRecord) -> list[Task]:
    """Those that are noise by themselves, or else all of them if they are together."""
    if noise := [task for task in tasks if record.is_noise(scores, task.start, task.end)]:
        return noise
    return list(tasks) if len(tasks) > 1 and record.is_noise(scores, tasks[0].start, tasks[-1].end) else []


def check_finite(weights: Weights) -> Verdict:
    if weights.tables.finite():
        return Verdict(True, "finite")
    return Verdict(False, "training diverged: the weights are not finite")


def judge(weights: Weights, ranker: Ranker, holdout: Holdout, before: Array) -> Verdict:
    """`before` is the holdout's hits with the live weights. The ranker now has the new ones."""
    if not (verdict := check_finite(weights)).accepted:
        return verdict
    if not len(before):
        return Verdict(True, "finite; no held-out events to compare on")
    after, owner = holdout.hits(ranker), holdout.timelines.owner[holdout.positions]
    live, new = (float(by_person(hits, owner).mean()) for hits in (before, after))
    figures = f"Recall@20 {new:.3f} against the live version's {live:.3f}, on {len(holdout.positions)} held-out events"
    worse = live - new > max(_TOLERANCE * live, _SURE * holdout.standard_error(before - after))
    return Verdict(
        not worse, f"clearly worse: {figures}" if worse else figures, {"gate_live": live, "gate_candidate": new}
    )
