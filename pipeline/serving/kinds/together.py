"""What goes with some items: what the blend for carts ranks for a visitor with that cart."""

import numpy as np

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.ranking.carts import cart_queries, for_carts
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.eligibility import had
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import RelatedKind, taste
from freshrec.pipeline.serving.request import Request

_TASTE, _HABIT = 0.3, 0.7


class Together(RelatedKind):
    needs_baskets = True

    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        signals, eligibility = ranker.signals, search.eligibility
        rows = signals.items.find(list(dict.fromkeys(request.items)))
        cart = cart_queries(
            Ragged.from_lengths((rows > 0).sum(keepdims=True), rows[rows > 0]), signals, queries.timelines
        )

        def for_cart(search: Search) -> Lists:
            return ranker.rank(cart, for_carts(search, ranker.baskets), search.size // 2, explain=request.explain)

        shared, lists = for_cart(search), Lists.empty(np.zeros(len(queries), bool), length)
        for user in range(len(queries)):
            query, found = queries[user : user + 1], shared
            blocked = eligibility.blocked(history := query.recent(KEPT_ITEMS))
            if np.isin(shared.items, blocked[blocked > 0]).any():
                allowed = np.ones(len(signals.items), bool)
                allowed[blocked] = False
                found = for_cart(search.within(allowed))
            habit = np.log1p((history["item"] * had(history, signals.valued) == found.items.T).sum(1))
            scores = found.scores + _TASTE * taste(ranker, query, found.items[0]) + _HABIT * habit
            best = lists.keep_best(np.array([user]), found.items, scores, found.items > 0)[0]
            lists.reasons[user, : len(best)], lists.personal[user] = found.reasons[0, best], found.personal[0]
        return lists
