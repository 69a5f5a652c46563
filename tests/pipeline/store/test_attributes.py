import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.store.catalogue import current_revision, read_items, upsert_items
from tests.catalogues import reasons, revision, stored_items


@pytest.fixture
def rec(store_url):
    with Freshrec(store_url) as opened:
        yield opened


def test_only_a_change_of_value_takes_a_revision(rec):
    rec.items([{"id": item, "price": 3.5, "sizes": "S|M", "vector": [1, 0]} for item in "abcd"])
    before = revision(rec)
    assert rec.items([{"id": "a", "price": "3.50", "sizes": ["S", "M"], "vector": [1.0, 0], "x": None}]).changed == 0
    assert revision(rec) == before
    updates = [{"id": "b", "price": "3.50", "sizes": "S"}, {"id": "c", "vector": [0, 1]}, {"id": "d", "price": ""}]
    assert rec.items([{"id": "a", "price": 3.5}, *updates]).changed == 3
    assert stored_items(rec, before).rows() == [
        ("b", 3.5, ["S"], [1, 0]),
        ("c", 3.5, ["S", "M"], [0, 1]),
        ("d", None, ["S", "M"], [1, 0]),
    ]


def test_a_column_widens_without_loss_and_narrows_when_it_is_corrected(rec):
    rec.items([{"id": "a", "price": "1.1"}, {"id": "b", "price": 2}, {"id": "other", "list_price": 5}])
    rec.items([{"id": "a", "price": "1.10"}])
    before = revision(rec)
    loaded = rec.items([{"id": "c", "price": "ask"}])
    assert (loaded.changed, loaded.notes) == (1, ["price is text, because 1 of its 3 values is not a number."])
    assert stored_items(rec, before)["price"].to_list() == ["1.10", "2", "ask"]
    assert rec.items([{"id": "c", "price": None}]).attributes == {"price": "number"}
    assert stored_items(rec)["price"].to_list() == [1.1, 2, None, None]


def test_a_reader_gets_the_items_again_when_many_attributes_change_type_at_once(rec):
    names = [f"c{n}" for n in range(50)]
    rec.items([{"id": "a"} | dict.fromkeys(names, 2), {"id": "bare"}])
    before = revision(rec)
    rec.items([{"id": "b"} | dict.fromkeys(names, "x")])
    assert stored_items(rec, before).rows() == [("a", *"2" * 50), ("b", *"x" * 50)]


def test_any_text_comes_back_from_the_store(rec):
    texts = ['"quoted", \\ 100%', "two\nlines\tand a tab", "k=v:w", "日本語 🙂", "\\."]
    rec.items([{"id": n, "Größe": text, "z": "nul\0\x1e"} for n, text in enumerate(texts)])
    assert stored_items(rec)["größe"].to_list() == texts


def test_replacing_the_vectors_moves_the_store_to_another_length(rec):
    rec.items([{"id": item, "brand": "A", "vector": [1, 2]} for item in "ab"])
    new, before = [{"id": "a", "vector": [1, 0, 0]}], revision(rec)
    assert rec.items(new).rejected == 1
    assert "has 3 numbers, but the catalogue's have 2" in reasons(rec)["record 0"]
    with pytest.raises(FreshrecError, match=r"no vector that can be stored \(record 1: vector holds text"):
        rec.items([{"id": "a", "brand": "B"}, {"id": "b", "vector": "?"}], replace_vectors=True)
    assert revision(rec) == before
    assert rec.items(new, replace_vectors=True).notes[0].endswith("has none for them: 1.")
    assert stored_items(rec, before).rows() == [("a", "A", [1, 0, 0]), ("b", "A", None)]
    assert rec.items(new, replace_vectors=True).changed == 0


def test_a_load_that_was_checked_before_another_length_was_stored_is_refused(rec):
    rec.items([{"id": "a", "vector": [1, 2]}])
    late = pl.DataFrame({"item_id": ["b"], "vector": pl.Series([[1]], dtype=pl.List(pl.Float32))})
    with pytest.raises(ConflictError, match="vectors of 2"), rec.store.write() as conn:
        upsert_items(conn, late)


VALUES = {
    "price": [1, 2.5, "2.50", "007", None],
    "sold": ["01/02/2024", "25/12/2024", "12/25/2024", "2024-03-04", None],
    "new": [True, "no", 0, 1, ""],
    "sizes": ["S", "S|M", ["L"], 4, []],
    "vector": [[1, 2], [0, 0], None],
}


@pytest.mark.parametrize("seed", range(4))
def test_a_reader_that_follows_any_updates_ends_with_what_one_load_of_the_last_values_gives(rec, tmp_path, seed):
    rng, last, followed = random.Random(seed), {}, Catalogue()
    for _ in range(15):
        records = [
            {"id": rng.choice("abc")} | {name: rng.choice(VALUES[name]) for name in rng.sample(list(VALUES), 2)}
            for _ in range(rng.randint(1, 3))
        ]
        assert rec.items(records).rejected == 0
        for record in records:
            last[record["id"]] = last.get(record["id"], {}) | record
        with rec.store.read() as conn:
            followed = followed.updated(read_items(conn, followed.revision), current_revision(conn))
            assert_frame_equal(followed.items.sort("item_id"), read_items(conn))
    with Freshrec(f"sqlite:///{tmp_path / 'other.db'}") as other:
        assert other.items(rng.sample(list(last.values()), len(last))).attributes == followed.attributes
        assert_frame_equal(stored_items(other), stored_items(rec))
