"""What the model says of each candidate, and how near its vector is to those of the user's recent items."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.models.embedding import spread
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import RECENCY, Context

TASTE = "your taste"
_NEIGHBOURS_BORROWED = 16
_TASTE_WEIGHTS = np.array([[0.2], [0.75], [0.97]], np.float32) ** RECENCY


class ModelFeatures(FeatureGroup):
    names = (
        *("score", "vector_length", "cosine_last", "cosine_best"),
        *("interest_1", "interest_2", "interest_3", "interest_4"),
        *("taste_short", "taste_medium", "taste_long"),
    )
    initial_weights = frozendict(score=0.4)
    reason = TASTE

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        if (encoding := inputs.context.encoding) is None:
            return
        model, interests = encoding.model, encoding.interests
        candidates = model.tensor(inputs.items)
        vectors = model.items(candidates)  # [Q, C, d]
        length, score = vectors.norm(dim=2), model.score(encoding.vectors, candidates)
        found = score.new_zeros((len(out), len(self.names), out.shape[1]))  # Products are fastest in this order.
        found[:, 0] = score - model.score(encoding.vectors, candidates[:, :1] * 0)
        found[:, 1] = length
        last = F.normalize(model.items(encoding.histories.items[:, :10]), dim=2)
        cosines = last @ vectors.mT / length.clamp(min=1e-6)[:, None]
        found[:, 2], found[:, 3] = cosines[:, 0], cosines.amax(1).clamp(min=0)
        first = (interests.vectors * interests.mask[..., None])[:, :4]
        found[:, 4 : 4 + first.shape[1]] = first @ vectors.mT
        found[:, 8:] = _tastes(model, inputs)
        out[:] = found.mT.cpu().numpy()

    def reasons(self, context: Context, items: Array) -> Array:
        """The nearest interest, numbered from 1 as `interests` lists them, if the model has any."""
        encoding = context.encoding
        if encoding is None or not (count := encoding.interests.mask.shape[1]):
            return super().reasons(context, items)
        nearest = encoding.model.nearest_interest(encoding.interests, encoding.model.tensor(items))
        labels: Array = np.array([f"interest {slot + 1}" for slot in range(count)], object)[nearest - 1]
        return labels


def _tastes(model: Model, inputs: FeatureInputs) -> Tensor:
    """[Q, 3, C]: each candidate's cosine with three means of the recent items, from short-term to long-term."""
    covisits, recent, rows = inputs.context.signals.covisits, inputs.context.recent, inputs.rows
    # A new or rare item's own vector is barely trained, so it borrows those of the items that it is visited with.
    near = covisits.counts.data[rows, 0, :_NEIGHBOURS_BORROWED]
    shares = model.tensor(near / (near.sum(1, keepdims=True) + 1))
    neighbours = model.tensor(covisits.neighbours.data[rows, :_NEIGHBOURS_BORROWED].astype(np.int64))
    borrowed = F.normalize(model.items.mix(neighbours, shares) + model.items(model.tensor(rows)), dim=1)
    theirs, own = spread(borrowed, model.tensor(inputs.places)).split([inputs.items.shape[1], recent.shape[1]], 1)
    weights = model.tensor((recent["weight"] > 0)[:, None] * _TASTE_WEIGHTS[:, : recent.shape[1]])  # [Q, 3, L]
    cosines: Tensor = F.normalize(weights @ own, dim=2) @ theirs.mT
    return cosines
