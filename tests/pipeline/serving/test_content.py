"""What the catalogue says of an item counts in the next answer, whether or not the item has an event."""

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, NotFoundError
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.schemas import ITEM_SCHEMA
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.serving.labels import label_groups
from freshrec.pipeline.settings.units import DAY, wall_clock
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.signals.trend import Trend
from tests.shops import END, TINY, clicks, ids, in_category, load_live, shop, shop_store, week

TENT = {"item_id": "tent", "title": "Tent 9000", "categories": ["Camping"]}
THEMES = sorted(shop().items["categories"].list.first().unique())


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        opened.ingest(clicks("camper", in_category("Camping")[:3]) + clicks("cook", in_category("Kitchen")[:3]))
        yield opened


def reasons(rec, user, k=8, **options):
    return {item.item_id: item.reason for item in rec.recommend(user, k, explain=True, **options).items}


def test_an_item_with_no_event_reaches_those_whom_it_suits_and_follows_its_changes(rec):
    version = rec.status().live_version
    rec.items([TENT])
    assert reasons(rec, "camper")["tent"] == "similar content"
    assert "tent" not in reasons(rec, "cook", 10) | reasons(rec, "stranger", 20)
    assert reasons(rec, "stranger", 1000)["tent"] == "new item"

    rec.items([TENT | {"title": "Skillet 9000", "categories": ["Kitchen"]}])
    assert "tent" in reasons(rec, "cook")
    assert "tent" not in reasons(rec, "camper", 10)
    assert rec.status().live_version == version


@pytest.mark.parametrize(
    "change", [{"hidden": True}, {"available_from": wall_clock() + DAY}, {"available_until": END - DAY}]
)
def test_an_item_that_is_not_on_offer_is_in_no_list(rec, change):
    rec.items([TENT | change])
    assert "tent" not in reasons(rec, "camper", 1000)


def test_it_is_listed_through_refreshes_rollbacks_and_restarts(rec):
    rec.items([TENT])
    for step in (lambda: rec.refresh(flush=True), rec.rollback, rec.retrain):
        rec.ingest(week(0))
        step()
        with Freshrec(rec.settings) as cold:
            assert "tent" in reasons(rec, "camper", 10)
            assert reasons(rec, "camper", 10).keys() == reasons(cold, "camper", 10).keys()


def test_untouched_still_keeps_its_places(rec):
    rec.items([TENT, *({"item_id": f"odd {n}"} for n in range(40))])
    usual, listed = reasons(rec, "camper", 10), reasons(rec, "camper", 10, untouched=2)
    assert "tent" in list(usual)[:8]
    assert list(listed.items())[:8] == list(usual.items())[:8]
    assert list(listed.values())[8:] == ["new item"] * 2


def test_untouched_gets_all_its_places_even_if_one_of_them_was_earned(rec):
    rec.items([TENT, {"item_id": "odd"}])
    k = list(reasons(rec, "camper")).index("tent") + 1
    among = [*ids(rec.recommend("camper", k + 3)), "odd"]
    assert {"tent", "odd"} <= reasons(rec, "camper", max(k, 2), untouched=2, among=among).keys()


def test_every_one_of_many_new_items_reaches_someone_and_hidden_ones_crowd_out_none(rec):
    tents, users = [f"tent {n}" for n in range(100)], [f"camper {n}" for n in range(200)]
    rec.items([TENT | {"item_id": item} for item in tents])
    rec.items([TENT | {"item_id": f"draft {n}", "hidden": True} for n in range(100)])
    rec.ingest([event for user in users for event in clicks(user, in_category("Camping")[:3])])
    assert set(tents) <= {item for answer in rec.recommend_many(users, 20) for item in ids(answer)}


def test_a_catalogue_full_of_items_that_no_one_wants_does_not_take_over_the_lists(rec):
    users = [f"u{n}" for n in range(1, 60)]
    rec.items([{"item_id": f"dead {n}", "title": f"Deluxe Thing {n}", "categories": ["Sundry"]} for n in range(300)])
    assert np.mean([item.startswith("dead") for one in rec.recommend_many(users, 10) for item in ids(one)]) < 0.01


