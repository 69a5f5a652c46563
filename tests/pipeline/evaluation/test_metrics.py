import math

import numpy as np
import pytest

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.evaluation import metrics

LISTS = np.array([[5, 1, 2], [7, 8, 0], [1, 2, 3]])
TARGETS = Ragged.from_lengths(np.array([2, 1, 4]), np.array([1, 9, 3, 1, 2, 3, 4]))


def test_the_values_worked_by_hand():
    assert metrics.recall(LISTS, TARGETS).tolist() == [0.5, 0, 0.75]
    assert metrics.hit_rate(LISTS, TARGETS).tolist() == [1, 0, 1]
    assert metrics.mrr(LISTS, TARGETS).tolist() == [0.5, 0, 1]
    second = 1 / math.log2(3)
    assert metrics.ndcg(LISTS, TARGETS) == pytest.approx([second / (1 + second), 0, 1])


def test_diversity_is_the_share_of_pairs_with_known_and_different_categories():
    found = metrics.diversity(np.array([[1, 1, 2], [1, 2, 0], [3, 0, 0]]))
    assert found == pytest.approx([2 / 3, 1, np.nan], nan_ok=True)


def test_an_interval_does_not_narrow_when_the_same_users_ask_again():
    values, users = np.random.default_rng(0).normal(size=200), np.arange(200)
    once, often = (metrics.mean_interval(values, users), metrics.mean_interval(np.tile(values, 9), np.tile(users, 9)))
    assert once.high - once.low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.1)
    assert (often.low, often.high) == pytest.approx((once.low, once.high))
