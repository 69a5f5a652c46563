"""ComiRec's controllable diversity, on a scale that does not depend on the scores' units."""

import numpy as np

from freshrec.pipeline.data.arrays import Array

SHORTLIST = 4
"""How many times `k` items to choose among."""


def diversify(scores: Array, real: Array, categories: Array, k: int, weight: float) -> Array:
    """[Q, k] places in ranked lists [Q, n], chosen one by one.

    Each pick maximises (1 - weight) * relevance + weight * the share of earlier picks in another category,
    with relevance scaled to [0, 1] within its list. Category 0 is unknown, and differs from none.
    """
    high = scores[:, :1]
    low = np.where(real, scores, high).min(1, keepdims=True)
    gain = np.where(real, (1 - weight) * (scores - low) / np.maximum(high - low, 1e-9), -10.0)
    different, rows = np.zeros(scores.shape), np.arange(len(scores))
    picks = np.zeros((len(scores), k), np.int64)
    for n in range(k):
        picks[:, n] = pick = (gain + weight * different / max(n, 1)).argmax(1)
        gain[rows, pick] = -np.inf
        picked = categories[rows, pick][:, None]
        different += (categories != picked) & (categories > 0) & (picked > 0)
    return picks
