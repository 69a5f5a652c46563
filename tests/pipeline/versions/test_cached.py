import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from freshrec import Freshrec, Shop, simulate
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.versions import cached, checkpoints
from tests.shops import END, clicks, load_live, shop, shop_store, synced, tensors_of, week

USERS = ["u1", "u2", "ada", "stranger"]


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path, disk_cache_folder=str(tmp_path / "cache"), disk_cache_above_megabytes=0) as opened:
        yield opened


def files(rec, kind="*"):
    return sorted(Path(rec.settings.disk_cache_folder).glob(f"*/{kind}-*.safetensors"))


def cold(rec, **changes):
    """What a new process would answer."""
    with Freshrec(rec.settings, **changes) as new:
        return [list(new.recommend_many(USERS, 50, fields=["title"], **one)) for one in ({}, {"category": "Garden"})]


def assert_as_without_a_cache(rec):
    assert cold(rec) == cold(rec, disk_cache_megabytes=0)


@contextmanager
def no_snapshot_is_read():
    def unpack(conn, version, parts, have=0):
        assert have
        return real(conn, version, parts, have)

    real = checkpoints.unpack
    with patch.object(checkpoints, "unpack", unpack):
        yield


def load_cached(rec):
    with rec.store.read() as conn:
        return cached.load_version(conn, live_version(conn), rec.settings)


def test_a_mapped_version_equals_the_stored_one_and_its_tables_are_plain_arrays(rec):
    expected = cold(rec, disk_cache_megabytes=0)
    assert files(rec) == []
    assert cold(rec) == expected
    with no_snapshot_is_read(), patch.object(cached, "read_items", None):
        assert cold(rec) == expected
        loaded = load_cached(rec)
    assert tensors_of(loaded) == tensors_of(load_live(rec))
    for table in loaded.vocabularies.items.tables:
        assert (type(table.data), table.data.flags.writeable, table.data.flags.c_contiguous) == (np.ndarray, True, True)


@pytest.mark.parametrize("model", ["kgpatls", "cdhrm"])
def test_other_models_answer_the_same_from_a_file(rec, model):
    rec.graph(shop().graph)
    with Freshrec(rec.settings, model=model, update="fpskd", base_epochs=1, queries=10) as other:
        other.retrain()
    with no_snapshot_is_read():
        answers = cold(rec)
    assert answers == cold(rec, disk_cache_megabytes=0)


def test_a_refresh_leaves_a_file_and_later_changes_apply_on_top_of_it(rec, monkeypatch):
    monkeypatch.setattr(cached, "_CHANGED_SHARE", 100)
    monkeypatch.setattr(checkpoints, "snapshot_due", lambda _: False)
    rec.ingest(week(0))
    rec.refresh(flush=True)
    before = files(rec)
    assert len(before) == 2
    rec.items([{"item_id": "i1", "hidden": True}, {"item_id": "novel", "title": "Tent", "categories": ["Garden"]}])
    rec.ingest([*week(1).to_dicts(), *clicks("ada", ["novel", "unlisted"], END + 8 * DAY)])
    rec.refresh(flush=True)
    with no_snapshot_is_read():
        answers, loaded = cold(rec), load_cached(rec)
    assert answers == cold(rec, disk_cache_megabytes=0)
    assert tensors_of(loaded) == tensors_of(load_live(rec))
    assert files(rec) == before


def test_a_restored_index_finds_and_moves_items_as_a_built_one_does(rec, tmp_path):
    with Freshrec(rec.settings.replace(db=f"sqlite:///{tmp_path}/large.db", index_above=256, base_epochs=1)) as large:
        large.replay(simulate(Shop(users=200, items=600, events=5000, days=28)).events, window="7d", last=0)
        mapped, built = load_cached(large), load_live(large)
    assert mapped.mapped
    queries = torch.randn(5, 1, 16, generator=torch.Generator().manual_seed(0))
    found = built.weights.index.nearest(queries)
    assert (mapped.weights.index.nearest(queries) == found).all()
    for one in (mapped, built):
        one.weights.model.items.vectors.write(found[0, :5], -queries[0].numpy())
        one.weights.index.update(found[0, :5])
    moved = mapped.weights.index.nearest(queries)[0]
    assert (moved == built.weights.index.nearest(queries)[0]).all()
    assert moved[0] not in found[0, :5]


def test_a_restored_backup_that_goes_another_way_gets_no_answer_of_the_lost_history(rec, tmp_path):
    rec.close()
    shutil.copy(tmp_path / "shop.db", tmp_path / "backup.db")
    answers = []
    for number, name in enumerate(("shop", "backup")):
        with Freshrec(rec.settings.replace(db=f"sqlite:///{tmp_path / name}.db")) as copy:
            copy.items([{"item_id": f"i{n}", "title": name} for n in range(1, 100)])
            copy.ingest(week(0, 150 + number))
            assert copy.refresh(flush=True)[-1].number == 5
            assert_as_without_a_cache(copy)
            answers.append(cold(copy))
    assert answers[0] != answers[1]


def test_no_user_and_no_newer_event_reaches_a_file_which_only_this_account_can_open(rec):
    rec.ingest(clicks("ada-lovelace", ["i1", "i2"]))
    rec.refresh(flush=True)
    rec.ingest(clicks("ada-lovelace", ["i3", "unheard-of"], END + 8 * DAY))
    before = [path.read_bytes() for path in files(rec)]
    assert rec.recommend("ada-lovelace").source == "personal"
    assert [path.read_bytes() for path in files(rec)] == before
    assert not any(word in data for data in before for word in (b"lovelace", b"unheard"))
    assert files(rec)[0].parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_file_that_is_cut_short_is_made_again(rec, kept):
    expected = cold(rec)
    sizes = [path.stat().st_size for path in files(rec)]
    for path, size in zip(files(rec), sizes, strict=True):
        os.truncate(path, int(size * kept))
    assert cold(rec) == expected
    assert [path.stat().st_size for path in files(rec)] == sizes


def test_a_small_store_writes_nothing(rec):
    cold(rec, disk_cache_above_megabytes=16)
    assert not Path(rec.settings.disk_cache_folder).exists()


def test_a_folder_that_cannot_be_made_changes_no_answer(rec):
    Path(rec.settings.disk_cache_folder).write_text("not a folder")
    rec.ingest(week(0))
    rec.refresh(flush=True)
    assert_as_without_a_cache(rec)


def test_only_a_server_of_several_workers_maps_a_new_file_instead_of_taking_a_large_delta(rec, monkeypatch):
    monkeypatch.setattr(checkpoints, "snapshot_due", lambda _: False)
    views = [synced(View(rec.settings.replace(workers=count)), rec) for count in (1, 2)]
    models = [view.model for view in views]
    rec.ingest(week(0))
    rec.refresh(flush=True)
    assert [synced(view, rec).model is model for view, model in zip(views, models, strict=True)] == [True, False]
    assert [view.version.number for view in views] == [5, 5]
