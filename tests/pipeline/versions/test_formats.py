"""A stored version that does not fit the running code is refused, never read in part."""

import numpy as np
import pytest
import sqlalchemy as sa
import torch

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.errors import DamagedVersionError
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.models.transformer import Transformer
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.version_tables import memories, versions
from tests.shops import load_live, shop_store, week


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        yield opened


def edit_records(rec, edit):
    with rec.store.write() as conn:
        for number, record in conn.execute(sa.select(versions.c.number, versions.c.record)).all():
            edit(record)
            conn.execute(sa.update(versions).where(versions.c.number == number).values(record=record))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda model, _: model.register_parameter("extra", torch.nn.Parameter(torch.ones(1))),
            "model.extra is missing",
        ),
        (lambda model, _: delattr(model, "scale"), "model.scale is left over"),
        (lambda model, _: setattr(model, "scale", torch.nn.Parameter(torch.ones(3))), "another shape"),
        (lambda _, tables: tables.rows("model.extra", (), np.float32), "model.extra is missing"),
        (lambda _, tables: tables.rows("model.items.squares", (2,), np.float32), "squares has another type or shape"),
    ],
)
def test_a_tensor_that_is_missing_left_over_or_reshaped_is_an_error(rec, monkeypatch, change, cause):
    class Changed(Transformer):
        def __init__(self, tables, settings):
            super().__init__(tables, settings)
            change(self, tables)

    monkeypatch.setitem(MODELS, "transformer", Changed)
    with pytest.raises(DamagedVersionError, match=f"Version 4 does not fit .*{cause}. Run `freshrec retrain`"):
        rec.recommend("u1")


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record.update(format=99),
        lambda record: record.update(settings_format=99),
        lambda record: record["checkpoint"].update(format=99),
        lambda record: record["settings"].update(invented_later=1),
    ],
)
def test_a_record_from_a_newer_release_is_refused_with_the_remedy(rec, edit):
    edit_records(rec, edit)
    rec.ingest(week(0))
    for use in (lambda: rec.recommend("u1"), lambda: rec.refresh(flush=True)):
        with pytest.raises(FreshrecError, match=r"newer release\. Upgrade freshrec"):
            use()


@pytest.mark.parametrize("column", ["timeline_format", "memory_format"])
def test_a_running_process_refuses_users_rows_of_a_newer_format(rec, column):
    assert rec.recommend("u1").source == "personal"
    with rec.store.write() as conn:
        conn.execute(sa.update(memories).values({column: 99}))
    with pytest.raises(FreshrecError, match=r"format 99 is from a newer release"):
        rec.recommend("u1")


def test_a_setting_that_a_version_did_not_record_has_its_default(rec):
    before = rec.recommend("u1")
    edit_records(rec, lambda record: [record["settings"].pop(name) for name in ("history", "trim")])
    with Freshrec(rec.settings, trim=0.9) as later:
        assert later.recommend("u1") == before
        assert load_live(later).settings.trim == Settings().trim
        later.ingest(week(0))
        assert later.refresh(flush=True)[0].root == 1
