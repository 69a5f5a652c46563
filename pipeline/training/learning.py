"""Making a candidate in memory: from the live version and a window, or from nothing and all of history."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.clock import steady_end
from freshrec.pipeline.data.timelines import Timelines, text_codes
from freshrec.pipeline.errors import NoGoalEventError
from freshrec.pipeline.evaluation.carts import Carts, rank_carts
from freshrec.pipeline.evaluation.record import TrackRecord
from freshrec.pipeline.evaluation.scoring import Window, WindowScores, score_window
from freshrec.pipeline.progress import track
from freshrec.pipeline.ranking.blend import Outcomes
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.training.exemplars import renew
from freshrec.pipeline.training.history import History
from freshrec.pipeline.updates import UPDATES, ranks
from freshrec.pipeline.updates.examples import Quota, TrainingData, trainable
from freshrec.pipeline.versions.weights import Weights

_VALIDATION_PERIODS = 4
_VALIDATION_EVENTS = 8000
_MANY_CARTS = 600
_EVENTS_TO_DECIDE = 100_000

log = logging.getLogger(__name__)


class Learner:
    """Advances the weights, the ranker's signals and the users' memories by some new events."""

    def __init__(
        self,
        weights: Weights,
        ranker: Ranker,
        timelines: Timelines,
        exemplars: Array,
        settings: LearningSettings,
        rng: np.random.Generator,
    ) -> None:
        self.timelines, self.exemplars, self.rng = timelines, exemplars, rng
        self.held_out: Array = np.zeros(0, np.int64)
        """The positions of events that no weight may learn from."""
        self.metrics: dict[str, float] = {}
        self._weights, self._ranker, self._settings = weights, ranker, settings
        self._cart_outcomes: list[Outcomes] = []

    def score(self, fresh: Array, start: int, end: int) -> WindowScores:
        """Score the events at these positions, and count them in the signals."""
        with self._timed("scoring"):
            window = Window(self.timelines, fresh, start, end)
            self._score_carts(fresh[self.timelines.time[fresh] >= start], start)
            return score_window(self._ranker, window, self._settings.queries, self.held_out)

    def update(self, scores: WindowScores) -> None:
        """Learn the window that was just scored."""
        self._train_on(scores.window)
        self._fit_blend(scores.outcomes)

    def train_base(self, history: History, end: int, length: int, record: TrackRecord) -> None:
        """Train on most of history. Then score and learn its last periods in turn, and fit the blend to those.

        Those periods are within the history's last slice, which is the learner's timelines before and after.
        """
        _check_goal(self._settings.goal, history.liked_types)
        cuts = [*_validation_starts(self._scored_times(), end, length, history.newest_since), end]
        self._observe_slices(history)
        with self._timed("scoring"):
            quotas = self._count_slices(history, cuts[0])
        with self._timed("training"):
            self._train_slices(history, cuts[0], quotas)
            self._weights.index.partition(self._settings, self.rng)
        outcomes: list[Outcomes] = []
        times = self.timelines.time
        for start, stop in track(list(pairwise(cuts)), "Fitting the blend"):
            scores = self.score(np.flatnonzero((start <= times) & (times < stop)), start, stop)
            record.add(scores)
            self._train_on(scores.window)
            outcomes += scores.outcomes
        self._fit_blend(outcomes)

    def _scored_times(self) -> Array:
        """Of the goal's events, ascending. A slice that has none gives those of all its events."""
        scored = self.timelines.of_types(np.flatnonzero(self.timelines.liked), self._ranker.signals.goal)
        return np.sort(self.timelines.time[scored] if len(scored) else self.timelines.time)

    def _observe_slices(self, history: History) -> None:
        """The signals' decisions follow recent evidence. The last slice has enough, unless it is muted or a flood."""
        first, counted = len(history), 0
        while first and counted < _EVENTS_TO_DECIDE:
            first -= 1
            counted += int((history[first].influence > 0).sum())
        for number in range(first, len(history)):
            self._ranker.signals.observe(history[number], np.arange(len(history[number].time)))

    def _turn_to(self, timelines: Timelines, until: int) -> Array:
        """Go on with another slice, and return the positions of its events before `until`."""
        self.timelines, self.exemplars = timelines, self.exemplars[:0]
        return np.flatnonzero(timelines.time < until)

    def _count_slices(self, history: History, until: int) -> list[Quota]:
        """Fold the events before `until` into the signals, and find each slice's share of the newest examples."""
        limit, times, owners = self._settings.max_examples, np.zeros(0, np.int64), np.zeros(0, np.int64)
        for number in range(len(history)):
            fresh = self._turn_to(history[number], until)
            self._ranker.signals.fold(self.timelines, fresh, until)
            own = self.timelines.time[trainable(self.timelines, fresh, limit)]
            times, owners = np.append(times, own), np.append(owners, np.full(len(own), number))
            newest = np.argsort(times, kind="stable")[-limit:]
            times, owners = times[newest], owners[newest]
        return [Quota(own, len(owners)) for own in np.bincount(owners, minlength=len(history)).tolist()]

    def _train_slices(self, history: History, until: int, quotas: list[Quota]) -> None:
        """Train on each slice in turn. Then make the earlier slices' memories with the trained weights."""
        scorer, settings, earlier = self._ranker.scorer, self._settings, range(len(history) - 1)
        if scorer.model is None:
            return
        for number in earlier:
            if quotas[number].own:
                self._train(self._turn_to(history[number], until), until, settings.base_epochs, quotas[number])
                if scorer.model.keeps_memory:  # Such a state may have been trained, and cannot be made again.
                    history[number] = self.timelines
        self._train(self._turn_to(history[-1], until), until, settings.base_epochs, quotas[-1])
        method, none = UPDATES[settings.update](scorer.model, settings, self.rng), self.exemplars[:0]
        for number in earlier:
            data = TrainingData(history[number], np.arange(len(history[number].time)), none, until, scorer.negatives)
            history[number] = method.remember_only(data)

    def _score_carts(self, fresh: Array, start: int) -> None:
        """The blend for carts learns from many baskets at first, and then from a few."""
        young = self._weights.cart_blend.queries < _MANY_CARTS
        limit = max(1, self._settings.queries // (3 if young else 20))
        carts = Carts.of(self.timelines, self.timelines.of_types(fresh, self._ranker.signals.valued), 2, limit)
        outcomes: list[Outcomes] = []
        if len(own := ranks.own_share(np.arange(len(carts.users)))):
            given, targets = carts.given.take(own), carts.targets.take(own)
            outcomes = rank_carts(self._ranker, given, self.timelines, start, targets)[1]
        self._cart_outcomes += ranks.gather_lists(outcomes)

    def _train_on(self, window: Window) -> None:
        with self._timed("training"):
            self._train(window.fresh, window.end, self._settings.epochs)
            self._weights.index.update(self._weights.model.items.vectors.changed())

    def _train(self, fresh: Array, end: int, epochs: int, quota: Quota | None = None) -> None:
        scorer, settings = self._ranker.scorer, self._settings
        if scorer.model is not None:
            method = UPDATES[settings.update](scorer.model, settings, self.rng)
            data = TrainingData(self.timelines, fresh, self.exemplars, end, scorer.negatives, self.held_out, quota)
            self.timelines = method.learn(data, epochs)
            self._weights.save_dense()
            self.metrics |= method.metrics
            size = settings.exemplars if method.keeps_exemplars else 0
            self.exemplars = renew(self.exemplars, self.timelines, fresh, size, self.rng)

    def _fit_blend(self, outcomes: list[Outcomes]) -> None:
        with self._timed("training"):
            self._weights.blend.fit(outcomes, self.rng)
            self._weights.cart_blend.fit(self._cart_outcomes, self.rng)

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.metrics[f"{name}_seconds"] = self.metrics.get(f"{name}_seconds", 0) + time.perf_counter() - began


def _check_goal(goal: Sequence[str], liked_types: Array) -> None:
    missing = [name for name, code in zip(goal, text_codes(goal), strict=True) if code not in liked_types]
    if goal and len(missing) == len(goal):
        raise NoGoalEventError(
            f"No event has a type of the goal, {', '.join(goal)}. "
            "Check its spelling and that the log's type column is read, or set goal=default."
        )
    for name in missing:
        log.warning("No event of interest has the goal's type %r. Check its spelling.", name)


def _validation_starts(times: Array, end: int, length: int, since: int) -> list[int]:
    """The starts of a few last periods, each of whole windows, that leave most of the events before them.

    If those would begin before `since`, shorter periods begin there.
    """
    steady = steady_end(times)
    end = min(end, (steady // length + 1) * length)
    enough = int(times[-1 - min(_VALIDATION_EVENTS, len(times) // 5)])
    period = length * max(1, -(-(end - enough) // (_VALIDATION_PERIODS * length)))
    starts = [end - n * period for n in range(_VALIDATION_PERIODS, 0, -1)]
    earliest = int(times[len(times) * 3 // 5])
    starts = [start for start in starts if earliest <= start <= times[-1]] or [int(times[len(times) * 4 // 5])]
    if starts[0] >= since:
        return starts
    return sorted({since + max(0, steady - since) * n // _VALIDATION_PERIODS for n in range(_VALIDATION_PERIODS)})
