"""Ranking metrics, one value for each query. Lists are [Q, k] item numbers, with 0 for an empty place."""

from dataclasses import dataclass

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged

K = 20
_RESAMPLES = 1000


def hits(lists: Array, targets: Ragged) -> Array:
    """[Q, k]: whether each listed item is one of its query's targets."""
    rows = np.arange(len(lists), dtype=np.int64)[:, None] << 32
    return np.isin(lists + rows, (targets.owners.astype(np.int64) << 32) + targets.values) & (lists > 0)


def recall(lists: Array, targets: Ragged) -> Array:
    """NaN for a query without targets."""
    share: Array = hits(lists, targets).sum(1) / np.where(targets.lengths > 0, targets.lengths, np.nan)
    return share


def hit_rate(lists: Array, targets: Ragged) -> Array:
    return np.asarray(hits(lists, targets).any(1), np.float64)


def ndcg(lists: Array, targets: Ragged) -> Array:
    discounts = 1 / np.log2(np.arange(lists.shape[1]) + 2)
    gain: Array = (
        hits(lists, targets) @ discounts / np.cumsum(discounts)[np.minimum(targets.lengths, len(discounts)) - 1]
    )
    return gain


def mrr(lists: Array, targets: Ragged) -> Array:
    found = hits(lists, targets)
    reciprocal: Array = found.any(1) / (found.argmax(1) + 1)
    return reciprocal


def diversity(categories: Array) -> Array:
    """The share of pairs in each list whose categories [Q, k] differ. Category 0 is unknown, and takes no part."""
    known = (categories > 0)[:, :, None] & (categories > 0)[:, None] & ~np.eye(categories.shape[1], dtype=bool)
    pairs = known.sum((1, 2))
    share: Array = (known & (categories[:, :, None] != categories[:, None])).sum((1, 2)) / np.where(
        pairs, pairs, np.nan
    )
    return share


def by_person(values: Array, users: Array) -> Array:
    """The mean of each distinct user's values, so that a mean of those counts every person once."""
    _, user = np.unique(users, return_inverse=True)
    means: Array = np.bincount(user, values) / np.bincount(user)
    return means


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float


def mean_interval(values: Array, users: Array, weights: Array | None = None) -> Interval:
    """The mean with a 95% bootstrap interval. Users are resampled whole, since one user's queries are alike."""
    _, user = np.unique(users, return_inverse=True)
    weights = np.ones(len(values)) if weights is None else weights
    sums, counts, rng = np.bincount(user, values * weights), np.bincount(user, weights), np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [0.025, 0.975])
    return Interval(float(sums.sum() / counts.sum()), float(low), float(high))
