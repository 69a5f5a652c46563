"""What candidate sources and feature groups may know about a batch of queries."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import fading
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.models.base import Histories, Interests, Model
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.profiles import Profiles
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.signals.trend import Pool

RECENT = 30
_PROFILE_DECAYS = np.array([0, 0.7, 0.97], np.float32)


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
    blocked: Array
    """[Q, n]: what `Eligibility.blocked` makes of the history."""
    _shared: dict[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, queries: Queries, eligibility: Eligibility, model: Model | None) -> Self:
        history, encoding = queries.recent(KEPT_ITEMS), None
        if model is not None:
            histories = model.histories(queries)
            encoding = Encoding(model, histories, model.encode(histories))
        return cls(queries, eligibility.signals, encoding, history, eligibility.blocked(history))

    @cached_property
    def recent(self) -> Array:
        """The newest RECENT events of the history."""
        return self.history if self.history.shape[1] <= RECENT else self.queries.recent(RECENT)

    @cached_property
    def liked(self) -> Array:
        """Whether each of the recent events shows interest."""
        liked: Array = self.recent["weight"] > 0
        return liked

    @cached_property
    def profiles(self) -> Profiles:
        """The content of the newest item, and of the recent ones in a short-term and a long-term mean."""
        return Profiles(self.signals.content, self.recent["item"], fading(self.liked, _PROFILE_DECAYS))

    def affinities(self, pool: Pool) -> Array:
        """[Q, pool]: the model's scores, or zeros. A batch has one pool, so they are computed once for all sources."""
        if "affinities" not in self._shared:
            shape, encoding = (len(self.queries), len(pool.items)), self.encoding
            self._shared["affinities"] = encoding.affinities(pool.items) if encoding else np.zeros(shape, np.float32)
        return self._shared["affinities"]

    def open(self, pool: Pool, eligibility: Eligibility) -> Array:
        """Whether each item of the pool is eligible for anyone. It too is computed once."""
        if "open" not in self._shared:
            self._shared["open"] = eligibility.for_anyone(pool.items)
        return self._shared["open"]
