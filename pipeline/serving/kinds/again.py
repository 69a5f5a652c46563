"""What a user has had and is due to have again. Where some events are valued, only those count as having had it."""

from dataclasses import replace

import numpy as np

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.eligibility import had
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import BesideItems
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.signals.counts import Signals

_HALF_LIFE = 60 * DAY
"""Of the count of how often an item was had. Its log is added to the blend's score."""
_RECENCY = 200
"""The events after which a purchase counts half as much in choosing the candidates."""


class Again(BesideItems):
    lists_untouched = False

    def prepare(self, request: Request) -> Request:
        return super().prepare(request).model_copy(update={"exclude_seen": False})

    def admits(self, query: Queries, signals: Signals, rows: Array) -> Array:
        history = query.recent(KEPT_ITEMS)
        return np.isin(rows, history["item"][had(history, signals.valued)])

    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        found = ranker.rank(queries, replace(search, shortlist=_most_had), search.size // 2)
        history = queries.recent(KEPT_ITEMS)
        weights = had(history, ranker.signals.valued) * np.exp2((history["time"] - history["time"][:, :1]) / _HALF_LIFE)
        counts = np.array(
            [
                weight @ (own[:, None] == items)
                for weight, own, items in zip(weights, history["item"], found.items, strict=True)
            ]
        )
        lists = Lists.empty(found.items[:, 0] > 0, length)
        lists.keep_best(np.arange(len(queries)), found.items, found.scores + np.log(counts + 0.01), found.items > 0)
        if request.explain:
            lists.reasons[:] = "had before"
        return lists


def _most_had(history: Array, search: Search) -> Array:
    eligibility = search.eligibility
    kept = had(history, eligibility.signals.valued) & eligibility.each(eligibility.blocked(history), history["item"])
    query, place = np.nonzero(kept)
    _, first, pair = np.unique(query << 32 | history["item"][kept], return_index=True, return_inverse=True)
    weights = np.zeros(history.shape)
    weights[query[first], place[first]] = np.bincount(pair, 1 / (1 + place / _RECENCY))
    best: Array = np.take_along_axis(history["item"] * (weights > 0), top(weights, search.size), 1).astype(np.int64)
    return best
