"""AUC and accuracy, and the events that a model is asked about."""

import numpy as np
import pytest

from freshrec.pipeline.evaluation.clicks import ClickScores, accuracy, auc, click_metrics, sample_clicks
from freshrec.pipeline.evaluation.scoring import Window
from freshrec.pipeline.models.odds import least_liked
from freshrec.pipeline.settings.units import MINUTE
from tests.pipeline.models.planted import START, in_a_row, timelines_of


def test_auc_is_the_share_of_pairs_in_order_with_ties_as_half() -> None:
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(5, size=60), rng.random(60) < 0.4
    pairs = [(p > n) + (p == n) / 2 for p in scores[labels] for n in scores[~labels]]
    assert auc(scores, labels) == pytest.approx(np.mean(pairs))


def test_accuracy_calls_as_many_positive_as_there_are() -> None:
    labels = np.array([True, False, True, False, False])
    assert accuracy(np.array([9, 8, 7, 1, 0]), labels) == pytest.approx(3 / 5)
    assert accuracy(np.zeros(5), labels) == pytest.approx(0.4 * 0.4 + 0.6 * 0.6)


def test_a_like_is_at_least_the_mean_rating_unless_one_is_given() -> None:
    ratings = np.array([1, 4.1, np.nan, 5], np.float16)
    assert least_liked(ratings, None) == pytest.approx(10.1 / 3, abs=1e-2)
    assert least_liked(ratings, 4.1) == ratings[1]
    assert least_liked(ratings[2:3], 4) is None


def sample_from_minute_two():
    first = in_a_row(1, 2, 3, 4)
    first[2]["rating"], first[3]["rating"] = 5, 1
    timelines = timelines_of(first, [{"item": 6, "minute": 2}, {"item": 7, "minute": 2}])
    window = Window(timelines, np.arange(2, 6), START + 2 * MINUTE, START + 9 * MINUTE)
    return sample_clicks(window, np.array([0, 1, 1, 1, 0, 1, 0, 0]), seed=0)


def test_negatives_are_known_items_that_the_user_has_not_met_and_newcomers_are_left_out() -> None:
    sample = sample_from_minute_two()
    assert sample.items.tolist() == [[3, 5], [4, 5]]
    assert sample.queries.length.tolist() == [2, 3]


def test_ratings_are_graded_only_where_the_log_has_them() -> None:
    sample = sample_from_minute_two()
    answers = [ClickScores.by_item(sample, np.array([0, 0, 0, 9, 1, 5]))]
    assert click_metrics([sample], answers, None) == {"click_auc": 0.5, "click_accuracy": 0.5}
    assert click_metrics([sample], answers, 3)["rating_auc"] == 1
