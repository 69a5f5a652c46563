"""The items whose content is like that of the user's recent ones: trending ones, new ones, and the long tail."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, draw, top
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.eligibility import Eligibility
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
    found = [best_of_pool(context, search, _WEIGHT * context.profiles.of_pool(pool), _TRENDING)[0]]
    if eligibility.for_anyone(content.newest).any():
        found.append(_new_items(context, eligibility))
    if len(content.items) > 1 + len(pool) + len(content.newest):
        found.append(_long_tail(context, eligibility))
    return Proposals(np.hstack(found), extra_places=_EXTRA_PLACES)


def _new_items(context: Context, eligibility: Eligibility) -> Array:
    items = context.signals.content.newest
    open_ = eligibility.table(context.blocked, items) & ~context.signals.trend.known(items)
    return _best(context, np.broadcast_to(items, open_.shape), context.profiles.of_pool(items) * open_, _NEW)


def _long_tail(context: Context, eligibility: Eligibility) -> Array:
    items = np.sort(context.profiles.postings(_TERMS_FOLLOWED), 1)
    open_ = (np.diff(items, prepend=0) > 0) & eligibility.each(context.blocked, items)
    return _best(context, items, context.profiles.of_each(items) * open_, _TAIL)


def _best(context: Context, items: Array, cosines: Array, count: int) -> Array:
    """[Q, count] of the items [Q, n] that have a cosine. Ties go by the user, so that all of many equals are shown."""
    users = draw(context.queries.timelines.user_hash[context.queries.user])[:, None]
    best = top(cosines + 1e-3 * ((users + items * 0.618034) % 1), count)
    found: Array = np.take_along_axis(items * (cosines > 0), best, 1)
    return found