def test_what_every_item_has_makes_none_alike(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec:
        rec.items([{"item_id": f"i{n}", "title": f"Product {n}", "currency": "USD"} for n in range(102)])
        rec.replay(shop().events, window="7d", last=1)
        assert "similar content" not in {item.reason for item in rec.similar("i1", 50, explain=True)}
        assert rec.recommend_session(["i101"], exclude_seen=True).source == "trending"
        assert {one.label for one in rec.interests("u1")} == {None}


@pytest.mark.parametrize(("dated", "late", "found"), [(False, True, False), (False, False, True), (True, True, True)])
def test_a_scored_query_is_offered_a_new_item_only_if_it_was_there_at_the_time(rec, dated, late, found):
    items = [TENT | {"available_from": END if dated else None}]
    if not late:
        rec.items(items)
    rec.refresh(flush=True)
    rec.ingest(clicks("camper", ["tent"], END + 8 * DAY))
    rec.items(items)
    assert rec.refresh(flush=True)[-1].metrics["next_window_recall"] == found


def test_keep_items_drops_only_what_the_catalogue_does_not_offer(tmp_path):
    with shop_store(tmp_path, keep_items="3d") as rec:
        gone, kept = in_category("Camping") + in_category("Tools"), in_category("Kitchen")
        rec.items([{"item_id": item, "hidden": True} for item in gone] + [{"item_id": f"x{n}"} for n in range(1000)])
        rec.ingest(week(0).remove(pl.col("item_id").is_in(gone + kept)))
        rec.refresh(flush=True)
        items = load_live(rec).vocabularies.items
        assert (items.find(gone).any(), items.find(kept).all()) == (False, True)


def test_similar_and_a_session_work_from_an_item_with_no_event(rec):
    with pytest.raises(NotFoundError, match="no content"):
        rec.similar("tent")
    rec.items([TENT])
    camping = set(shop().items.filter(pl.col("categories").list.contains("Camping"))["item_id"])
    alike = rec.similar("tent", 3, explain=True)
    assert {item.item_id for item in alike} <= camping
    assert {item.reason for item in alike} == {"similar content"}
    answer = rec.recommend_session(["tent"], 5)
    assert answer.source == "personal"
    assert len(set(ids(answer)) & camping) >= 3


def test_a_label_has_what_sets_its_items_apart_and_differs_from_the_others():
    titles = {"a": "The red shoe", "b": "The blue shoe", "c": "The red hat", "d": "The warm hat 2", "e": "The 2"}
    items = [{"item_id": item, "title": title, "categories": [], "hidden": False} for item, title in titles.items()]

    def labels(*groups):
        catalogue, content = (
            Catalogue(pl.DataFrame(items, ITEM_SCHEMA)),
            Content(tables := Tables(), Trend(tables, None)),
        )
        content.describe(catalogue.items, 1)
        return label_groups([list(group) for group in groups], catalogue, content)

    assert [label and label.split(", ")[0] for label in labels("ab", "cd", "z", "")] == ["shoe", "hat", None, None]
    for item in items:
        item["categories"] = ["All", "Wear"] if item["item_id"] < "e" else ["All"]
    first, second = labels("ab", "cd")
    assert first.startswith("Wear")
    assert (second.startswith("Wear"), second == first) == (True, False)


def unspaced(alphabet):
    def describe(theme, rng):
        own = "".join(alphabet[(7 * theme + 3 * n * (1 + theme // 9)) % len(alphabet)] for n in range(5))
        return {"title": "".join(rng.choice(list(alphabet), 2)) + own + rng.choice(list(alphabet))}

    return describe


def embedded(length):
    def describe(theme, rng):
        return {"vector": (5 + np.random.default_rng(theme).normal(size=length) + rng.normal(0, 0.3, length)).tolist()}

    return describe


DESCRIPTIONS = {
    "Chinese": unspaced("".join(map(chr, range(0x4E00, 0x4E00 + 211)))),
    "Thai": unspaced("".join(map(chr, range(0x0E01, 0x0E01 + 43)))),
    "empty titles": lambda theme, rng: {"title": rng.choice(["", " ", "-"]), "categories": [str(theme)]},
    "a text attribute": lambda theme, rng: {"maker": f"maker {theme}", "sku": f"x{rng.integers(10**9)}"},
    "short vectors": embedded(16),
    "long vectors": embedded(768),
}


@pytest.mark.parametrize("describe", DESCRIPTIONS.values(), ids=DESCRIPTIONS)
def test_any_one_kind_of_content_is_enough_to_place_new_items(describe, sqlite_url):
    rng, themes = np.random.default_rng(0), shop().items.select("item_id", pl.col("categories").list.first()).rows()
    with Freshrec(sqlite_url, **TINY) as rec:
        assert not rec.items(
            [{"item_id": item} | describe(THEMES.index(theme), rng) for item, theme in themes]
        ).rejected
        rec.replay(shop().events, window="7d", last=1)
        rec.items([{"item_id": f"new {theme}"} | describe(number, rng) for number, theme in enumerate(THEMES)])
        lists = {theme: ids(rec.recommend_session(in_category(theme)[:3], 20)) for theme in THEMES}
        assert np.mean([f"new {theme}" in listed for theme, listed in lists.items()]) > 0.8
        assert np.mean([sum(item.startswith("new") for item in listed) for listed in lists.values()]) < 4


def test_with_no_catalogue_no_item_is_new_and_no_interest_has_a_label(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec:
        rec.replay(shop().events, window="7d", last=1)
        listed = reasons(rec, "u1", 1000)
        assert listed.keys() <= set(shop().events["item_id"])
        assert not {"similar content", "new item"} & set(listed.values())
        assert {one.label for one in rec.interests("u1")} == {None}
