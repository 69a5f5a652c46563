"""How like the user's recent items each candidate is in popularity, age and domain."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.ranking.features.trend import TrendFeatures, describe_trend
from freshrec.pipeline.retrieval.context import RECENCY

_TRAITS = [TrendFeatures.names.index(name) for name in ("prior", "count", "age")]
_COUNT = TrendFeatures.names.index("count")


class LikenessFeatures(FeatureGroup):
    names = (
        *("prior_gap", "count_gap", "age_gap"),
        *("count_gap_to_last", "same_domain"),
        *("usual_prior", "usual_count", "usual_age"),
    )

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        recent, (theirs, own) = inputs.context.recent, inputs.described(describe_trend)
        weights = (recent["item"] > 0) * 0.85 ** RECENCY[: recent.shape[1]]
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
        usual = weights[:, None] @ own[..., _TRAITS]  # [Q, 1, 3]
        out[..., :3] = np.abs(theirs[..., _TRAITS] - usual)
        out[..., 3] = np.abs(theirs[..., _COUNT] - own[:, :1, _COUNT])
        if len(inputs.context.signals.domain_names) > 1:
            same = inputs.context.signals.domains.data[inputs.items, :1] == recent["domain"][:, None]  # [Q, C, L]
            out[..., 4] = (same @ weights[..., None])[..., 0]
        out[..., 5:] = usual
