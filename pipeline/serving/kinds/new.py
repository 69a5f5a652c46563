"""New arrivals: the newest group of items first, and within a group in the user's order.

An item arrives at its `available_from`, or else with its first event. One that has neither arrives when it is taken
in. The first group is of the last day before the newest arrival, and each further one reaches twice as far back.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from freshrec.pipeline.data.arrays import Array, descending, top
from freshrec.pipeline.data.kernels import Longs1, kernel, longs
from freshrec.pipeline.data.timelines import Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import NEW_ARRIVAL
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import DAY

_GROUPS, _GROUP_GAP = 17, 30
"""The gap is between two groups' scores. A boost works within a group, unless it is among the very largest."""


class New(ListKind):
    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        signals, count = ranker.signals, search.size + int(queries.length.max())
        # The groups are of all items, so that they are the same under any filter and on any page.
        dates = signals.trend.first_seen(), signals.content.offered_from(), signals.content.listed_since()
        lift = _lifts(signals.trend.clock, *map(longs, dates))
        if search.boost is not None:
            lift += search.boost[: len(lift)]
        rows = _highest(lift, search.eligibility, count)
        keys = descending(lift[rows] + signals.trend.log_prior(rows).clip(-16) / 16) << 32 | rows
        rows = np.sort(keys[top(-keys, count)]) & 0xFFFFFFFF
        lists = ranker.rank(queries, replace(search, boost=lift, shortlist=partial(_first_eligible, rows)), length)
        if request.explain:
            lists.reasons[:] = NEW_ARRIVAL
        return lists


@kernel
def _lifts(clock: int, first_seen: Longs1, dated: Longs1, listed: Longs1) -> Array:
    """By item row, what its group takes off its score."""
    arrival, lifts, newest = np.empty(len(dated), np.int64), np.empty(len(dated), np.float32), 0
    for row in range(len(dated)):
        first, start, taken_in = first_seen[row], dated[row], listed[row]
        arrival[row] = min(start if start > 0 else first if first else taken_in if taken_in else clock, clock)
        newest = max(newest, arrival[row] * ((first != 0) | (start != 0)))
    for row in range(len(dated)):
        group = 0
        for number in range(1, _GROUPS):
            group += newest - arrival[row] >= ((1 << number) - 1) * DAY
        lifts[row] = -_GROUP_GAP * np.int32(group)
    return lifts


def _highest(lift: Array, eligibility: Eligibility, count: int) -> Array:
    """Eligible rows that hold the best `count`, even if trend takes up to 1 off each lift. Older groups stay unread."""
    for floor in lift.max() - _GROUP_GAP * np.array([0.5, 1.5, 2.5, 4.5, np.inf]):
        rows = np.flatnonzero(lift > floor - 1)
        rows = rows[eligibility.for_anyone(rows)]
        if np.count_nonzero(lift[rows] > floor) >= count:
            break
    return rows


def _first_eligible(rows: Array, history: Array, search: Search) -> Array:
    eligible = search.eligibility.table(search.eligibility.blocked(history), rows)
    places = np.argsort(~eligible, 1, kind="stable")[:, : search.size]
    return np.pad(rows[places] * np.take_along_axis(eligible, places, 1), ((0, 0), (0, 1)))
