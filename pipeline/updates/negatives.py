"""Where a training step's negative items come from. That decides whether the model learns popularity."""

from typing import Protocol

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.models.embedding import Embedding


class Negatives(Protocol):
    def draw(self, targets: Array, items: Embedding, count: int, rng: np.random.Generator) -> Array:
        """`count` item rows, for a batch from the period that has these targets."""

    def log_popularity(self, counts: Array) -> Array:
        """What a model's log odds leave out, for items with these counts of events."""


class SamePeriod:
    """Draws from the period's own targets. What is popular at the time cancels out, and affinity is left."""

    def draw(self, targets: Array, items: Embedding, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(targets, count).astype(np.int64)

    def log_popularity(self, counts: Array) -> Array:
        missing: Array = np.log1p(counts)
        return missing


class Uniform:
    """Draws any item, so that the model learns popularity too."""

    def draw(self, targets: Array, items: Embedding, count: int, rng: np.random.Generator) -> Array:
        # A freed row must stay untrained, for the next item that takes it. So must an item that has no event.
        return rng.choice(items.trained_rows(), count)

    def log_popularity(self, counts: Array) -> Array:
        return np.zeros(counts.shape)
