import gzip
import json
import random

import pytest

from freshrec import Freshrec
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.events import newest_batch


def log_of(rows):
    lines = (f"u{n % 7},i{n},{'never' if n % 100 == 99 else 1_700_000_000 + n}\n" for n in range(rows))
    return "user_id,item_id,timestamp\n" + "".join(lines)


@pytest.fixture
def rec(tmp_path, monkeypatch):
    monkeypatch.setattr("freshrec.producers.lines.BLOCK_CHARS", 1000)
    with Freshrec(f"sqlite:///{tmp_path / 'store.db'}") as rec:
        yield rec


def test_a_long_file_commits_a_few_chunks_at_a_time_and_loses_nothing(rec, tmp_path):
    (path := tmp_path / "log.csv").write_text(log_of(4000))
    counts = rec.ingest(path)
    assert (counts.accepted, counts.duplicates, counts.rejected) == (3960, 0, 40)
    with rec.store.read() as conn:
        assert 3 < path.stat().st_size / 1000 / newest_batch(conn) <= 5


def test_a_file_that_is_cut_short_is_stored_up_to_the_line_that_the_error_names(rec, tmp_path):
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(log_of(8000).encode())[:-1000])
    with pytest.raises(FreshrecError, match="cut short") as error:
        rec.ingest(path)
    line = int(str(error.value).partition("after line ")[2].split()[0])
    assert rec.status().events + rec.status().rejects == line - 1 > 4000


def catalogue(rec):
    with rec.store.read() as conn:
        return read_items(conn).select("item_id", "title", "hidden").rows()


@pytest.mark.parametrize("way", ["records", "JSON lines"])
@pytest.mark.parametrize("seed", range(3))
def test_each_field_of_an_item_takes_the_last_value_that_was_given(store_url, tmp_path, way, seed):
    rng, expected = random.Random(seed), {item: {"title": "old", "hidden": True} for item in "abcdefgh"}
    choices = {"title": ["x", "y", None], "hidden": [True, False]}
    records = [
        {"item_id": rng.choice("abcdefgh")}
        | {name: rng.choice(choices[name]) for name in rng.sample(list(choices), rng.randrange(3))}
        for _ in range(20)
    ]
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, records)))
    with Freshrec(store_url) as rec:
        rec.items([{"item_id": item} | fields for item, fields in expected.items()])
        rec.items(records if way == "records" else path)
        for record in records:
            expected[record["item_id"]] |= record
        assert catalogue(rec) == [(item, one["title"], one["hidden"]) for item, one in expected.items()]


def test_an_items_file_that_is_cut_anywhere_in_its_last_row_unhides_nothing(sqlite_url, tmp_path):
    text, path = "item_id,title,hidden\na,Tent,false\nb,Stove,true\n", tmp_path / "items.csv"
    with Freshrec(sqlite_url) as rec:
        for length in range(len(text), text.index("b,"), -1):
            path.write_text(text[:length])
            rec.items(path)
            assert catalogue(rec) == [("a", "Tent", False), ("b", "Stove", True)], text[:length]
        assert "the file ends in the middle of this row" in {one.reason for one in rec.rejects()}
