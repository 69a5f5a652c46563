"""Choosing from the trending pool, which several sources do, each with a score of its own."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search


def best_of_pool(context: Context, search: Search, lift: Array, count: int) -> tuple[Array, Array]:
    """[Q, count]: the best eligible items by log trend plus `lift` [Q, pool], and those scores."""
    pool = search.pool
    scores = lift + pool.log_prior
    np.putmask(scores, context.closed(pool, search.eligibility), -np.inf)
    best = _top(scores, count)
    return pool.items.take(best), np.take_along_axis(scores, best, 1)


def _top(scores: Array, count: int) -> Array:
    """A faster `top`. The pool's first items set a bar, and columns that clear it for no query are skipped."""
    if scores.shape[1] < 8 * count:
        return top(scores, count)
    bar = np.partition(scores[:, : 3 * count], 2 * count, axis=1)[:, 2 * count, None]
    columns = np.flatnonzero(~(scores < bar).all(0))
    return columns.take(top(scores.take(columns, 1), count))
