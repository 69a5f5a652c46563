"""Score a version on a window that it has not learned from, while its signals advance through that window."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, draw, rank_in_run, unique
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.evaluation.metrics import K, hits, recall
from freshrec.pipeline.evaluation.trending import trending_recall
from freshrec.pipeline.ranking.blend import Outcomes
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.scorers import Scored
from freshrec.pipeline.updates import ranks

SLICES = 12
_QUERIES_PER_USER = 2000
_OTHERS_WEIGHT = 0.3
_FULL_SAY = 50
"""A user with more queries in a window has no more say in fitting the blend and the trend than one with this many."""

type Horizon = Literal["next_window", "next_event"]
HORIZONS: tuple[Horizon, ...] = ("next_window", "next_event")


@dataclass(frozen=True)
class Window:
    """The new events of one step. Those before `start` came late."""

    timelines: Timelines
    fresh: Array
    start: int
    end: int

    @property
    def edges(self) -> Array:
        return np.array([self.start + (self.end - self.start) * n // SLICES for n in range(SLICES + 1)])


@dataclass(frozen=True)
class QuerySet:
    """Queries, and the distinct items that came next for each."""

    queries: Queries
    targets: Ragged
    moments: Array
    """Each query sees what came strictly before its moment."""
    newcomers: int
    """Queries left out because the user had no earlier event."""

    def between(self, start: int, end: int) -> Array:
        """The places of the queries from `start` until before `end`."""
        return np.flatnonzero((start <= self.moments) & (self.moments < end))


@dataclass(frozen=True)
class WindowScores:
    window: Window
    query_sets: dict[Horizon, QuerySet]
    lists: dict[Horizon, Array]
    trending: dict[Horizon, Array]
    """[Q, H]: each query's recall from the trending items, at each half-life."""
    outcomes: list[Outcomes]
    known: Array
    """By item row, whether anyone had liked the item before the window."""

    def recall(self, horizon: Horizon) -> Array:
        return recall(self.lists[horizon], self.query_sets[horizon].targets)


def make_query_set(
    window: Window, horizon: Horizon, clock: int, limit: int | None, goal: Array | None = None
) -> QuerySet:
    """All queries of a horizon, or a sample that depends only on the users and the times, so all recipes share it.

    With the type codes of a `goal`, only such events are targets.
    """
    timelines = window.timelines
    positions = window.fresh[(timelines.time[window.fresh] >= window.start) & timelines.liked[window.fresh]]
    positions = timelines.of_types(positions, goal)
    user = timelines.owner[positions]
    moment = timelines.time[positions] if horizon == "next_event" else np.full(len(positions), window.start)
    opens = np.ones(len(positions), bool)
    opens[1:] = (user[1:] != user[:-1]) | (moment[1:] != moment[:-1])
    user, moment = user[opens], moment[opens]
    pairs = unique((np.cumsum(opens) - 1) << 32 | timelines.item[positions])
    targets = Ragged.from_owners(pairs >> 32, pairs & 0xFFFFFFFF, len(user))

    interest = np.flatnonzero(timelines.weight > 0)
    returning = timelines.time[interest[np.searchsorted(interest, timelines.events.offsets[user])]] < moment
    chosen = np.flatnonzero(returning & (rank_in_run(user) < _QUERIES_PER_USER))
    chosen = np.sort(chosen[np.argsort(draw(0, timelines.user_hash[user[chosen]], moment[chosen]))[:limit]])
    user, moment = user[chosen], moment[chosen]
    # A list for the whole window is made when the last one closed, as `recommend` would make it.
    now = moment if horizon == "next_event" else np.full(len(user), clock)
    queries = Queries(timelines, user, timelines.before(user, moment), now)
    return QuerySet(queries, targets.take(chosen), moment, int((~returning).sum()))


def score_window(ranker: Ranker, window: Window, limit: int, held_out: Array) -> WindowScores:
    """Answer each twelfth's queries, then fold that twelfth into the signals. The model is not touched.

    Each horizon gets at most `limit` queries. The events at the positions `held_out` give no outcomes to fit to.
    """
    signals = ranker.signals
    query_sets = {h: make_query_set(window, h, signals.trend.clock, limit, signals.goal) for h in HORIZONS}
    lists = {h: np.zeros((len(query_sets[h].queries), K), np.int64) for h in HORIZONS}
    trending = {h: np.zeros((len(lists[h]), len(signals.trend.half_lives))) for h in HORIZONS}
    outcomes, known = list[Outcomes](), signals.trend.known()
    hidden = window.timelines.owner[held_out].astype(np.int64) << 32 | window.timelines.item[held_out]
    shares, weights = [], []
    # Goal events may be too few to fit a blend to. Queries for any event then fill the limit, with less say.
    spare = {h: limit - len(lists[h]) for h in HORIZONS if signals.goal is not None and len(lists[h]) < limit}
    others = {h: make_query_set(window, h, signals.trend.clock, count) for h, count in spare.items()}

    def answer(query_set: QuerySet, which: Array, weight: float) -> Array:
        queries, targets = query_set.queries[which], query_set.targets.take(which)
        say = weight * np.minimum(1, _FULL_SAY / np.bincount(query_set.queries.user)[queries.user])
        worth = say * ~window.timelines.flooded[queries.stop] / targets.lengths
        taught = targets.where(~np.isin(queries.user[targets.owners].astype(np.int64) << 32 | targets.values, hidden))

        def watch(places: Array, scored: Scored) -> None:
            if scored.features is not None:
                gain = hits(scored.items, taught.take(places)) * worth[places, None]
                outcomes.append(Outcomes.of(scored.items, scored.scores, scored.features, gain))

        shares.append(signals.trend.shares(targets.values))
        weights.append(np.repeat(worth, targets.lengths))
        return ranker.rank(queries, ranker.default_search(), K, watch=watch).items

    def answer_all(horizon: Horizon, start: int, end: int) -> None:
        own = query_sets[horizon]
        if len(which := ranks.own_share(own.between(start, end))):
            lists[horizon][which] = answer(own, which, 1)
            eligibility = ranker.default_search().eligibility
            trending[horizon][which] = trending_recall(eligibility, own.queries[which], own.targets.take(which))
        if (more := others.get(horizon)) and len(which := ranks.own_share(more.between(start, end))):
            answer(more, which, _OTHERS_WEIGHT)

    edges = window.edges
    event_slice = np.searchsorted(edges, window.timelines.time[window.fresh], side="right") - 1
    answer_all("next_window", window.start, window.end)
    for number in range(-1, SLICES):  # Slice -1 has the late events.
        if number >= 0:
            answer_all("next_event", edges[number], edges[number + 1])
        signals.fold(window.timelines, window.fresh[event_slice == number], int(edges[number + 1]))
    # A rank's lists and recalls are zero for the queries of the others.
    for horizon in HORIZONS:
        lists[horizon], trending[horizon] = (np.sum(ranks.gather(one[horizon]), 0) for one in (lists, trending))
    outcomes, shares, weights = ranks.gather_lists(outcomes), ranks.gather_lists(shares), ranks.gather_lists(weights)
    if shares:
        signals.trend.fit(np.concatenate(shares), np.concatenate(weights))
    return WindowScores(window, query_sets, lists, trending, outcomes, known)
