import gc
import sys
from types import FunctionType, ModuleType

import numpy as np
import polars as pl
from sqlalchemy import func, select, update

from freshrec import Freshrec
from freshrec.pipeline.settings.units import DAY, HOUR, wall_clock
from freshrec.pipeline.store.schema import metadata, rejects
from tests.shops import END, TINY, ids, learn_shop, load_live, shop, shop_store, week


def hour(number):
    """Each user and each item is in use for five hours, and never again."""
    rng = np.random.default_rng(number)
    users, items = rng.integers(20, size=(2, 250)) + 4 * number
    times = END + number * HOUR + np.sort(rng.integers(HOUR, size=250))
    return pl.DataFrame({"user_id": users, "item_id": items, "timestamp": times})


def held_by(root):
    """The bytes that an object keeps alive. A process's own size would drown a small leak in noise."""
    found, waiting = {}, [root]
    while waiting:
        if id(one := waiting.pop()) not in found and not isinstance(one, type | ModuleType | FunctionType):
            found[id(one)] = one
            waiting += [one.base] if isinstance(one, np.ndarray) else gc.get_referents(one)
    return sum(map(sys.getsizeof, found.values()))


def test_the_store_and_a_server_level_off_over_200_refreshes(sqlite_url):
    keep = {"keep_versions": 4, "keep_events": "6h", "keep_users": "6h", "keep_items": "6h"}
    quick = {"window": "1h", "queries": 2, "exemplars": 50, "gate": False}
    sizes = []
    with Freshrec(sqlite_url, **TINY | keep | quick) as rec, Freshrec(rec.settings) as server:
        for number in range(200):
            rec.ingest(hour(number))
            server.recommend(4 * number)
            assert len(rec.refresh(flush=True)) == 1
            assert server.recommend(4 * number + 10, 5, exclude=["1"]).version == number + 1
            with rec.store.read() as conn:
                rows = {t.name: conn.scalar(select(func.count()).select_from(t)) for t in metadata.sorted_tables}
            del rows["tasks"]  # One small row a window, kept for good.
            sizes.append(rows | {"bytes": rec.status().database_bytes, "memory": held_by(server)})
        assert min(map(int, ids(server.recommend("stranger", 1000)))) > 4 * 185
    for name in sizes[0]:
        middle, late = (max(size[name] for size in part) for part in (sizes[50:125], sizes[125:]))
        assert late <= 1.15 * middle + 2, name


def test_by_default_events_and_users_are_kept_and_old_rejects_go(tmp_path):
    with shop_store(tmp_path, keep_versions=2) as rec:
        rec.ingest([{"user_id": "old"}])
        with rec.store.write() as conn:
            conn.execute(update(rejects).values(created_at=wall_clock() - 91 * DAY))
        rec.ingest([{"user_id": "recent"}])
        rec.ingest(week(60, 5))
        rec.refresh(flush=True)
        assert [one.number for one in rec.versions()] == [4, 5]
        assert [one.user_id for one in rec.rejects()] == ["recent"]
        assert (rec.status().events, rec.recommend("u1").source) == (4005, "personal")


def test_a_freed_row_stays_untrained_under_uniform_negatives(sqlite_url):
    with learn_shop(sqlite_url, ranker="model", keep_items="10d") as rec:
        rec.items(shop().items.with_columns(available_until=END))
        popular = shop().events["item_id"].value_counts(sort=True)["item_id"][:20].to_list()
        for number in range(4):
            rec.ingest(week(number, 600).filter(pl.col("item_id").is_in(popular)))
            rec.refresh(flush=True)
        loaded = load_live(rec)
    free = np.flatnonzero(np.array(loaded.vocabularies.items.names) == "")
    assert len(free) > 50
    assert not loaded.weights.model.items.trained(free).any()
