"""How like the user's recent items each candidate is in its words, its tags and its vector."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.signals.content import FIELDS

SIMILAR_CONTENT = "similar content"
_KINDS = ("last", "short", "long")
_SCALE = 4.0
"""Spreads the cosines about as widely as the other features."""


class ContentFeatures(FeatureGroup):
    names = tuple(f"{field}_{kind}" for field in ("words", "tags", "vector") for kind in _KINDS)
    initial_weights = frozendict({name: 0.1 if name.endswith("last") else 0.5 for name in names})
    reason = SIMILAR_CONTENT

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        if content := inputs.context.signals.content:
            for field, found in zip(content.fields, inputs.context.profiles.by_field(inputs.items), strict=True):
                first = list(FIELDS).index(field) * len(_KINDS)
                np.multiply(found, _SCALE, out=out[first : first + len(_KINDS)])
