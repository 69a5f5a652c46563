"""How much each user wants one item, on a scale that can be compared between users."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import NotFoundError
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.scorers import Scored
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.answers import User

_REFERENCES = 24


def wanting(item: str, timelines: Timelines, ranker: Ranker, search: Search) -> Array:
    """For each user, the item's log odds against the median of some trending items; NaN if they may not be given it.

    A list's scores can be shifted at will, so only such a difference means the same for everyone.
    """
    signals, eligibility = ranker.signals, search.eligibility
    if not (row := int(signals.items.find([item])[0])) or not eligibility.for_anyone(np.array([row]))[0]:
        raise NotFoundError(f"Item {item!r} is in no list: it is unknown, hidden, unavailable or out of stock.")
    queries = timelines.latest(np.arange(len(timelines.users)), signals.trend.clock)
    others = search.pool.items[search.pool.items != row]
    rows = np.append(others[:: max(1, min(len(others), 500) // _REFERENCES)][:_REFERENCES], row)
    found = np.full(len(queries), np.nan)

    def shortlist(history: Array, _: Search) -> Array:
        return np.where(eligibility.table(eligibility.blocked(history), rows), rows, 0)

    def watch(places: Array, scored: Scored) -> None:
        own = scored.items == row
        references = np.ma.median(np.ma.array(scored.scores, mask=own | (scored.items == 0)), 1).filled(0)
        found[places] = np.where(own.any(1), (scored.scores * own).sum(1) - references, np.nan)

    pool = signals.trend.best(rows, len(rows))
    ranker.rank(queries, replace(search, pool=pool, only_pool=True, shortlist=shortlist), 1, watch=watch)
    return found


def keenest(users: Sequence[str], scores: Sequence[Array], k: int) -> list[User]:
    """The `k` users with the highest of the scores, which `wanting` gave for them in parts."""
    joined = np.concatenate([np.zeros(0), *scores]).round(4)
    best = np.argsort(-joined, kind="stable")[: min(k, np.count_nonzero(~np.isnan(joined)))]
    return [User(users[place], float(joined[place])) for place in best.tolist()]
