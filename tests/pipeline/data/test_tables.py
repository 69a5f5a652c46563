import numpy as np
import pytest

from freshrec.pipeline.data.tables import Tables


def new_tables():
    tables = Tables()
    return tables, tables.vocabulary("items"), tables.rows("values", (2,), np.float32)


def contents(tables, items, rows):
    return (list(items.names), rows.data[: len(items)].tolist(), {k: v.tolist() for k, v in tables.whole.items()})


def change(tables, items, rows, rng):
    touched = items.add([f"i{n}" for n in np.unique(rng.integers(60, size=8))])
    rows.write(touched, rng.normal(size=(len(touched), 2)))
    items.free(touched[: rng.integers(3)])
    tables.whole["x"] = rng.normal(size=2)


@pytest.mark.parametrize("seed", range(10))
def test_deltas_add_up_to_the_snapshot_and_revert_undoes_the_rest(seed):
    rng, own, follower = np.random.default_rng(seed), new_tables(), new_tables()
    for _ in range(12):
        settled = contents(*own)
        change(*own, rng)
        if rng.random() < 0.3:
            own[0].revert()
            assert contents(*own) == settled
            continue
        change(*follower, rng)  # As a server folds in events of its own.
        follower[0].revert()
        for piece in own[0].delta():
            follower[0].apply(piece)
        own[0].settle(), follower[0].settle()
        loaded = new_tables()
        for piece in own[0].snapshot():
            loaded[0].apply(piece)
        assert contents(*follower) == contents(*own) == contents(*loaded)
        names = [name for name in own[1].names if name]
        assert follower[1].find(names).tolist() == [own[1].names.index(name) for name in names]


def test_a_delta_holds_only_the_rows_that_changed():
    tables, items, rows = new_tables()
    rows.write(items.add([str(n) for n in range(1000)]), 1)
    tables.settle()
    rows.write(items.find(["7", "500"]), 2)
    *_, piece = tables.delta()
    assert piece["rows/values"].tolist() == [8, 501]
