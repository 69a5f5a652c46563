"""How popular each candidate is, whether that is rising, and how old the item is."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Floats1, Floats2, Longs2, Out3, kernel
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.settings.units import HOUR
from freshrec.pipeline.signals.trend import HALF_LIVES, Trend

_NEW_SHARE = 0.04
"""The share of events that all new items together are taken to get, until the blend has learned better."""
_STAND_INS = 16


class TrendFeatures(FeatureGroup):
    names = ("prior", *(f"lift_{n + 1}" for n in range(len(HALF_LIVES))), "count", "age", "idle", "new")
    initial_weights = frozendict(prior=0.8, new=-0.5)

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        _spread(inputs.described(describe_trend), inputs.places, out)


def describe_trend(context: Context, items: Array) -> Array:
    """[n, names]."""
    trend, content = context.signals.trend, context.signals.content
    found = _described(trend, items)
    if content.revision > 0 and len(trend.pool.items) and (new := ~trend.known(items) & (items > 0)).any():
        found[new] = _stand_in(trend, len(content.newest))
    return found


def _stand_in(trend: Trend, waiting: int) -> Array:
    """The features of an item that no one has liked: those of some pool items that are about as likely to come next.

    Its own age and counts of 0 would be those of a hit in its first minutes.
    """
    pool, prior = trend.pool, np.log(_NEW_SHARE / max(waiting, 1))
    place = np.clip((pool.log_prior > prior).sum(), len(pool.items) // 8, len(pool.items) - 1)
    found: Array = _described(trend, pool.items[place:][:_STAND_INS]).mean(0)
    found[0], found[-1] = min(pool.log_prior[place], prior), 1
    return found


def _described(trend: Trend, items: Array) -> Array:
    """The log prior; each half-life's share against it; the logs of count, age and idle time; and a 0."""
    standing = trend.standing(items)
    found = _before_logs(standing.counts, standing.prior, trend.totals(), trend.ages(items))
    np.log(found, out=found)
    return found


@kernel
def _before_logs(counts: Floats2, priors: Floats1, totals: Floats1, ages: Longs2) -> Array:
    width, half = counts.shape[1], np.float32(0.5)
    found = np.ones((len(counts), width + 5), np.float32)
    for n in range(len(counts)):
        found[n, 0] = prior = max(priors[n], np.float32(np.exp(-16)))
        for h in range(width):  # Half an event on both sides pulls the lift of a thin count towards 0.
            found[n, 1 + h] = (counts[n, h] + half) / (prior * totals[h] + half)
        found[n, width + 1] += counts[n, width - 1]
        found[n, width + 2] += ages[n, 0] / HOUR
        found[n, width + 3] += ages[n, 1] / HOUR
    return found


@kernel
def _spread(described: Floats2, places: Longs2, out: Out3) -> None:
    for q in range(len(places)):
        for feature in range(len(out)):
            for c in range(out.shape[2]):
                out[feature, q, c] = described[np.uint64(places[q, c]), feature]
