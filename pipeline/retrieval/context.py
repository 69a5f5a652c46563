"""What candidate sources and feature groups may know about a batch of queries."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.models.base import Histories, Interests, Model
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.profiles import Profiles
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.signals.trend import Pool

RECENT = 30
RECENCY = np.arange(RECENT, dtype=np.float32)
"""How many events ago each of the recent events was."""
_PROFILE_WEIGHTS = np.array([0, 0.7, 0.97], np.float32) ** RECENCY[:, None]


@dataclass(frozen=True)
class Encoding:
    """The model, with its input and its output for the batch."""

    model: Model
    histories: Histories
    vectors: Interests

    @property
    def interests(self) -> Interests:
        """The user's interest vectors. A model that has none gives [Q, 0, d]."""
        return self.model.interests_in(self.vectors)

    def affinities(self, items: Array) -> Array:
        """[Q, n]: the scores that candidates are chosen by, of the items [n] or [Q, n]."""
        return self.model.retrieve(self.vectors, self.model.tensor(items)).cpu().numpy()


@dataclass(frozen=True)
class Context:
    queries: Queries
    signals: Signals
    encoding: Encoding | None
    """None where lists are made without a model."""
    history: Array
    """[Q, m] of EVENT: all that each query may see, newest first, padded with zeros."""
    age: Array
    """[Q, m]: the microseconds from each of those events to its query."""
    blocked: Array
    """[Q, n]: what `Eligibility.blocked` makes of the history."""
    _shared: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, queries: Queries, eligibility: Eligibility, model: Model | None) -> Self:
        history, encoding = queries.recent(KEPT_ITEMS), None
        if model is not None:
            histories = model.histories(queries)
            encoding = Encoding(model, histories, model.encode(histories))
        age = np.maximum(queries.now[:, None] - history["time"], 0).astype(np.float32)
        return cls(queries, eligibility.signals, encoding, history, age, eligibility.blocked(history))

    @property
    def recent(self) -> Array:
        """The newest RECENT events of the history."""
        return self.history[:, :RECENT]

    @cached_property
    def profiles(self) -> Profiles:
        """The content of the newest item, and of the recent ones in a short-term and a long-term mean."""
        weights = (self.recent["weight"] > 0)[..., None] * _PROFILE_WEIGHTS[: self.recent.shape[1]]
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
        return Profiles(self.signals.content, self.recent["item"], weights)

    def affinities(self, pool: Pool) -> Array:
        """[Q, pool]: the model's scores, or zeros. A batch has one pool, so they are computed once for all sources."""
        if "affinities" not in self._shared:
            shape, encoding = (len(self.queries), len(pool.items)), self.encoding
            self._shared["affinities"] = encoding.affinities(pool.items) if encoding else np.zeros(shape, np.float32)
        return self._shared["affinities"]

    def closed(self, pool: Pool, eligibility: Eligibility) -> Array:
        """[Q, pool]: whether each query must not get each item. It too is computed once."""
        if "closed" not in self._shared:
            self._shared["closed"] = ~eligibility.table(self.blocked, pool.items)
        return self._shared["closed"]
