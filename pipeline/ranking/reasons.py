"""Why an item is in a list: the group of features that lifts it most over an average candidate."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Floats3, Longs1, Longs2, floats, kernel, longs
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
    groups, planes = columns.with_reasons, floats(features.transpose(2, 0, 1))
    lowered = _lowered(planes, longs(items), longs(places), columns.reason_numbers, len(groups))
    scores = blend.score(lowered.transpose(1, 2, 0)).reshape(len(groups) + 1, *places.shape)
    lifts = scores[-1] - scores
    lifts[-1] = _LEAST_LIFT  # If no group lifts an item by more, nothing personal stands out.
    cause, reasons = lifts.argmax(0), np.full(places.shape, TRENDING, object)
    listed = items[np.arange(len(items))[:, None], places]
    for number in np.flatnonzero(np.bincount(cause.ravel())[: len(groups)]).tolist():
        np.copyto(reasons, groups[number].reasons(context, listed), where=cause == number)
    return reasons


@kernel
def _lowered(features: Floats3, items: Longs2, places: Longs2, group_of: Longs1, groups: int) -> Array:
    """[F, (groups + 1) Q, k]: the listed items' features with each group lowered in turn, and then as they are."""
    lowered = np.empty((len(features), (groups + 1) * len(items), places.shape[1]), np.float32)
    for feature in range(len(features)):
        for q in range(len(items)):
            own, total, count = features[feature, q], np.float32(0), 0
            for c in range(len(own) * (group_of[feature] < groups)):
                total += own[c] * np.float32(items[q, c] > 0)
                count += items[q, c] > 0
            for group in range(groups + 1):
                most = np.float32(total / max(count, 1) if group == group_of[feature] and group < groups else np.inf)
                for n in range(places.shape[1]):
                    lowered[feature, group * len(items) + q, n] = min(own[np.uint64(places[q, n])], most)
    return lowered
