"""The items whose content is like that of the user's recent ones: trending ones, new ones, and the long tail."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Flags2,
    Floats2,
    Ints2,
    Longs1,
    Longs2,
    best_places,
    empty_set,
    fill_set,
    kernel,
    longs,
    slot_of,
)
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.retrieval.sources.pool import best_of_pool

_TRENDING, _NEW, _TAIL = 40, 8, 8
_EXTRA_PLACES = 30
"""Fewer than it proposes, because other sources find some of the same."""
_TERMS_FOLLOWED = 5
_WEIGHT = 8.0
"""The cosine's weight against log trend."""


def propose(context: Context, search: Search) -> Proposals:
    content, pool, eligibility = context.signals.content, search.pool.items, search.eligibility
    if not content or search.only_pool:
        return Proposals(np.zeros((len(context.queries), 0), np.int64))
    found = [best_of_pool(context, search, context.profiles.of_pool(pool), _WEIGHT, _TRENDING)[0]]
    if len(newest := content.newest):
        open_ = eligibility.for_anyone(newest) & ~context.signals.trend.known(newest)
        if open_.any():
            found.append(_best(context, newest[None], open_[None], context.profiles.of_pool(newest), _NEW))
    if len(content.items) > 1 + len(pool) + len(content.newest):
        posted = context.profiles.postings(_TERMS_FOLLOWED)
        found.append(_best(context, posted, eligibility.for_anyone(posted), context.profiles.of_each(posted), _TAIL))
    return Proposals(np.hstack(found), extra_places=_EXTRA_PLACES)


def _best(context: Context, items: Array, open_: Array, cosines: Array, count: int) -> Array:
    """[Q, count] distinct items that are open, not blocked and have a cosine [Q, n]. `items` are [Q, n] or [1, n]."""
    users = longs(context.queries.timelines.user_hash[context.queries.user])
    return _most_alike(items, open_, context.blocked, cosines, users, count)


@kernel
def _most_alike(items: Longs2, open_: Flags2, blocked: Ints2, cosines: Floats2, users: Longs1, count: int) -> Array:
    found, width = np.zeros((len(cosines), count), np.int64), items.shape[1]
    met, scores = empty_set(blocked.shape[1] + width), np.empty(width, np.float32)
    for q in range(len(cosines)):
        fill_set(met, blocked[q])
        own, turn = q % len(items), users[q] / 2**32
        for n in range(width):
            scores[n] = 0
            if cosines[q, n] <= 0 or not open_[own, n]:
                continue
            slot = slot_of(met, items[own, n])
            if not met[slot]:
                # Ties go by the user, so that all of many equals are shown to someone.
                spot = turn + items[own, n] * 0.618034
                scores[n] = cosines[q, n] + 1e-3 * (spot - np.floor(spot))
                met[slot] = items[own, n]
        for n, place in enumerate(best_places(scores, count)):
            found[q, n] = items[own, place] * (scores[place] > 0)
    return found
