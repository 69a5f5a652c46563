"""Tables in and out of the Python API."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from freshrec import Freshrec, FreshrecError, export
from freshrec.pipeline.store.catalogue import read_graph, read_items
from freshrec.pipeline.store.events import IDENTITY, read_events
from freshrec.pipeline.store.tasks import ORIGIN
from tests.shops import ids, shop, shop_store

GRAPH = pl.DataFrame({"head": ["i1"], "relation": ["by"], "tail": ["e:acme"]})
KINDS = {
    "pandas": pl.DataFrame.to_pandas,
    "pandas on Arrow": lambda frame: frame.to_pandas(use_pyarrow_extension_array=True),
    "Arrow": pl.DataFrame.to_arrow,
    "Arrow batch": lambda frame: frame.rechunk().to_arrow().to_batches()[0],
    "Arrow stream": lambda frame: frame.to_arrow().to_reader(),
}


def loaded(path, convert):
    events = shop().events.head(200).with_columns(pl.col("timestamp").cast(pl.Datetime("us", "UTC")))
    items = shop().items.with_columns(price=pl.when(pl.int_range(pl.len()) > 3).then(2), vector=pl.lit([0.5, 1.0]))
    with Freshrec(f"sqlite:///{path}") as rec:
        counts = rec.ingest(convert(events)), rec.items(convert(items), replace=True), rec.graph(convert(GRAPH))
        with rec.store.read() as conn:
            return (
                counts,
                read_events(conn, ORIGIN).sort(IDENTITY).rows(),
                read_items(conn).rows(),
                read_graph(conn).rows(),
            )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_stores_what_a_polars_one_does(tmp_path, kind):
    assert loaded(tmp_path / "other.db", KINDS[kind]) == loaded(tmp_path / "polars.db", pl.DataFrame.clone)


def test_a_pandas_table_may_have_an_index_of_ids_gaps_and_mixed_columns(sqlite_url):
    table = pd.DataFrame(
        {
            "size": [3, "XL", None],
            "price": [1.5, np.nan, 2],
            "brand": pd.Categorical(["Acme", None, "Acme"]),
            "vector": [np.array([1.0, 2.0]), None, np.array([3.0, 4.0])],
        },
        index=pd.Index([7, "b", "c"], name="item_id"),
    )
    with Freshrec(sqlite_url) as rec:
        assert rec.items(table).attributes == {"brand": "text", "price": "number", "size": "text"}
        with rec.store.read() as conn:
            assert read_items(conn).select("item_id", *table.columns).rows() == [
                ("7", "3", 1.5, "Acme", [1, 2]),
                ("b", "XL", None, None, None),
                ("c", None, 2, "Acme", [3, 4]),
            ]


@pytest.mark.parametrize("source", [7, pd.DataFrame([[1, 2]], columns=["item_id"] * 2)], ids=["number", "twins"])
def test_what_is_no_table_is_refused_in_plain_words(sqlite_url, source):
    with Freshrec(sqlite_url) as rec, pytest.raises(FreshrecError, match=r"Cannot read this .* as a table"):
        rec.items(source)


def test_neither_library_is_needed_and_pandas_works_without_pyarrow(sqlite_url):
    script = f"""
import sys
class WithoutArrow:
    def find_spec(self, name, *_):
        if name == "pyarrow":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, WithoutArrow())
import freshrec, polars as pl
rec = freshrec.Freshrec({sqlite_url!r})
rec.items(pl.DataFrame({{"item_id": ["a"]}}))
assert "pandas" not in sys.modules
import pandas as pd
times = pd.to_datetime(["2024-01-01 10:00+01:00", None])
print(rec.ingest(pd.DataFrame({{"user_id": ["u", "v"], "item_id": ["a", "a"], "timestamp": times}})).rejected)
print(rec.history("u")[0]["timestamp"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "1704099600000000"]


def test_a_table_of_lists_has_the_users_in_order_and_the_rows_of_an_export(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_USERS_AT_ONCE", 2)
    options = {"explain": True, "fields": ["domain"], "offset": 1}
    with shop_store(tmp_path) as rec:
        table = rec.recommend_table(pd.Series(["u2", "stranger", "u1", "u2"]), 3, **options)
        assert table["user_id"].to_list() == ["u2"] * 3 + ["stranger"] * 3 + ["u1"] * 3
        assert table["item_id"].head(3).to_list() == ids(rec.recommend("u2", 3, **options))
        rec.export(tmp_path / "lists.parquet", k=3, **options)
        exported = pl.read_parquet(tmp_path / "lists.parquet")
        assert_frame_equal(table.tail(3), exported.filter(user_id="u1"), abs_tol=1e-3)
        assert_frame_equal(rec.recommend_table([], 3, **options), table.clear())
        assert_frame_equal(rec.recommend_table(pl.Series(["u1"]).to_arrow(), 3, **options), table.tail(3))
        with pytest.raises(FreshrecError, match="not a whole table"):
            rec.recommend_table(table)
