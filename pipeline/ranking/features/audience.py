"""What kind of user each candidate's events come from, and how well this user fits that."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Floats2, Floats3, Longs2, Out3, add_scaled, fading, kernel
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.signals.audience import TRAITS, visit_traits

_VALUED = TRAITS.index("valued")
_DECAY = np.array([0.7], np.float32)


class AudienceFeatures(FeatureGroup):
    names = (*TRAITS[:5], *(f"{name}_fit" for name in TRAITS[:3]), *(f"{name}_gap" for name in TRAITS[:5]), "valued")
    initial_weights = frozendict(valued=0.3)

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        context, traits, usual = inputs.context, inputs.described(leanings), inputs.context.signals.audiences.usual
        _fits(traits, inputs.places, fading(context.liked, _DECAY), visit_traits(context.queries) - usual[:3], out)
        if context.signals.valued is not None:  # How much oftener than usual an event of this item is a valued one.
            lift = np.log1p(np.maximum(traits[:, _VALUED] / max(usual[_VALUED], 1e-3), -0.9))
            out[13] = lift.take(inputs.places[:, : out.shape[2]])


def leanings(context: Context, items: Array) -> Array:
    return context.signals.audiences.leanings(items)


@kernel
def _fits(traits: Floats2, places: Longs2, weights: Floats3, visit: Floats2, out: Out3) -> None:
    count = out.shape[2]
    for q in range(len(places)):
        for trait in range(5):
            own, theirs, gaps = np.float32(0), out[trait, q], out[8 + trait, q]
            for n in range(weights.shape[2]):
                own += weights[q, 0, n] * traits[places[q, count + n], trait]
            for c in range(count):
                theirs[c] = traits[np.uint64(places[q, c]), trait]
            for c in range(count):
                gaps[c] = abs(theirs[c] - own)
            if trait < 3:
                add_scaled(out[5 + trait, q], np.float32(0.2) * visit[q, trait], theirs)
