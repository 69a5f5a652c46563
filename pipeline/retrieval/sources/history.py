"""The user's own items, for logs on which people come back to them."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Events2, Longs1, kernel, longs, records
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.settings.units import DAY, HOUR

_EVIDENCE = ("count_1h", "count_7d", "count_45d", "count_365d", "share_of_last_visits", "share_of_visits", "count")
_HALF_LIVES = (HOUR, 7 * DAY, 45 * DAY, 365 * DAY)
_KEPT_A_VISIT = (0.5, 0.9)
_VISIT_GAP = 3 * HOUR


def propose(context: Context, search: Search) -> Proposals:
    items = context.history["item"]
    if search.eligibility.hides_history:  # None of them will be a candidate, so the counts are not needed.
        return Proposals(items, ranked_by=())
    counts = _counts(records(context.history), longs(context.queries.now))
    return Proposals(items, dict(zip(_EVIDENCE, counts, strict=True)), ("count_365d", "count_45d"))


@kernel
def _counts(history: Events2, now: Longs1) -> Array:
    """[EVIDENCE, Q, m]. Each visit counts as one step back, however long ago it was and however many events it had."""
    counts, factors = np.zeros((len(_EVIDENCE), *history.shape), np.float32), np.ones(len(_EVIDENCE), np.float32)
    for q in range(len(history)):
        events, length, visits, ago = history[q], 0, 1, 0
        while length < len(events) and events[length]["item"]:
            visits += length > 0 and events[length - 1]["time"] - events[length]["time"] > _VISIT_GAP
            length += 1
        for n in range(length):
            gap = events[n - 1]["time"] - events[n]["time"] if n else 0
            ago += gap > _VISIT_GAP
            if gap or not n:
                age = max(now[q] - events[n]["time"], 0)
                for kind, half_life in enumerate(_HALF_LIVES):
                    factors[kind] = np.exp2(np.float32(max(-age / half_life, -60)))
            if gap > _VISIT_GAP or not n:
                for kind, kept in enumerate(_KEPT_A_VISIT, len(_HALF_LIVES)):
                    factors[kind] = max(kept**ago, 1e-17) * 4 * (1 - kept) / (1 - kept**visits)
            for kind in range(len(factors)):
                counts[kind, q, n] = events[n]["weight"] * factors[kind]
    return counts
