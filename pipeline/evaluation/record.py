"""The figures of each scored window, and the running ones that a line of versions carries from window to window."""

from collections.abc import Mapping

import numpy as np

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.evaluation.metrics import K, by_person
from freshrec.pipeline.evaluation.scoring import HORIZONS, WindowScores

_KEPT = 0.85
_LEAST_PEOPLE = 30
_NOISE = 1 / 3
_SURE = 3.0  # Standard errors.


class TrackRecord:
    """Each running figure is a decayed sum over people, followed by the decayed count of those people."""

    def __init__(self, running: Mapping[str, list[float]]) -> None:
        self.running = dict(running)

    def add(self, scores: WindowScores) -> dict[str, float]:
        """Take in a window, and return its metrics. Trending gets the half-life that has done best lately."""
        metrics: dict[str, float] = {}
        for horizon in HORIZONS:
            users = scores.query_sets[horizon].queries.user
            metrics |= {f"{horizon}_queries": len(users), f"{horizon}_users": len(unique(users))}
            if len(users):
                trending = np.array([by_person(column, users).mean() for column in scores.trending[horizon].T])
                best = self._accumulate(f"{horizon}_trending", trending, len(unique(users))).argmax()
                metrics[f"{horizon}_recall"] = float(by_person(scores.recall(horizon), users).mean())
                metrics[f"{horizon}_trending"] = float(trending[best])
        recalls, concentration = _pattern(scores, scores.window.start, scores.window.end)
        if len(recalls):
            self._accumulate("pattern", np.array([recalls.mean(), concentration]), len(recalls))
        return metrics

    def is_noise(self, scores: WindowScores, start: int, end: int) -> bool:
        """Whether a part of a window, which has not been added yet, shows next to none of the usual pattern.

        Both must hold: the lists do little better than chance, and items are picked about equally often. When tastes
        change, the first may hold for a while, but people still agree on what they like.
        """
        *sums, people = self.running.get("pattern", [0.0, 0.0, 0.0])
        recalls, concentration = _pattern(scores, start, end)
        if min(people, len(recalls)) < _LEAST_PEOPLE:
            return False
        (usual_recall, usual_concentration), chance = np.array(sums) / people, min(1, K / scores.known.sum())
        bar = chance + _NOISE * (usual_recall - chance)
        error = max(recalls.std(), np.sqrt(chance * (1 - chance) * len(recalls) / _queries(scores, start, end).sum()))
        unpredictable = recalls.mean() + _SURE * error / np.sqrt(len(recalls)) < bar
        return bool(unpredictable and usual_recall > chance and concentration < _NOISE * usual_concentration)

    def _accumulate(self, name: str, means: Array, people: int) -> Array:
        sums: Array = _KEPT * np.array(self.running.get(name, 0.0)) + people * np.append(means, 1)
        self.running[name] = sums.tolist()
        return sums[:-1]


def _queries(scores: WindowScores, start: int, end: int) -> Array:
    """Which next-event queries are in this span, and have a target that was known before the window."""
    asked = scores.query_sets["next_event"]
    known = np.bincount(asked.targets.owners, scores.known[asked.targets.values], len(asked.moments)) > 0
    within: Array = known & (start <= asked.moments) & (asked.moments < end)
    return within


def _pattern(scores: WindowScores, start: int, end: int) -> tuple[Array, float]:
    """Each person's recall in this span, and how much likelier than chance two picks are of the same known item."""
    within, timelines, fresh = _queries(scores, start, end), scores.window.timelines, scores.window.fresh
    recalls = by_person(scores.recall("next_event")[within], scores.query_sets["next_event"].queries.user[within])
    times, items = timelines.time[fresh], timelines.item[fresh]
    counted = (start <= times) & (times < end) & (timelines.influence[fresh] > 0) & scores.known[items]
    counts = np.unique(items[counted], return_counts=True)[1].astype(float)
    pairs = counts.sum() * (counts.sum() - 1)
    return recalls, float(counts @ (counts - 1) / pairs * scores.known.sum() - 1) if pairs else 0.0
