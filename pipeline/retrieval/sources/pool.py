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

_BLOCK = 64
"""So many items are tested against the bar at once."""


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
    places, left = np.empty(len(items) + 1, np.int64), np.empty(len(items), np.float32)
    for q in range(len(lift)):
        for n in range(len(items)):
            scores[n] = weight * lift[q, n] + log_prior[n] if open_[n] else closed
        # Enough must be left once the blocked ones are out. The pool's first items set a bar that few others reach.
        enough, bar, taken = count + fill_set(table, blocked[q]), closed, 0
        if len(items) > 8 * enough:
            bar = np.float32(np.inf)
            for place in best_places(scores[: 4 * enough], enough):
                bar = min(bar, scores[place])
        for start in range(0, len(items), _BLOCK):
            block, under = scores[start : start + _BLOCK], np.int32(0)
            for n in range(len(block)):
                under = np.int32(under + (block[n] < bar))
            for n in range(len(block) * (under < len(block))):
                places[np.uint64(taken)] = start + n
                taken += not block[n] < bar
        for n in range(taken):
            left[n] = scores[np.uint64(places[n])]
        near = best_places(left[:taken], enough)
        for n, place in enumerate(near):
            places[n] = places[place]
            left[n] = closed if table[slot_of(table, items[places[n]])] else left[place]
        for n, place in enumerate(best_places(left[: len(near)], count)):
            picks[q, n], kept[q, n] = items[places[place]] * (left[place] != closed), left[place]
    return picks, kept
