"""Choosing from the trending pool, which several sources do, each with a score of its own."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Flags1,
    Floats1,
    Floats2,
    Ints2,
    Longs1,
    best_places,
    empty_set,
    fill_set,
    floats,
    kernel,
    longs,
    slot_of,
)
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search


def best_of_pool(context: Context, search: Search, lift: Array, weight: float, count: int) -> tuple[Array, Array]:
    """[Q, count]: the best eligible items by log trend plus `weight` times `lift` [Q, pool], and those scores.

    Where there are fewer, the other places have 0 and minus infinity.
    """
    pool, open_ = search.pool, context.open(search.pool, search.eligibility)
    return _best(longs(pool.items), floats(pool.log_prior), open_, context.blocked, floats(lift), weight, count)


@kernel
def _best(
    items: Longs1, log_prior: Floats1, open_: Flags1, blocked: Ints2, lift: Floats2, weight: float, count: int
) -> tuple[Array, Array]:
    shape, closed = (len(lift), min(count, len(items))), np.float32(-np.inf)
    picks, kept = np.zeros(shape, np.int64), np.empty(shape, np.float32)
    table, scores = empty_set(blocked.shape[1]), np.empty(len(items), np.float32)
    for q in range(len(lift)):
        for n in range(len(items)):
            scores[n] = weight * lift[q, n] + log_prior[n] if open_[n] else closed
        # Take as many more as the query blocks, and choose again among those without the blocked ones.
        places = best_places(scores, count + fill_set(table, blocked[q]))
        left = np.empty(len(places), np.float32)
        for n, place in enumerate(places):
            left[n] = closed if table[slot_of(table, items[place])] else scores[place]
        for n, place in enumerate(best_places(left, count)):
            picks[q, n], kept[q, n] = items[places[place]] * (left[place] != closed), left[place]
    return picks, kept
