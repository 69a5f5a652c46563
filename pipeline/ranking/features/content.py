"""How like the user's recent items each candidate is in its words, its tags and its vector."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import RECENCY
from freshrec.pipeline.retrieval.likeness import likeness
from freshrec.pipeline.signals.content import FIELDS

SIMILAR_CONTENT = "similar content"
_KINDS = ("last", "short", "long")
_MEANS = np.array([0, 0.7, 0.97], np.float32) ** RECENCY[:, None]
_SCALE = 4.0
"""Spreads the cosines about as widely as the other features."""


class ContentFeatures(FeatureGroup):
    names = tuple(f"{field}_{kind}" for field in ("words", "tags", "vector") for kind in _KINDS)
    initial_weights = frozendict({name: 0.1 if name.endswith("last") else 0.5 for name in names})
    reason = SIMILAR_CONTENT

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        content, recent = inputs.context.signals.content, inputs.context.recent
        if not content:
            return
        weights = (recent["weight"] > 0)[..., None] * _MEANS[: recent.shape[1]]  # [Q, L, 3]
        weights *= _SCALE / np.maximum(weights.sum(1, keepdims=True), 1e-9)
        for field in content.fields:
            first = list(FIELDS).index(field) * len(_KINDS)
            out[..., first : first + len(_KINDS)] = likeness(content, field, recent["item"], weights, inputs.items)
