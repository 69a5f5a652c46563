"""How popular each candidate is, whether that is rising, and how old the item is."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.settings.units import HOUR
from freshrec.pipeline.signals.trend import HALF_LIVES


class TrendFeatures(FeatureGroup):
    names = ("prior", *(f"lift_{n + 1}" for n in range(len(HALF_LIVES))), "count", "age", "idle", "new")
    initial_weights = frozendict(prior=0.8, new=-0.5)

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        out[:] = inputs.described(describe_trend)[0]


def describe_trend(context: Context, items: Array) -> Array:
    """[n, names]: the log prior; each half-life's share against it; the logs of count, age and idle time.

    The last is 1 for a catalogue item that no one has liked yet.
    """
    trend = context.signals.trend
    counts, log_prior = trend.counts(items), np.maximum(trend.log_prior(items), -16)[:, None]
    new = (~trend.known(items) & (items > 0) & bool(context.signals.content))[:, None]
    log_prior = np.where(new, trend.new_prior(), log_prior)
    # Half an event on both sides pulls the lift of a thin count towards 0.
    lift = np.log((counts + 0.5) / (np.exp(log_prior) * trend.totals() + 0.5))
    ages = np.log1p(trend.ages(items) / HOUR)
    return np.concatenate([log_prior, lift, np.log1p(counts[:, -1:]), ages, new], 1, dtype=np.float32)
