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

_RUN_COST = 2 / 3
"""What each event of a run counts for in the size of a batch, where an example counts for one."""
_PER_USER = 2000
_PERIOD_EVENTS = 16_384


@dataclass(frozen=True)
class Quota:
    """Of a training that goes through its users slice by slice: the examples of one slice, and of all."""

    own: int
    total: int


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
    quota: Quota | None = None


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
    return np.sort(positions[np.argsort(timelines.time[positions], kind="stable")[max(0, len(positions) - limit) :]])


class Examples:
    """The examples of some training data, in batches that each come from one short period."""

    def __init__(self, model: Model, data: TrainingData, replayed: Array, settings: TrainingSettings) -> None:
        self.model, self.timelines, self.settings, self._negatives = model, data.timelines, settings, data.negatives
        timelines, reach = data.timelines, len(model.target_weights)
        limit = data.quota.own if data.quota else settings.max_examples
        self.fresh = trainable(timelines, data.fresh[~np.isin(data.fresh, data.held_out)], limit)
        self.replayed = replayed
        self._is_target = np.zeros(len(timelines.time) + reach, bool)
        self._is_target[self.fresh] = True
        # What follows an exemplar is a target too, unless it is new or still to come.
        following = unique(np.minimum(replayed[:, None] + np.arange(reach), len(timelines.time) - 1))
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
        return unique(self.timelines.item[used[: len(self.timelines.time)]]).astype(np.int64)

    def epoch(self, number: int, rng: np.random.Generator, ranks: int) -> Iterator[list[Callable[[], TrainingBatch]]]:
        """Steps of one batch for each rank. A batch is made when it is called for, so a rank pays only for its own."""
        history, plans = self.model.settings.history, []
        for (period, replayed), queries in zip(self._periods, self._queries, strict=True):
            chosen, reach = self._starts(period, number, replayed, rng)
            length = np.minimum(queries.length[chosen], history)
            length = length * rng.uniform(0.6, 1.0, len(chosen)) + history * self.model.wide(queries[chosen])
            parts = self._batches(length, reach) if len(chosen) else []
            plans += [(queries[chosen[part]], period[chosen[part]], reach[part], period, replayed) for part in parts]
        # Adjacent batches cost about the same, so that no rank waits long for the others.
        for first in rng.permutation(np.arange(0, len(plans), ranks)):
            yield [
                partial(self.batch, queries, positions, self.negatives(period, rng), replayed, reach)
                for queries, positions, reach, period, replayed in plans[first : first + ranks]
            ]

    def negatives(self, period: Array, rng: np.random.Generator) -> Array:
        targets, items = self.timelines.item[period], self.model.items
        return self._negatives.draw(targets, items, self.settings.negatives, rng)

    def batch(
        self, queries: Queries, positions: Array, negatives: Array, replayed: bool, reach: Array | None = None
    ) -> TrainingBatch:
        """`reach` is how many events, from each position on, may be the example's targets."""
        model, timelines = self.model, self.timelines
        steps = np.arange(len(model.target_weights) if reach is None else reach.max())
        ahead = positions[:, None] + steps
        real = (self._is_old_target if replayed else self._is_target)[ahead]
        real &= reach is None or steps < reach[:, None]
        real &= ahead < timelines.events.offsets[queries.user + 1][:, None]
        events = timelines.events.values.take(ahead, mode="clip")
        weights = real * model.target_weights[steps] * events["weight"]
        items = (events["item"] * real).astype(np.int64)
        targets = Targets(model.tensor(items), model.tensor(weights), events, model.tensor(negatives))
        # A memory was made from every event that the live version covers, so only a later target may see it.
        remembers = queries.now > self._covered_until[queries.user]
        return TrainingBatch(model.histories(queries, remembers), targets, positions, replayed)

    def _starts(self, period: Array, number: int, replayed: bool, rng: np.random.Generator) -> tuple[Array, Array]:
        """The places in the period at which this pass starts an example, and how many events each one reaches."""
        most = len(self.model.target_weights)
        if replayed or not self.model.reads_targets:
            # Each pass starts its examples at other events, so that `stride` passes start one at every event.
            chosen = np.flatnonzero((period + number) % (1 if replayed else self.settings.stride) == 0)
            return chosen, np.full(len(chosen), min(most, self.settings.stride) if self.model.reads_targets else most)
        # Each user's events are cut into runs, so that every event is a target once.
        order = np.argsort(period)
        positions = period[order]
        owner = self.timelines.owner[positions]
        first = positions[np.arange(len(positions)) - rank_in_run(owner)]
        starts = np.flatnonzero(rank_in_run(owner.astype(np.int64) << 32 | (positions - first) // most) == 0)
        return order[starts], positions[np.append(starts[1:], len(positions)) - 1] - positions[starts] + 1

    def _batches(self, length: Array, reach: Array) -> list[Array]:
        """Examples of like length share a batch, which saves most of the padding."""
        if not self.model.reads_targets:
            return np.array_split(np.argsort(length), -(-len(length) // self.settings.batch_size))
        order = np.lexsort((length, np.ceil(np.log2(reach) * 1.5)))
        cost = np.cumsum(1 + reach[order]) * _RUN_COST
        edges = np.linspace(0, cost[-1], int(-(-cost[-1] // self.settings.batch_size)), endpoint=False)
        return np.split(order, unique(np.searchsorted(cost, edges))[1:])

    def _split(self, positions: Array) -> list[Array]:
        ordered = positions[np.argsort(self.timelines.time[positions], kind="stable")]
        return np.array_split(ordered, -(-len(ordered) // _PERIOD_EVENTS)) if len(ordered) else []
