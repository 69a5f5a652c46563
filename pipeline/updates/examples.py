"""Training examples: a history, and the events that came next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from freshrec.pipeline.data.arrays import Array, rank_in_run, unique
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.models.base import Histories, Model, Targets
from freshrec.pipeline.settings.updates import TrainingSettings
from freshrec.pipeline.updates.negatives import Negatives

TARGETS = 8
_RANK_WEIGHTS = (0.55 ** np.arange(TARGETS)).astype(np.float32)
_PER_USER = 2000
_PERIOD_EVENTS = 16_384


@dataclass(frozen=True)
class TrainingData:
    """What one step of a refresh learns from. Positions ascend."""

    timelines: Timelines
    fresh: Array
    """The positions of the new events, all before `end`."""
    past: Array
    """The positions of the exemplars."""
    end: int
    negatives: Negatives
    held_out: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The positions of new events that must not be targets."""


@dataclass(frozen=True)
class TrainingBatch:
    histories: Histories
    targets: Targets
    positions: Array
    """Of each example's first target."""
    replayed: bool


def usable(timelines: Timelines, positions: Array) -> Array:
    """Those of these events that can be predicted: they count, and the user has an earlier one."""
    first = timelines.events.offsets[timelines.owner[positions]]
    kept: Array = positions[(timelines.influence[positions] > 0) & (timelines.time[first] < timelines.time[positions])]
    return kept


def trainable(timelines: Timelines, positions: Array, limit: int) -> Array:
    """The newest `limit` usable events, and no more than a fair number for one user."""
    positions = usable(timelines, positions)
    positions = positions[rank_in_run(timelines.owner[positions][::-1])[::-1] < _PER_USER]
    return np.sort(positions[np.argsort(timelines.time[positions], kind="stable")[-limit:]])


class Examples:
    """The examples of some training data, in batches that each come from one short period."""

    def __init__(self, model: Model, data: TrainingData, replayed: Array, settings: TrainingSettings) -> None:
        self.model, self.timelines, self.settings, self._negatives = model, data.timelines, settings, data.negatives
        timelines = data.timelines
        self.fresh = trainable(timelines, data.fresh[~np.isin(data.fresh, data.held_out)], settings.max_examples)
        self.replayed = replayed
        self._is_target = np.zeros(len(timelines.time) + TARGETS, bool)
        self._is_target[self.fresh] = True
        # What follows an exemplar is a target too, unless it is new or still to come.
        following = unique(np.minimum(replayed[:, None] + np.arange(TARGETS), len(timelines.time) - 1))
        following = following[(timelines.time[following] < data.end) & ~np.isin(following, data.fresh)]
        self._is_old_target = np.zeros_like(self._is_target)
        self._is_old_target[trainable(timelines, following, len(following))] = True
        covered = timelines.time < data.end
        covered[data.fresh] = False
        self._covered_until = np.zeros(len(timelines.users), np.int64)
        np.maximum.at(self._covered_until, timelines.owner[covered], timelines.time[covered])
        self._periods = [(period, False) for period in self._split(self.fresh)]
        self._periods += [(period, True) for period in self._split(replayed)]
        self._queries = [timelines.at(period) for period, _ in self._periods]

    def items(self) -> Array:
        """Every item that training will read."""
        read = np.zeros(len(self._is_target) + 1, np.int32)
        for queries in self._queries:
            np.add.at(read, queries.stop - np.minimum(queries.length, self.model.settings.history), 1)
            np.add.at(read, queries.stop, -1)
        used = (np.cumsum(read)[:-1] > 0) | self._is_target | self._is_old_target
        return unique(self.timelines.item[used[:-TARGETS]]).astype(np.int64)

    def epoch(self, number: int, rng: np.random.Generator, ranks: int) -> Iterator[list[Callable[[], TrainingBatch]]]:
        """Steps of one batch for each rank. A batch is made when it is called for, so a rank pays only for its own."""
        settings, history, plans = self.settings, self.model.settings.history, []
        for (period, replayed), queries in zip(self._periods, self._queries, strict=True):
            # Each pass starts its examples at other events, so that `stride` passes start one at every event.
            chosen = np.flatnonzero((period + number) % (1 if replayed else settings.stride) == 0)
            # Histories of like length share a batch, which saves most of the padding.
            length = np.minimum(queries.length[chosen], history)
            length = length * rng.uniform(0.6, 1.0, len(chosen)) + history * self.model.wide(queries[chosen])
            chosen = chosen[np.argsort(length)]
            parts = np.array_split(chosen, -(-len(chosen) // settings.batch_size)) if len(chosen) else []
            plans += [(queries[part], period[part], period, replayed) for part in parts]
        # Adjacent batches cost about the same, so that no rank waits long for the others.
        for first in rng.permutation(np.arange(0, len(plans), ranks)):
            yield [
                partial(self.batch, queries, positions, self.negatives(period, rng), replayed)
                for queries, positions, period, replayed in plans[first : first + ranks]
            ]

    def negatives(self, period: Array, rng: np.random.Generator) -> Array:
        targets, items = self.timelines.item[period], self.model.items.vocabulary
        return self._negatives.draw(targets, items, self.settings.negatives, rng)

    def batch(self, queries: Queries, positions: Array, negatives: Array, replayed: bool) -> TrainingBatch:
        model, timelines = self.model, self.timelines
        ahead = positions[:, None] + np.arange(TARGETS)
        real = (self._is_old_target if replayed else self._is_target)[ahead]
        real &= ahead < timelines.events.offsets[queries.user + 1][:, None]
        events = timelines.events.values.take(ahead, mode="clip")
        weights = real * _RANK_WEIGHTS * events["weight"]
        items = (events["item"] * real).astype(np.int64)
        targets = Targets(model.tensor(items), model.tensor(weights), events, model.tensor(negatives))
        # A memory was made from every event that the live version covers, so only a later target may see it.
        remembers = queries.now > self._covered_until[queries.user]
        return TrainingBatch(model.histories(queries, remembers), targets, positions, replayed)

    def _split(self, positions: Array) -> list[Array]:
        ordered = positions[np.argsort(self.timelines.time[positions], kind="stable")]
        return np.array_split(ordered, -(-len(ordered) // _PERIOD_EVENTS)) if len(ordered) else []
