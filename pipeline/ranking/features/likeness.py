"""How like the user's recent items each candidate is in popularity, age and domain."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Floats2, Floats3, Longs1, Longs2, Out3, fading, kernel
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.ranking.features.trend import TrendFeatures, describe_trend

_TRAITS = np.array([TrendFeatures.names.index(name) for name in ("prior", "count", "age")])
_DECAY = np.array([0.85], np.float32)


class LikenessFeatures(FeatureGroup):
    names = (
        *("prior_gap", "count_gap", "age_gap"),
        *("count_gap_to_last", "same_domain"),
        *("usual_prior", "usual_count", "usual_age"),
    )

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        signals, recent = inputs.context.signals, inputs.context.recent
        weights = fading(recent["item"] > 0, _DECAY)  # [Q, 1, L]
        _gaps(inputs.described(describe_trend), _TRAITS, inputs.places, weights, out)
        if len(signals.domain_names) > 1:
            same = recent["domain"][..., None] == signals.domains.data[inputs.items, 0][:, None]  # [Q, L, C]
            out[4] = (weights @ same.astype(np.float32))[:, 0]


@kernel
def _gaps(trend: Floats2, traits: Longs1, places: Longs2, weights: Floats3, out: Out3) -> None:
    count = out.shape[2]
    for q in range(len(places)):
        for number, trait in enumerate(traits):
            usual, last = np.float32(0), trend[places[q, count], trait]
            for n in range(weights.shape[2]):
                usual += weights[q, 0, n] * trend[places[q, count + n], trait]
            for c in range(count):
                theirs = trend[np.uint64(places[q, c]), np.uint64(trait)]
                out[number, q, c], out[5 + number, q, c] = abs(theirs - usual), usual
                if number == 1:
                    out[3, q, c] = abs(theirs - last)
