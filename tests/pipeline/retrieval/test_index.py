import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import freshrec
from freshrec import Freshrec
from freshrec.pipeline.retrieval import index
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.signals import trend
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.shops import TINY, ids, load_live

SHOP = freshrec.Shop(users=300, items=900, events=12_000, days=28)


@pytest.fixture(scope="module")
def log():
    return freshrec.simulate(SHOP)


def exact(loaded, vectors, count):
    rows = np.flatnonzero(loaded.weights.model.items.trained(np.arange(len(loaded.vocabularies.items))))
    return rows[np.argsort(-vectors @ loaded.weights.model.items.vectors.data[rows].T)[:, :count]]


def test_a_delta_moves_the_index_to_what_a_fresh_replica_builds(log, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_PROBES", 1000)  # All cells, so that only a stale list can differ from exact search.
    vectors = torch.randn(50, 1, 16, generator=torch.Generator().manual_seed(0))
    with Freshrec(f"sqlite:///{tmp_path}/s.db", **TINY, index_above=256, keep_items="3d") as rec:
        view, indexes = View(rec.settings), []

        def follow(step):
            if not hasattr(step, "checkpoint"):
                return
            with rec.store.read() as conn:
                view.sync(conn)
                fresh = LoadedVersion.load(conn, live_version(conn), rec.settings)
            if not fresh.weights.index:
                assert not view.ranker.index
                return
            found = view.ranker.index.nearest(vectors)
            assert (np.sort(found) == np.sort(fresh.weights.index.nearest(vectors))).all()
            best = exact(fresh, vectors[:, 0].numpy(), 40)
            assert all(set(top) <= set(row) for top, row in zip(best, found, strict=True))
            assert fresh.weights.model.items.trained(found).all()
            indexes.append(view.ranker.index)

        rec.replay(log.events, window="1d", last=6, on_step=follow)
    assert len(indexes) > len(set(indexes)), "some version should have updated the index, not rebuilt it"


def test_the_index_finds_what_the_pool_leaves_out_and_filters_still_hold(log, tmp_path, monkeypatch):
    with Freshrec(f"sqlite:///{tmp_path}/s.db", **TINY | {"neighbours": 1}, index_above=256) as rec:
        rec.items(log.items)
        rec.replay(log.events, window="7d", last=1)
        users = log.events["user_id"].unique().sort()[:100].to_list()
        whole = [set(ids(answer)) for answer in rec.recommend_many(users)]
        loaded = load_live(rec)
        small = trend.Pool(loaded.signals.trend.pool.items[:40], loaded.signals.trend.pool.log_prior[:40])
        monkeypatch.setattr(trend.Trend, "pool", small)

        def overlap():
            found = rec.recommend_many(users)
            return np.mean([len(set(ids(answer)) & best) / 20 for answer, best in zip(found, whole, strict=True)])

        with_index = overlap()
        banned = sorted(whole[0])
        listed = ids(rec.recommend(users[0], 100, exclude=banned, exclude_seen=True))
        assert len(set(listed)) == 100
        assert not set(listed) & {*banned, *log.events.filter(user_id=users[0])["item_id"]}
        assert len(rec.similar(banned[0])) == 20
        monkeypatch.setattr(index.Index, "__bool__", lambda _: False)
        assert with_index > overlap() + 0.05


@pytest.mark.parametrize(("platform", "expected"), [("darwin", (1, "TRUE")), ("linux", (4, None))])
def test_only_on_macos_is_faiss_kept_to_one_thread_beside_torchs_openmp(monkeypatch, platform, expected):
    calls = []
    faiss = SimpleNamespace(omp_set_num_threads=lambda n: calls.append((n, os.environ.get("KMP_DUPLICATE_LIB_OK"))))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(index, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(index, "faiss", faiss)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    index._limit_threads()
    assert calls == [expected]
