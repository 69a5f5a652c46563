"""Stock, conditions, boosts, pins, limits and pages hold together on every path."""

import math
import random
from collections import Counter

import numpy as np
import pytest

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.retrieval import related
from freshrec.pipeline.serving import recommend
from freshrec.pipeline.serving.kinds import KINDS
from tests.shops import TINY, clicks, ids, in_category, learn_shop, shop, shop_store

CONDITIONS = {
    "price > 20": lambda item: (item["price"] or 0) > 20,
    "price <= 3": lambda item: (item["price"] or 99) <= 3,
    "brand IN ('b0', 'b1') OR brand IS NULL": lambda item: item["brand"] in ("b0", "b1", None),
    "colours = 'red'": lambda item: "red" in item["colours"],
}


def random_catalogue(rng):
    return {
        name: {
            "item_id": name,
            "price": rng.choice([None, *range(1, 40)]),
            "brand": rng.choice([None, *(f"b{n}" for n in range(9))] + ["b0"] * 8),
            "colours": rng.sample(["red", "green", "blue", "grey"], rng.randrange(3)),
            "in_stock": rng.choice([None, True, True, True, False]),
        }
        for name in [*shop().items["item_id"], *(f"shelf-{n}" for n in range(60))]
    }


def groups_of(item, column):
    return [(column, value) for value in (item[column] if column == "colours" else [item[column]]) if value]


