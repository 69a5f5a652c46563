"""A repeated request is answered from the cache, and never with what a new ranking would not give."""

import time

import msgspec
import numpy as np

from freshrec.http.answer_cache import AnswerCache
from freshrec.http.follower import CachedUser
from freshrec.pipeline.serving.answers import Item, Recommendation
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import SECOND, wall_clock
from freshrec.pipeline.store.memories import NO_ROW
from tests.shops import END, clicks, ids, metric, serving, shop_store, week
from tests.streams import wait_until

USERS = ("u1", "u2", "stranger")


def test_after_every_kind_of_change_a_cached_answer_is_what_a_new_ranking_gives(tmp_path):
    with shop_store(tmp_path) as rec, serving(rec) as client:

        def served():
            return [client.get(f"/recommend/{user}?explain=false").json() for user in USERS]

        def first():
            return ids(client.get("/recommend/u1"))[0]

        for change in (
            lambda: rec.ingest(clicks("u1", [first()], END)),
            lambda: rec.ingest([event for n in range(40) for event in clicks(f"fan-{n}", ["i150"], END + SECOND)]),
            lambda: rec.items([{"item_id": first(), "hidden": True}]),
            lambda: rec.merge("u3", "u1"),
            lambda: (rec.ingest(week(0, 50)), rec.refresh(flush=True)),
            rec.rollback,
            lambda: rec.forget("u2"),
        ):
            before, repeated = served(), metric(client, "freshrec_repeated_lists_total")
            assert served() == before
            assert metric(client, "freshrec_repeated_lists_total") == repeated + len(USERS)
            change()
            expected = [msgspec.json.decode(msgspec.json.encode(rec.recommend(user))) for user in USERS]
            assert expected != before
            wait_until(lambda expected=expected: list(map(outline, served())) == list(map(outline, expected)))


def outline(answer):
    scores = np.array([item["score"] for item in answer["items"]]).round(2).tolist()
    return [item["item_id"] for item in answer["items"]], scores[0], answer["version"], answer["source"]


def test_an_item_leaves_a_cached_list_when_its_time_is_up(tmp_path):
    with shop_store(tmp_path) as rec, serving(rec) as client:
        client.post("/events", json=clicks("ada", ["i1"], wall_clock())).raise_for_status()
        first, until = ids(client.get("/recommend/u1"))[0], wall_clock() + 2 * SECOND
        client.post("/items", json=[{"item_id": first, "available_until": until}]).raise_for_status()
        assert first in ids(client.get("/recommend/u1")) or wall_clock() >= until
        time.sleep(max(until - wall_clock(), 0) / SECOND)
        assert first not in ids(client.get("/recommend/u1"))


def test_the_cache_is_bounded_and_follows_what_a_user_was_shown():
    cache, request = AnswerCache(100_000), Request()
    answer = Recommendation("ada", [Item("i1", 0.0)] * 20, 1, "personal")
    for n in range(500):
        user = CachedUser(NO_ROW, None, wall_clock() + 60 * SECOND)
        cache.keep(1, request, {str(n): user}, {str(n): answer})
        assert cache.size < 110_000
    assert [cache.get(1, request, name) for name in ("0", "499")] == [None, answer]
    assert (cache.get(2, request, "499"), cache.get(1, Request(k=5), "499")) == (None, None)
    user.expires_at = 0
    assert cache.get(1, request, "499") is None
