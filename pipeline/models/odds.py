"""Any model's scores as log odds, which unlike a softmax's scores can be compared between users."""

import math

import numpy as np
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.models.base import Interests, Model

CLICK, LIKE = 0, -1
"""Places along the last axis of log odds. They are the same place for a model that learns no ratings."""


class RatingModel(Model):
    """A model that is trained on labels, and so gives log odds by itself."""

    def logits(self, interests: Interests, items: Tensor) -> Tensor:
        """[B, C, 2]: that the user picks each of `items` ([B, C] or [C]), and that they then like it."""
        raise NotImplementedError

    def liked(self, events: Array) -> Tensor:
        """1 where the event's rating is a like, 0 where it is not, and NaN where there is none."""
        raise NotImplementedError

    def score(self, interests: Interests, items: Tensor) -> Tensor:
        return self.logits(interests, items)[..., CLICK]


def log_odds(model: Model, interests: Interests, items: Tensor, negatives: Tensor) -> Tensor:
    """[B, C, 1 or 2]. For a model that only ranks, an item's odds are those against the average of `negatives`."""
    if isinstance(model, RatingModel):
        return model.logits(interests, items)
    average = model.score(interests, negatives).logsumexp(1, keepdim=True) - math.log(len(negatives))
    return (model.score(interests, items) - average)[..., None]


def least_liked(ratings: Array, given: float | None) -> float | None:
    """The rating from which an item counts as liked: the one given, else the mean. None if none is rated."""
    rated = ratings[~np.isnan(ratings)]
    if not len(rated):
        return None
    # Ratings are stored in half precision, so the given one must be rounded as they were.
    return float(rated.mean(dtype=np.float64) if given is None else np.float16(given))
