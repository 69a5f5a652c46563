"""The statistics of an experiment. docs/explanation/statistics.md has the formulas and their sources."""

from collections.abc import Sequence
from math import comb, lgamma, log
from typing import NamedTuple

import numpy as np

from freshrec.pipeline.data.arrays import Array

ALPHA = 0.05
"""The chance that an experiment with equal arms ever names a winner is at most this."""
MISMATCH_ALPHA = 0.001
_MIXTURE = 25
"""It sets where the intervals are tightest: at about 800 converted users in two equal arms."""
_POWER_QUANTILE = 0.8416  # Of the normal distribution, at 80%.
_PRIOR_USERS = 100


class Interval(NamedTuple):
    difference: Array
    low: Array
    high: Array
    detectable: Array
    """The true difference that this much data would show four times in five."""


def compare(users: Array, converted: Array, arms: int) -> Interval:
    """A confidence sequence for the first arm's rate less the second's. Both arguments are [2, ...].

    It is Robbins' normal mixture, with ALPHA shared among all pairs of the experiment's arms.
    """
    # One success and one failure are added to each arm, so that a few users never have a variance of zero.
    size, rate = users + 2, (converted + 1) / (users + 2)
    pooled, effective = (rate * size).sum(0) / size.sum(0), 1 / (1 / size).sum(0)
    error = np.sqrt(np.maximum((rate * (1 - rate) / size).sum(0), pooled * (1 - pooled) / effective))
    # Evidence comes both from new users and from known ones who reach the goal later. The odds follow the latter.
    information = effective * pooled / (1 - pooled) / _MIXTURE
    z = np.sqrt((1 + 1 / information) * np.log((1 + information) * (comb(arms, 2) / ALPHA) ** 2))
    observed = converted / np.maximum(users, 1)
    difference = observed[0] - observed[1]
    low, high = (difference - z * error).clip(-1), (difference + z * error).clip(max=1)
    return Interval(difference, low, high, ((z + _POWER_QUANTILE) * error).clip(max=1))


def sizes_fit(users: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether chance explains the arms' sizes, by a Dirichlet-multinomial test that may be repeated at will."""
    evidence = lgamma(_PRIOR_USERS) - lgamma(_PRIOR_USERS + sum(users))
    for size, share in zip(users, shares, strict=True):
        evidence += lgamma(_PRIOR_USERS * share + size) - lgamma(_PRIOR_USERS * share) - size * log(share)
    return evidence < -log(MISMATCH_ALPHA)
