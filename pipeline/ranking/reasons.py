"""Why an item is in a list: the group of features that lifts it most over an average candidate."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.blend import Blend
from freshrec.pipeline.ranking.columns import FeatureColumns
from freshrec.pipeline.retrieval.context import Context

TRENDING, NEW, NEW_ARRIVAL = "trending", "new item", "new arrival"
_LEAST_LIFT = 0.25


def blend_reasons(
    blend: Blend, columns: FeatureColumns, context: Context, items: Array, features: Array, places: Array
) -> Array:
    """[Q, k]: a reason for each of the candidates `items` [Q, C] that are at these places.

    A group's lift is the score that an item loses when the group's features are lowered to the candidates' mean.
    """
    groups = [group for group in columns.groups if group.reason]
    real, listed = items > 0, (np.arange(len(items))[:, None], places)
    mean = real[:, None].astype(np.float32) @ features / np.maximum(real.sum(1), 1)[:, None, None]
    lowered = np.tile(features[listed], (len(groups) + 1, 1, 1, 1))  # [G + 1, Q, k, F]; the last stays as it is.
    for copy, group in zip(lowered, groups, strict=False):
        own = columns.groups[group]
        copy[..., own] = np.minimum(mean[..., own], copy[..., own])
    scores = blend.score(np.concatenate(lowered)).reshape(lowered.shape[:3])
    lifts = scores[-1] - scores
    lifts[-1] = _LEAST_LIFT  # If no group lifts an item by more, nothing personal stands out.
    cause, reasons = lifts.argmax(0), np.full(places.shape, TRENDING, object)
    for number, group in enumerate(groups):
        if (lifted := cause == number).any():
            reasons[lifted] = group.reasons(context, items[listed])[lifted]
    return reasons
