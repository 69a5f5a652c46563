"""Each reason is given, and only where it is true."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.ranking.blend import Blend
from freshrec.pipeline.ranking.columns import FeatureColumns
from freshrec.pipeline.ranking.reasons import blend_reasons
from tests.shops import ids, load_live, shop, shop_store

USERS = [f"u{n}" for n in range(1, 60)]


def test_the_reason_is_the_group_that_lifts_an_item_most_or_else_trending(queried):
    blend = Blend(Tables(), np.random.default_rng(0))  # A plain sum, with the initial weights.
    columns, features = FeatureColumns(blend.features), np.zeros((1, 40, len(blend.features)), np.float32)
    planted = [
        ({"covisits.after": 3}, "goes with recent items"),
        ({"history.count_45d": 1}, "seen before"),
        ({"model.score": 2, "covisits.near": 1}, "your taste"),
        ({"model.score": 2, "covisits.near": 4}, "goes with recent items"),
        ({"content.tags_short": 3}, "similar content"),
        ({"trend.prior": 5}, "trending"),
        ({"covisits.after": 0.5}, "trending"),
        ({"model.score": -3}, "trending"),
    ]
    for place, (values, _) in enumerate(planted):
        features[0, place, [blend.features.index(name) for name in values]] = list(values.values())
    context = queried.context(queried.users[:1], model=False)
    found = blend_reasons(blend, columns, context, np.arange(1, 41)[None], features, np.arange(len(planted))[None])
    assert found[0].tolist() == [reason for _, reason in planted]


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("reasons")) as opened:
        yield opened


def test_a_list_has_personal_reasons_and_each_is_true(rec, tmp_path):
    loaded, given = load_live(rec), Counter()
    items, neighbours = loaded.vocabularies.items, loaded.signals.covisits.neighbours.data
    rec.export(tmp_path / "interests.parquet", "interests")
    interests = pl.read_parquet(tmp_path / "interests.parquet")
    words = {item: set(title.split()[:-1]) for item, title in shop().items.select("item_id", "title").rows()}
    for answer in rec.recommend_many(USERS, explain=True, exclude_seen=False):
        assert ids(answer) == ids(rec.recommend(answer.user_id, exclude_seen=False))
        own = items.find([event["item_id"] for event in rec.history(answer.user_id)])
        for item, row in zip(answer.items, items.find(ids(answer)), strict=True):
            given[item.reason.rstrip("0123456789 ")] += 1
            if item.reason == "seen before":
                assert row in own
            elif item.reason == "goes with recent items":
                assert row in neighbours[own[-30:]]
            elif item.reason == "similar content":
                assert any(words[item.item_id] & words[items.names[one]] for one in own)
            elif item.reason == "new item":
                assert not loaded.signals.trend.known()[row]
            elif item.reason != "trending":
                vectors = interests.filter(user_id=answer.user_id)["vector"].to_numpy()
                assert (
                    item.reason == f"interest {(vectors @ loaded.weights.model.items.vectors.data[row]).argmax() + 1}"
                )
    assert min(given["goes with recent items"], given["interest"], given["similar content"], given["trending"]) > 10, (
        given
    )


def test_a_stranger_is_told_only_of_trend(rec):
    assert {item.reason for item in rec.recommend("stranger", explain=True).items} == {"trending"}
