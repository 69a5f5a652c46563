"""The items whose content is like that of the user's recent ones: of the trending pool, and of the newest."""

import numpy as np

from freshrec.pipeline.data.arrays import member, top
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.retrieval.sources.pool import best_of_pool

_FROM_POOL, _FROM_POSTINGS = 40, 10
_EXTRA_PLACES = 30
"""Fewer than it proposes, because other sources find some of the same."""
_TERMS_FOLLOWED = 5
_WEIGHT = 8.0
"""The cosine's weight against log trend."""


def propose(context: Context, search: Search) -> Proposals:
    if not context.signals.content or search.only_pool:
        return Proposals(np.zeros((len(context.queries), 0), np.int64))
    profiles = context.profiles
    picks = best_of_pool(context, search, _WEIGHT * profiles.of_pool(search.pool.items), _FROM_POOL)[0]
    tail = np.sort(profiles.postings(_TERMS_FOLLOWED), 1)
    new = (np.diff(tail, prepend=0) > 0) & search.eligibility.each(context.blocked, tail)
    if picks.size:
        new &= ~member(tail, picks)
    best = top(np.where(new, profiles.of_each(tail) + 1e-6 / (tail + 1), -1), _FROM_POSTINGS)
    return Proposals(np.hstack([picks, np.take_along_axis(tail * new, best, 1)]), extra_places=_EXTRA_PLACES)