@pytest.fixture(scope="module", params=["blend", "model", "untrained"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    if request.param == "blend":
        rec = shop_store(folder)
    elif request.param == "model":
        rec = learn_shop(f"sqlite:///{folder}/shop.db", ranker="model", base_epochs=1)
    else:
        rec = Freshrec(f"sqlite:///{folder}/shop.db", **TINY)
        rec.ingest(shop().events)
    with rec:
        yield rec


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("small", [False, True], ids=["in one round", "in many, beyond the pool"])
def test_no_item_breaks_a_rule_lists_are_full_and_pages_join_up(store, small, kind, monkeypatch):
    if small:
        for module in ("signals.trend", "serving.filters"):
            monkeypatch.setattr(f"freshrec.pipeline.{module}.POOL", 16)
        monkeypatch.setattr(related, "_LARGE", 16)
        monkeypatch.setattr(recommend, "_ROUND", 12)
    rng, own = random.Random(f"{small}{kind}"), shop().events.filter(user_id="u1")
    seen, bought = set(own["item_id"]), set(own.filter(event_type="purchase")["item_id"])
    with Freshrec(store.settings) as rec:
        for number in range(12):
            if number % 6 == 0:
                rec.items(list((items := random_catalogue(rng)).values()))
            k, where = rng.choice([1, 3, 10, 25]), rng.choice([None, *CONDITIONS])
            options = {
                "where": where,
                "boost": dict.fromkeys(rng.sample(sorted(CONDITIONS), rng.randrange(3)), rng.choice([0.01, 50])),
                "pin": dict(
                    zip(rng.sample(sorted(items), rng.choice([0, 0, 4])), rng.sample(range(1, 40), 4), strict=False)
                ),
                "max_per": dict.fromkeys(rng.sample(["brand", "colours"], rng.randrange(3)), rng.choice([1, 3, 8])),
                "among": rng.choice([None, None, rng.sample(sorted(items), 50)]),
                "diversity": rng.choice([0, 0, 0.6]),
                "untouched": rng.choice([0, 0, 1]),
                "exclude_seen": True,
                "kind": kind,
                "items": (given := rng.sample(["i1", "i2", "i34"], rng.randint(kind in ("similar", "together"), 2))),
            }
            allowed = {
                name
                for name in options["among"] or items
                if items[name]["in_stock"] is not False and (not where or CONDITIONS[where](items[name]))
            }
            ask, known = rng.choice(
                [
                    (lambda *a, **o: rec.recommend("u1", *a, **o).items, True),
                    (lambda *a, **o: list(rec.recommend_many(["u2", "u1"], *a, **o))[1].items, True),
                    (lambda *a, **o: rec.recommend("stranger", *a, **o).items, False),
                    (lambda *a, items, **o: rec.recommend_session(items, *a, **o).items, False),
                ]
            )
            if kind == "again":
                eligible = (allowed & bought) - set(given) if known else set()
            else:
                eligible = allowed - {*given, *(seen if known else ())}
            pages = [[item.item_id for item in ask(k, offset=k * page, **options)] for page in range(4)]
            check([name for page in pages for name in page], 4 * k, eligible, items, options)
            assert [item.item_id for item in ask(k, offset=k // 2 + k, **options)] == (pages[1] + pages[2])[k // 2 :][
                :k
            ]


def check(listed, wanted, eligible, items, options):
    assert len(set(listed)) == len(listed), options
    assert set(listed) <= eligible, options
    limits = options["max_per"]
    counts = Counter(group for name in listed for column in limits for group in groups_of(items[name], column))
    assert all(count <= limits[column] for (column, _), count in counts.items()), options
    if len(listed) < wanted:  # Then no other item would fit.
        for name in eligible - set(listed):
            assert any(counts[g] == limits[c] for c in limits for g in groups_of(items[name], c)), (name, options)
    for name, place in options["pin"].items():
        if name in eligible and not limits and place <= len(listed) == wanted:
            assert listed[place - 1] == name, options


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        opened.items([{"item_id": f"i{n}", "price": n, "brand": f"b{n % 3}"} for n in range(1, 101)])
        yield opened


def test_pages_of_any_size_are_parts_of_one_list(rec):
    whole = rec.recommend("u1", 60, max_per={"brand": 22}).items
    for offset, k in ((0, 7), (7, 30), (37, 23)):
        assert rec.recommend("u1", k, offset=offset, max_per={"brand": 22}).items == whole[offset : offset + k]


def test_a_boost_multiplies_the_odds(rec):
    plain, boosted = (
        {
            item.item_id: item.score
            for item in rec.recommend("u1", 100, boost=boost, among=shop().items["item_id"]).items
        }
        for boost in ({}, {"brand = 'b0'": 3, "price > 50": 0.5})
    )
    for name, score in boosted.items():
        factor = (3 if int(name[1:]) % 3 == 0 else 1) * (0.5 if int(name[1:]) > 50 else 1)
        assert score == pytest.approx(plain[name] + math.log(factor), abs=1e-3)
    assert len(boosted) > 50


def test_a_narrow_condition_or_a_strong_boost_reaches_past_the_pool_and_stays_personal(rec, monkeypatch):
    for module in ("signals.trend", "serving.filters"):
        monkeypatch.setattr(f"freshrec.pipeline.{module}.POOL", 16)
    rec.ingest(clicks("camper", in_category("Camping")[:2]))
    rare = [item for item in ids(rec.recommend("stranger", 200))[::-1] if item not in in_category("Camping")][:3]
    own = in_category("Camping")[2]
    condition = {"params": {"ids": [*rare, own]}, "exclude_seen": True}
    assert ids(rec.recommend("camper", 9, where="item_id IN :ids", **condition))[0] == own
    assert set(ids(rec.recommend("camper", 4, boost={"item_id IN :ids": 1e6}, **condition))) == {*rare, own}


@pytest.mark.parametrize("values", [(False, True), (0, 3), ("No", "soon"), ("0", "lots")])
def test_stock_and_prices_count_in_the_next_answer(rec, values):
    first, second, third = ids(rec.recommend("u1", 3, where="price > 0"))
    rec.items([{"item_id": first, "in_stock": values[0]}, {"item_id": second, "in_stock": values[1]}])
    assert ids(rec.recommend("u1", 2, where="price > 0")) == [second, third]
    rec.items([{"item_id": first, "in_stock": values[1]}, {"item_id": second, "price": 0}])
    assert ids(rec.recommend("u1", 2, where="price > 0")) == [first, third]


def test_a_strong_boost_lifts_all_its_items_for_anyone_even_those_with_no_event(rec):
    rec.items([{"item_id": f"promo {n}", "promo": True} for n in range(150)])
    for user in ("u1", "stranger"):
        pages = [ids(rec.recommend(user, 50, offset=offset, boost={"promo": 1e6})) for offset in (0, 50)]
        assert np.mean([item.startswith("promo") for page in pages for item in page]) > 0.75


def test_a_pin_may_be_an_unknown_one_of_the_callers_items_and_a_mistyped_one_is_named(rec):
    assert ids(rec.recommend("stranger", among=["i1", "theirs"], pin={"theirs": 1})) == ["theirs", "i1"]
    assert rec.recommend("u1", pin={"typo": 1}).unmatched == {"pin": ["typo"]}


def test_item_is_the_one_that_similar_starts_from_as_it_is_now(rec):
    for price in (10, 4):
        rec.items([{"item_id": "i50", "price": price}])
        alike = rec.similar("i50", where="price < item.price", fields=["price"])
        assert sorted(item.fields["price"] for item in alike) == list(range(1, price))


def test_a_pin_says_so_and_ends_a_list_that_is_too_short_for_its_place(rec):
    items = rec.recommend("stranger", among=["i1", "i2", "i3"], pin={"i1": 10, "i4": 1}, explain=True).items
    assert [(item.item_id, item.reason, item.score) for item in items][2:] == [("i1", "pinned", items[1].score)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_per": {"maker": 1}}, "no column 'maker'"),
        ({"max_per": {"maker": 1}, "among": []}, "no column 'maker'"),
        ({"fields": "maker"}, "no column 'maker'"),
        ({"boost": {"maker = 1": 2}}, "no column 'maker'"),
        ({"boost": {"price > 1": 0}}, "boost"),
        ({"boost": "price > 1"}, "boost"),
        ({"boost": "{no json}"}, "boost"),
        ({"max_per": 3}, "max_per"),
        ({"pin": {"i1": 0}}, "pin"),
        ({"pin": {"i1": 2, "i2": 2}}, "two items at one place"),
        ({"params": {"a": {"b": 1}}}, "params"),
        ({"where": "price > 1" + " " * 4000}, "where"),
        ({"offset": 900, "diversity": 1}, "at most 25 times k"),
        ({"offset": -1}, "offset must be from 0"),
    ],
)
def test_a_bad_rule_is_refused_by_name(rec, options, message):
    with pytest.raises(FreshrecError, match=message):
        rec.recommend("u1", **options)
