"""The user's own items, for logs on which people come back to them."""

import numpy as np

from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.settings.units import DAY, HOUR

_HALF_LIVES = frozendict(count_1h=HOUR, count_7d=7 * DAY, count_45d=45 * DAY, count_365d=365 * DAY)
_KEPT_A_VISIT = frozendict(share_of_last_visits=0.5, share_of_visits=0.9)
_VISIT_GAP = 3 * HOUR


def propose(context: Context, search: Search) -> Proposals:
    items, weight = context.history["item"], context.history["weight"]
    if search.eligibility.hides_history:  # None of them will be a candidate, so the counts are not needed.
        return Proposals(items, ranked_by=())
    counts = {name: weight * np.exp2(np.maximum(context.age / -h, -60)) for name, h in _HALF_LIVES.items()}
    # Each visit counts as one step back, however long ago it was and however many events it had.
    time = context.history["time"]
    ago = np.cumsum(-np.diff(time, axis=1, prepend=time[:, :1]) > _VISIT_GAP, 1, dtype=np.float32)
    visits = (ago * (items > 0)).max(1, keepdims=True) + 1
    for name, kept in _KEPT_A_VISIT.items():
        counts[name] = (
            weight * np.exp(np.maximum(ago * np.float32(np.log(kept)), -40)) * 4 * (1 - kept) / (1 - kept**visits)
        )
    return Proposals(items, counts | {"count": weight}, ("count_365d", "count_45d"))
