"""Ranked lists of item rows, for a batch of queries."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Flags2, Floats2, Longs2, best_places, floats, kernel, longs


@dataclass(frozen=True)
class Lists:
    items: Array  # [Q, k], best first; 0 past the end of a short list
    scores: Array  # [Q, k]
    reasons: Array  # [Q, k] of text, or of None where no reason was asked for
    personal: Array  # [Q]

    @classmethod
    def empty(cls, personal: Array, k: int, reason: str | None = None) -> Self:
        shape = len(personal), k
        return cls(np.zeros(shape, np.int64), np.zeros(shape, np.float32), np.full(shape, reason, object), personal)

    def keep_best(self, queries: Array, items: Array, scores: Array, eligible: Array) -> Array:
        """Make these queries' lists from their best eligible items [Q, n], and return the places of those.

        Every item of every list passes through here. Of equal scores, the lower item row comes first.
        """
        count = min(self.items.shape[1], items.shape[1])
        order, best, their_scores = _in_order(longs(items), floats(scores), np.ascontiguousarray(eligible), count)
        self.items[queries, :count], self.scores[queries, :count] = best, their_scores
        return order

    def take(self, places: Array) -> Lists:
        """The lists with only the items at these places [Q, n], in that order."""
        chosen = np.arange(len(places))[:, None], places
        return Lists(self.items[chosen], self.scores[chosen], self.reasons[chosen], self.personal)


@kernel
def _in_order(items: Longs2, scores: Floats2, eligible: Flags2, count: int) -> tuple[Array, Array, Array]:
    """[Q, count]: the places of the best, their items or 0 if not eligible, and their scores."""
    order, best = np.empty((len(items), count), np.int64), np.empty((len(items), count), np.int64)
    kept, keys = np.empty((len(items), count), np.float32), np.empty(items.shape[1], np.float32)
    for q in range(len(items) * (count > 0)):
        for n in range(len(keys)):
            keys[n] = scores[q, n] if eligible[q, n] and not np.isnan(scores[q, n]) else -np.inf
        bar, taken = np.float32(np.inf), 0
        for place in best_places(keys, count):
            bar = min(bar, keys[place])
        for n in range(len(keys)):  # An insertion sort of those that reach the bar.
            if keys[n] < bar:
                continue
            rank = taken
            while rank and (keys[n], items[q, order[q, rank - 1]]) > (keys[order[q, rank - 1]], items[q, n]):
                if rank < count:
                    order[q, rank] = order[q, rank - 1]
                rank -= 1
            if rank < count:
                order[q, rank] = n
            taken = min(taken + 1, count)
        for n in range(count):
            best[q, n], kept[q, n] = items[q, order[q, n]] * eligible[q, order[q, n]], scores[q, order[q, n]]
    return order, best, kept
