"""What each kind of list is for. test_rules.py holds every kind in the registry to the request's rules."""

import numpy as np
import pytest

from freshrec import Freshrec, FreshrecError, NotFoundError
from freshrec.pipeline.serving.kinds import KINDS
from freshrec.pipeline.settings.units import DAY, HOUR
from tests.shops import END, TINY, clicks, ids, shop_store, week

START = END - 56 * DAY
MEALS = [("pasta", "sauce"), ("chips", "dip"), ("tea", "biscuits"), ("rice", "curry"), ("bread", "jam")]
BRANDS = "abcdef"


def grocery():
    """Simulated: each basket has two meals, and each part of a meal is of the shopper's own brand."""
    rng = np.random.default_rng(0)
    for shopper in range(90):
        for day in rng.choice(56, 6, replace=False).tolist():
            goods = [f"{part}-{BRANDS[shopper % 6]}" for meal in rng.permutation(MEALS)[:2] for part in meal]
            yield from clicks(f"s{shopper}", goods, START + day * DAY + int(rng.integers(11 * HOUR)))
        # Milk lasts for a week, and soap for four.
        for item, days in (("milk", 7), ("soap", 28)):
            for day in range(shopper % days, 56, days):
                yield from clicks(f"s{shopper}", [item], START + day * DAY + int(rng.integers(12 * HOUR, DAY)))


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with Freshrec(f"sqlite:///{tmp_path_factory.mktemp('kinds')}/shop.db", **TINY | {"queries": 200}) as opened:
        parts = [part for meal in MEALS for part in meal]
        opened.items([{"item_id": f"{part}-{one}", "categories": ["Food", part]} for part in parts for one in BRANDS])
        opened.replay(list(grocery()), window="7d", last=2)
        yield opened


@pytest.mark.parametrize("kind", KINDS)
def test_a_user_gets_the_same_alone_and_in_a_batch_with_a_reason_for_each_item(rec, kind):
    options, users = {"kind": kind, "items": ["tea-a"], "explain": True}, ["s1", None, "s2", "stranger"]
    together = list(rec.recommend_many(users, 8, **options))
    assert [answer.user_id for answer in together] == users
    for user, answer in zip(users, together, strict=True):
        assert ids(rec.recommend(user, 8, **options)) == ids(answer)
        assert bool(answer.items) == (kind != "again" or user in ("s1", "s2"))
        assert all(item.reason for item in answer.items)
        assert (scores := [item.score for item in answer.items]) == sorted(scores, reverse=True)


@pytest.mark.parametrize("kind", KINDS)
def test_all_but_trending_are_personal(rec, kind):
    lists = {tuple(ids(one)) for one in rec.recommend_many(["s1", "s2", "s3", "s4"], kind=kind, items=["tea-a"])}
    assert (len(lists) == 1) == (kind == "trending")


def test_similar_gives_substitutes_and_together_gives_complements(rec):
    for first, second in MEALS:
        similar, together = (
            rec.recommend(None, 5, kind=kind, items=[f"{first}-a"]) for kind in ("similar", "together")
        )
        assert {name.partition("-")[0] for name in ids(similar)} == {first}
        assert ids(together)[0] == f"{second}-a"
        assert not set(ids(similar)) & set(ids(together))


def test_together_answers_for_each_part_of_a_cart(rec):
    assert set(ids(rec.recommend(None, 2, kind="together", items=["tea-b", "rice-b"]))) == {"biscuits-b", "curry-b"}


def test_again_lists_only_what_was_had_and_most_often_had_first(rec):
    for user in ("s0", "s7", "s14"):  # Their last milk is a week old.
        listed = ids(rec.recommend(user, 50, kind="again"))
        assert set(listed) == {event["item_id"] for event in rec.history(user)}
        assert listed[0] == "milk"
        assert "milk" not in ids(rec.recommend(user, 50, kind="again", items=["milk"]))
    assert rec.recommend("stranger", kind="again", items=["milk"]).items == []


def test_new_lists_the_newest_arrivals_first_and_none_before_its_date(rec):
    dates = {"last-month": END - 30 * DAY, "yesterday": END - DAY, "next-century": END + 40_000 * DAY}
    rec.items([{"item_id": name, "categories": ["Food"], "available_from": at} for name, at in dates.items()])
    listed = ids(rec.recommend("s1", 100, kind="new"))
    assert listed[:2] == ["yesterday", "last-month"]
    assert "next-century" not in listed


def test_a_kind_that_is_unknown_or_lacks_its_items_is_refused(rec):
    with pytest.raises(FreshrecError, match=r"no kind 'best'.*for-you, again"):
        rec.recommend("s1", kind="best")
    with pytest.raises(FreshrecError, match="together needs items"):
        rec.recommend("s1", kind="together")
    with pytest.raises(NotFoundError, match="'typo'"):
        rec.recommend("s1", kind="similar", items=["typo"])
    answer = rec.recommend("s1", 3, kind=" Together", items=["typo"])
    assert (len(answer.items), answer.unmatched) == (3, {"items": ["typo"]})


def test_an_audience_is_of_those_whose_taste_the_item_fits(rec):
    found = rec.audience("jam-c", 10)
    assert [int(one.user_id[1:]) % 6 for one in found] == [2] * 10
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    assert len(rec.audience("jam-c")) == 90
    buyers = {event["user_id"] for event in grocery() if event["item_id"] == "jam-c"}
    assert {one.user_id for one in rec.audience("jam-c", exclude_seen=True)} == {f"s{n}" for n in range(90)} - buyers
    with pytest.raises(NotFoundError, match="is in no list"):
        rec.audience("typo")
    rec.exclude(found[0].user_id)
    assert found[0].user_id not in {one.user_id for one in rec.audience("jam-c")}


def test_an_undated_item_that_never_sells_does_not_stay_new(tmp_path):
    with shop_store(tmp_path) as rec:
        rec.items([{"item_id": "undated", "categories": ["Camping"]}])
        assert "undated" in ids(rec.recommend(None, 3, kind="new"))
        for number in (0, 1):
            rec.ingest(week(number))
            rec.refresh(flush=True)
        rec.items([{"item_id": "dated", "categories": ["Camping"], "available_from": END + 11 * DAY}])
        assert ids(rec.recommend(None, 2, kind="new", among=["dated", "undated"])) == ["dated", "undated"]
