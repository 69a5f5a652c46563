"""The baseline that every window is scored beside: the most trending items, at each of the trend's half-lives."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, unique
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.evaluation.metrics import K
from freshrec.pipeline.retrieval.eligibility import Eligibility

_ENTRIES_AT_ONCE = 2_000_000


def trending_recall(eligibility: Eligibility, queries: Queries, targets: Ragged) -> Array:
    """[Q, H]: the recall of lists that rank the eligible items by their count at one half-life."""
    trend, recall = eligibility.signals.trend, np.zeros((len(queries), len(eligibility.signals.trend.half_lives)))
    pool = trend.pool.items
    if not len(pool) or not len(queries):
        return recall
    # An item's place at each half-life. Items beyond the pool, and padding, come after all of those.
    ranks = np.full((len(pool) + 1, recall.shape[1]), len(pool) + KEPT_ITEMS + K, np.int32)
    order = np.argsort(-trend.counts(pool), 0, kind="stable")
    np.put_along_axis(ranks, order, np.arange(len(pool))[:, None], 0)
    column = np.full(len(eligibility.signals.items), len(pool), np.int32)
    column[pool] = np.arange(len(pool))

    for query in np.array_split(
        np.argsort(queries.length), 1 + int(queries.length.max()) * len(queries) // _ENTRIES_AT_ONCE
    ):
        blocked, own = eligibility.blocked(queries[query].recent(KEPT_ITEMS)), targets.take(query)
        # A target's place in its list is its rank, less the distinct blocked items that rank before it.
        rows, places = np.nonzero(column[blocked] < len(pool))
        skipped = unique(rows << 32 | column[blocked[rows, places]])
        wanted = own.owners.astype(np.int64) << 32
        open_ = ~np.isin(wanted | column[own.values], skipped)
        for half_life, rank in enumerate(ranks.T):
            before = np.sort(skipped >> 32 << 32 | rank[skipped & 0xFFFFFFFF])
            found = rank[column[own.values]]
            place = found - (np.searchsorted(before, wanted | found) - np.searchsorted(before, wanted))
            recall[query, half_life] = np.bincount(own.owners, open_ & (place < K), len(query)) / own.lengths
    return recall
