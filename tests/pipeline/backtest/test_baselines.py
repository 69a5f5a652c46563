import numpy as np
import pytest

from freshrec.pipeline.backtest import baselines as module
from freshrec.pipeline.evaluation.scoring import Window, make_query_set
from tests.logs import random_events, timelines_of
from tests.streams import T0


@pytest.mark.parametrize("seed", range(3))
def test_item_knn_is_the_cosine_of_each_users_newest_events_before_the_window(seed, monkeypatch):
    monkeypatch.setattr(module, "_KNN_HISTORY", 4)
    loaded, timelines, positions = timelines_of(random_events(seed, 150, 1000))
    window = Window(timelines, positions[timelines.time >= T0 + 700], T0 + 700, T0 + 1000)
    query_set = make_query_set(window, "next_window", window.start, None)
    met, weights = np.zeros((2, len(timelines.users), len(loaded.vocabularies.items)))
    for user in range(len(timelines.users)):
        own = timelines.item[(timelines.owner == user) & (timelines.time < window.start)]
        for age, item in enumerate(own[::-1][:4]):
            met[user, item] = 1
            weights[user, item] += 0.8**age
    met /= np.sqrt(met.sum(0).clip(1))

    baselines = module.Baselines(timelines, len(loaded.vocabularies.items), exclude_seen=False)
    baselines.lists(baselines.standard(300)["item kNN"], window, query_set)
    found = baselines.neighbours(query_set.queries, window.start).toarray()
    assert found == pytest.approx((weights @ met.T @ met)[query_set.queries.user], abs=1e-5)
