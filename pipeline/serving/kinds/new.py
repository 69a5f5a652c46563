"""New arrivals: the newest group of items first, and within a group in the user's order.

An item arrives at its `available_from`, or else with its first event. One that has neither arrives when it is taken
in. The first group is of the last day before the newest arrival, and each further one reaches twice as far back.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from freshrec.pipeline.data.arrays import Array, descending, top
from freshrec.pipeline.data.timelines import Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import NEW_ARRIVAL
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import DAY

_GROUP_GAP = 30
"""Between the scores of two groups. A boost works within a group, unless it is among the very largest."""


class New(ListKind):
    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        signals, rows = ranker.signals, search.eligibility.all_items()
        # The groups are of all items, so that they are the same under any filter and on any page.
        known, dated = signals.trend.known(), signals.content.offered_from()
        first = signals.trend.clock - signals.trend.ages(np.arange(len(known)))[:, 0]
        first = np.where(known | ((listed := signals.content.listed_since()) == 0), first, listed)
        arrival = np.minimum(np.where(dated > 0, dated, first), signals.trend.clock)
        newest = arrival[known | (dated != 0)].max(initial=0)
        lift = (-_GROUP_GAP * np.floor(np.log2(1 + (newest - arrival).clip(0) / DAY))).astype(np.float32)
        if search.boost is not None:
            lift += search.boost[: len(lift)]
        keys = descending(lift[rows] + signals.trend.log_prior(rows).clip(-16) / 16) << 32 | rows
        rows = np.sort(keys[top(-keys, search.size + int(queries.length.max()))]) & 0xFFFFFFFF
        lists = ranker.rank(queries, replace(search, boost=lift, shortlist=partial(_first_eligible, rows)), length)
        if request.explain:
            lists.reasons[:] = NEW_ARRIVAL
        return lists


def _first_eligible(rows: Array, history: Array, search: Search) -> Array:
    eligible = search.eligibility.table(search.eligibility.blocked(history), rows)
    places = np.argsort(~eligible, 1, kind="stable")[:, : search.size]
    return np.pad(rows[places] * np.take_along_axis(eligible, places, 1), ((0, 0), (0, 1)))
