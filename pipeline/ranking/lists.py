"""Ranked lists of item rows, for a batch of queries."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from freshrec.pipeline.data.arrays import Array, descending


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
        order = np.argsort(descending(np.where(eligible, scores, -np.inf)) << 32 | items)[:, : self.items.shape[1]]
        chosen = np.arange(len(order))[:, None], order
        self.items[queries, : order.shape[1]] = (items * eligible)[chosen]
        self.scores[queries, : order.shape[1]] = scores[chosen]
        return order

    def take(self, places: Array) -> Lists:
        """The lists with only the items at these places [Q, n], in that order."""
        chosen = np.arange(len(places))[:, None], places
        return Lists(self.items[chosen], self.scores[chosen], self.reasons[chosen], self.personal)
