import polars as pl

from freshrec.pipeline.data.catalogue import Catalogue


def test_an_updated_catalogue_keeps_entries_and_leaves_the_old_one_alone():
    def rows(**categories):
        frame = pl.DataFrame({"item_id": list(categories), "categories": list(categories.values())})
        empty = Catalogue().items
        return pl.concat([empty, frame], how="diagonal_relaxed").with_columns(hidden=False)

    old = Catalogue().updated(rows(b=["Red"], c=["blue"]), 1)
    assert old.showable(("RED",), 0).tolist() == [False, True, False]
    new = old.updated(rows(a=["red"], b=["blue"]), 2)
    assert new.entries(["a", "b", "c", "d"]).tolist() == [3, 1, 2, 0]
    assert new.showable(("red",), 0).tolist() == [False, False, False, True]
    assert new.category.tolist() == [0, 1, 1, 2]
    assert old.entries(["a"]).tolist() == [0]
    assert old.showable(("red",), 0).tolist() == [False, True, False]


def test_an_update_may_add_retype_and_empty_an_attribute():
    def rows(ids, **columns):
        frame = pl.DataFrame({"item_id": list(ids), **columns})
        return pl.concat([Catalogue().items, frame], how="diagonal")

    old = Catalogue().updated(rows("ab", price=[1.5, 2.5], sale=[None, True]), 1)
    vector = pl.Series([[1.0]], dtype=pl.List(pl.Float32))
    new = old.updated(rows("b", colours=[["red"]], price=["ask"], vector=vector), 2)
    assert old.attributes == {"price": "number", "sale": "flag"}
    assert new.attributes == {"colours": "list", "price": "text"}
    assert new.items[:, -3:].rows() == [(None, "1.5", None), (["red"], "ask", [1.0])]
