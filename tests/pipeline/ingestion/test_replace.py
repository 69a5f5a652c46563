"""`items --replace`: the input is the whole catalogue."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.ingestion.parser import frames
from freshrec.pipeline.store import needs
from freshrec.pipeline.store.catalogue import current_revision, read_items
from tests.shops import END, TINY, clicks, ids, load_live, serving, shop, shop_store, week
from tests.streams import wait_until

FULL = {"title": "Tent", "categories": ["Camping"], "domain": "gear", "hidden": True, "available_until": END}


@pytest.fixture
def rec(store_url):
    with Freshrec(store_url, **TINY) as opened:
        opened.items([{"item_id": name, **FULL, "vector": [1, 2], "price": 5, "brand": "Acme"} for name in "abcd"])
        yield opened


def stored(rec, after=0):
    with rec.store.read() as conn:
        return read_items(conn, after)


def revision(rec):
    with rec.store.read() as conn:
        return current_revision(conn)


@pytest.mark.parametrize("cells_at_once", [4, 1000], ids=["a row a chunk", "one chunk"])
def test_the_catalogue_is_as_if_only_this_input_had_been_loaded(rec, tmp_path, monkeypatch, cells_at_once):
    monkeypatch.setattr(frames, "_CELLS_AT_ONCE", cells_at_once)
    table = pl.DataFrame({"item_id": list("abea"), "price": [1, None, 3, 4], "vector": [[1.0, 2, 3], None] * 2})
    records = [{"item_id": "a", "title": "Mat", "size": 2}, {"item_id": "b"}, {"item_id": "a", "domain": "home"}]
    for number, (source, dropped) in enumerate([(table, 2), (records, 1)]):
        assert rec.items(source, replace=True).dropped == dropped
        with Freshrec(f"sqlite:///{tmp_path}/{number}.db") as fresh:
            fresh.items(source)
            assert_frame_equal(stored(rec), stored(fresh))


def test_the_same_input_again_changes_nothing(rec):
    source = [{"item_id": name, "price": 5} for name in "abc"]
    rec.items(source, replace=True)
    before, again = revision(rec), rec.items(source, replace=True)
    assert (again.changed, again.dropped, again.notes, revision(rec)) == (0, 0, [], before)


def test_a_dropped_item_reaches_readers_as_hidden_and_empty_and_comes_back_when_loaded(rec):
    before, followed = revision(rec), Catalogue().updated(stored(rec), 1)
    rec.items([{"item_id": name, "price": 5} for name in "abc"], replace=True)
    followed = followed.updated(stored(rec, before), 2)
    assert followed.attributes == {"price": "number"}
    assert followed.items.row(3) == ("d", None, [], None, True, None, None, None)
    before = revision(rec)
    assert rec.items([{"item_id": "d"}]).changed == 1
    assert stored(rec, before).rows() == [("d", None, [], None, False, None, None, None)]


@pytest.mark.parametrize(
    ("source", "message", "forced"),
    [
        ([{"item_id": "a"}], "lacks 3 of the catalogue's 4 items", ["a"]),
        ([*({"item_id": n} for n in "abc"), {"item_id": "d", "hidden": "?"}], "record 3: hidden is", list("abc")),
    ],
)
def test_an_input_that_looks_broken_needs_force(rec, source, message, forced):
    before = stored(rec), revision(rec)
    with pytest.raises(FreshrecError, match=f"{message}.*--force"):
        rec.items(source, replace=True)
    assert_frame_equal(stored(rec), before[0])
    assert (revision(rec), rec.status().whole_catalogue, rec.rejects()) == (before[1], False, [])
    loaded = rec.items(source, replace=True, force=True)
    assert (stored(rec)["item_id"].to_list(), len(rec.rejects())) == (forced, loaded.rejected)


def test_an_input_with_no_item_and_force_alone_are_refused(rec, tmp_path):
    (tmp_path / "empty.csv").write_text("item_id,title\n")
    for source in (tmp_path / "empty.csv", [], [{"title": "No id"}]):
        with pytest.raises(FreshrecError, match=r"no item that can be stored|empty but for its header"):
            rec.items(source, replace=True, force=True)
    with pytest.raises(FreshrecError, match="only applies to --replace"):
        rec.items([{"item_id": "a"}], force=True)
    assert len(stored(rec)) == 4


def test_status_gives_the_share_of_the_newest_events_that_the_catalogue_covers(rec, monkeypatch):
    assert rec.status().catalogue_coverage is None
    rec.ingest(clicks("ada", list("xxxxabdy")))
    assert rec.status().catalogue_coverage == 3 / 8
    monkeypatch.setattr(needs, "EVENTS_LOOKED_AT", 4)
    rec.items([{"item_id": name} for name in "abc"], replace=True)
    assert rec.status().catalogue_coverage == 2 / 4


def test_before_any_version_a_replacement_that_changes_no_item_still_ends_unlisted_ones(store_url):
    with Freshrec(store_url, **TINY) as rec:
        rec.items([{"item_id": "a"}, {"item_id": "b"}])
        rec.ingest(clicks("ada", list("abxyz")))
        assert len(ids(rec.recommend("bob"))) == 5
        assert rec.items([{"item_id": "a"}, {"item_id": "b"}], replace=True).changed == 0
        assert sorted(ids(rec.recommend("bob"))) == ["a", "b"]


def test_only_catalogue_items_are_served_on_every_path_and_replica(tmp_path):
    def all_served(rec):
        among = ["i1", "i2", "i70", "i71", "unlisted", "unheard-of"]
        lists = [
            *rec.recommend_many(["u1", "stranger"], 1000, untouched=5, exclude_seen=False),
            rec.recommend("u1", among=among, pin={"i70": 1, "unheard-of": 2}, exclude_seen=False),
            rec.recommend("u1", 1000, where="title IS NULL OR title <> ''"),
            rec.recommend_session(["i70", "unlisted"], 1000),
        ]
        others = [*rec.similar("i1", 1000), *(item for one in rec.interests("u1") for item in one.items)]
        return {item for one in lists for item in ids(one)} | {item.item_id for item in others}

    kept = shop().items.filter(pl.col("item_id").str.slice(1).cast(int) <= 60)
    listed = set(kept["item_id"])
    with shop_store(tmp_path) as rec, serving(rec) as client:
        rec.ingest(clicks("ada", ["unlisted"]))
        assert {"i70", "unlisted", "unheard-of"} <= all_served(rec)
        rec.items(kept, replace=True)
        rec.ingest(clicks("ada", ["unlisted-too"]))
        for _ in range(2):
            with Freshrec(rec.settings) as cold:
                assert all_served(rec) == all_served(cold) == listed
            wait_until(lambda: set(ids(client.get("/recommend/stranger?k=1000&untouched=5"))) == listed, 5)
            rec.ingest(week(0))
            rec.refresh(flush=True)
        signals = load_live(rec).signals
        assert (signals.content.offered_until(signals.items.find(["i1", "i70"])) > 0).tolist() == [True, False]
        rec.items([{"item_id": "i70"}, {"item_id": "unlisted"}])
        assert all_served(rec) == listed | {"i70", "unlisted"}
