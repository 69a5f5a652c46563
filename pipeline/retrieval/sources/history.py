"""The user's own items, for logs on which people come back to them."""

import numpy as np

from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.settings.units import DAY, HOUR

_HALF_LIVES = frozendict(count_1h=HOUR, count_7d=7 * DAY, count_45d=45 * DAY, count_365d=365 * DAY)


def propose(context: Context, search: Search) -> Proposals:
    items, weight = context.history["item"], context.history["weight"]
    if search.eligibility.exclude_seen:  # None of them will be a candidate, so the counts are not needed.
        return Proposals(items, ranked_by=())
    counts = {name: weight * np.exp2(np.maximum(context.age / -h, -60)) for name, h in _HALF_LIVES.items()}
    return Proposals(items, counts | {"count": weight}, ("count_365d", "count_45d"))
