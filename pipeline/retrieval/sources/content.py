"""The items whose content is like that of the user's recent ones: of the trending pool, and of the newest."""

import numpy as np

from freshrec.pipeline.data.arrays import member, top
from freshrec.pipeline.retrieval.context import RECENCY, Context
from freshrec.pipeline.retrieval.likeness import Profiles
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.retrieval.sources.pool import best_of_pool

_FROM_POOL, _FROM_POSTINGS = 40, 10
_EXTRA_PLACES = 30
"""Fewer than it proposes, because other sources find some of the same."""
_TERMS_FOLLOWED = 5
_WEIGHT = 8.0
"""The cosine's weight against log trend."""
_WEIGHTS = 0.6**RECENCY + 0.25 * 0.95**RECENCY


def propose(context: Context, search: Search) -> Proposals:
    signals, recent, pool, eligibility = context.signals, context.recent, search.pool, search.eligibility
    if not signals.content or search.only_pool:
        return Proposals(np.zeros((len(recent), 0), np.int64))
    content, weights = signals.content, (recent["weight"] > 0) * _WEIGHTS[: recent.shape[1]]
    profiles = Profiles(content, content.fields, recent["item"], weights[..., None])
    scale = _WEIGHT / len(content.fields) ** 0.5 / profiles.lengths()
    picks = best_of_pool(context, search, scale * profiles.of_all(content.of_pool(pool.items))[..., 0].T, _FROM_POOL)[0]

    tail = np.sort(profiles.postings(_TERMS_FOLLOWED), 1)
    new = (np.diff(tail, prepend=0) > 0) & ~member(tail, np.pad(picks, ((0, 0), (0, 1))))
    new &= eligibility.each(context.blocked, tail)
    best = top(np.where(new, profiles.of_each(tail)[..., 0] + 1e-6 / (tail + 1), -1), _FROM_POSTINGS)
    found = np.hstack([picks, np.take_along_axis(tail * new, best, 1)])
    return Proposals(found, extra_places=_EXTRA_PLACES)
