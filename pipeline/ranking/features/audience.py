"""What kind of user each candidate's events come from, and how well this user fits that."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import RECENCY, Context
from freshrec.pipeline.signals.audience import TRAITS, visit_traits

_VALUED = TRAITS.index("valued")


class AudienceFeatures(FeatureGroup):
    names = (*TRAITS[:5], *(f"{name}_fit" for name in TRAITS[:3]), *(f"{name}_gap" for name in TRAITS[:5]), "valued")
    initial_weights = frozendict(valued=0.3)

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        context, (theirs, own) = inputs.context, (one[..., :5] for one in inputs.described(leanings))
        recent = context.recent
        out[..., :5] = theirs
        out[..., 5:8] = (
            theirs[..., :3] * 0.2 * (visit_traits(context.queries) - context.signals.audiences.usual[:3])[:, None]
        )
        weights = (recent["weight"] > 0) * 0.7 ** RECENCY[: recent.shape[1]]
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-9)
        out[..., 8:13] = np.abs(theirs - weights[:, None] @ own)
        if context.signals.valued is not None:  # How much oftener than usual an event of this item is a valued one.
            usual = max(context.signals.audiences.usual[_VALUED], 1e-3)
            out[..., 13] = np.log1p(np.maximum(inputs.described(leanings)[0][..., _VALUED] / usual, -0.9))


def leanings(context: Context, items: Array) -> Array:
    return context.signals.audiences.leanings(items)
