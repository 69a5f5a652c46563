"""A training from nothing that takes its history in many slices, against one that holds it all."""

import tempfile
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.data.timelines import EVENT
from freshrec.pipeline.settings.units import DAY, SECOND
from freshrec.pipeline.store import events as stored_events
from freshrec.pipeline.store.memories import list_users
from freshrec.pipeline.training import commit, history, learning, scratch
from freshrec.pipeline.training.history import History
from tests.shops import END, SHOP, TINY, clicks, ids, load_live, shop, shop_store, tensors_of

SLICE = 1000


def use_small_slices(monkeypatch):
    monkeypatch.setattr(history, "SLICE_EVENTS", SLICE)
    monkeypatch.setattr(stored_events, "_EVENTS_AT_ONCE", 700)
    monkeypatch.setattr(commit, "_EVENTS_AT_ONCE", 300)
    monkeypatch.setattr(scratch, "_BYTES_IN_MEMORY", 1)


def stored_users(rec):
    loaded = load_live(rec)
    with rec.store.read() as conn:
        return loaded, loaded.users.read(conn, sorted(list_users(conn, loaded.version)))


def facts(rec):
    """The timelines and the counts, by name, since the items' rows depend on the order in which they were met."""
    loaded, timelines = stored_users(rec)
    events, names = timelines.events.values, np.array(loaded.vocabularies.items.names)
    columns = {name: events[name].astype(float) for name in EVENT.names} | {"item": names[events["item"]]}
    columns |= {"domain": np.array(loaded.vocabularies.domains.names)[events["domain"]]}
    table = pl.DataFrame(columns | {"user": np.array(timelines.users)[timelines.owner]})
    rows, signals = np.argsort(names), loaded.signals
    counts = signals.trend.counts(rows), signals.covisits.mass.data[rows], signals.audiences.leanings(rows)
    return table.sort("user", "time", "item", "type"), timelines.memories.lengths, counts


def test_slices_give_the_same_timelines_and_counts_whatever_operators_have_done(store_url, monkeypatch):
    with Freshrec(store_url, **TINY, keep_events="10d", keep_versions=1) as rec:
        rec.ingest(clicks("gone", ["i1", "i2"], SHOP.start), clicks("u5", ["i3"], SHOP.start, event_type="dislike"))
        rec.replay(shop().events, window="7d", last=2)
        assert rec.status().events < 0.6 * SHOP.events
        rec.ingest(clicks("late", ["i4", "i5"], END - 3 * DAY))
        rec.refresh(flush=True)
        rec.merge("u1", "u2")
        rec.exclude("u3")
        rec.forget("u4")
        rec.set_aside([3])
        whole, (events, memories, counts) = rec.retrain(), facts(rec)
        use_small_slices(monkeypatch)
        sliced, (sliced_events, sliced_memories, sliced_counts) = rec.retrain(), facts(rec)
        assert rec.recommend("gone").source == "personal"
        assert "i3" not in ids(rec.recommend("u5", 100))
    assert sliced_events.equals(events)
    assert {"gone", "late"} <= set(events["user"]) - {"u1", "u4"} == set(events["user"])
    assert set(events["muted"]) == {0, 1, 2, 3}
    assert events.filter(user="late")["muted"].to_list() == [0, 0]
    assert (sliced.events, sliced.metrics["users"]) == (whole.events, whole.metrics["users"])
    assert ((sliced_memories > 0) >= (memories > 0)).mean() > 0.95
    np.testing.assert_allclose(sliced_counts[0], counts[0], rtol=1e-3, atol=1e-4)
    # These decay when an item's row is written, so they are as of moments that differ by some days.
    np.testing.assert_allclose(sliced_counts[1], counts[1], rtol=0.1)
    np.testing.assert_allclose(sliced_counts[2], counts[2], rtol=0.1, atol=0.02)


def test_slices_learn_about_as_well_from_the_same_newest_examples(tmp_path, monkeypatch):
    """Both fit the blend to the same periods. Those within so small a last slice give it too few queries."""

    def learned(name):
        with Freshrec(f"sqlite:///{tmp_path}/{name}.db", **TINY | {"queries": 500, "max_examples": 1000}) as rec:
            return np.mean([v.metrics["next_event_recall"] for v in rec.replay(shop().events, last=1)[1:]])

    seen, train, starts, find_starts = [], learning.Learner._train, [], learning._validation_starts

    def as_at_first(*arguments):
        starts[:] = starts or find_starts(*arguments)
        return starts

    def spy(self, fresh, end, epochs, quota=None):
        seen.extend([(len(self.timelines.time), quota.own)] if quota else [])
        train(self, fresh, end, epochs, quota)

    monkeypatch.setattr(learning, "_validation_starts", as_at_first)
    with monkeypatch.context() as patch:
        use_small_slices(patch)
        patch.setattr(learning.Learner, "_train", spy)
        sliced = learned("sliced")
    assert sliced > 0.93 * learned("whole") > 0.4
    held, examples = np.array(seen).T
    assert len(held) > 2
    assert held.max() < 1.1 * SLICE
    assert examples.sum() == 1000


@pytest.mark.parametrize("recipe", [{}, {"model": "kgpatls", "update": "fpskd"}, {"model": "cdhrm", "update": "fpskd"}])
def test_slices_give_every_user_a_memory_and_the_same_tensors_again(tmp_path, monkeypatch, recipe):
    use_small_slices(monkeypatch)
    with shop_store(tmp_path, **recipe | {"base_epochs": 1, "queries": 10}) as rec:
        rec.graph(shop().graph)
        rec.retrain()
        first, timelines = stored_users(rec)
        rec.retrain()
        assert tensors_of(load_live(rec)) == tensors_of(first)
    moved = np.bincount(timelines.memories.owners, timelines.memories.values["vector"].any(1), len(timelines.users))
    assert (moved > 0).mean() > 0.85  # KGPATLS leaves a user with no example at zero.


def test_users_last_seen_at_one_moment_stay_together_in_the_newest_slice(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SLICE_EVENTS", 200)
    with shop_store(tmp_path) as rec:
        reader = load_live(rec).users
    by_day = reader.weighed(shop().events.with_columns(pl.col("timestamp") // DAY * DAY))
    made = History(by_day.iter_slices(900), reader, [])
    assert len(made) > 3
    assert sum(len(made[number].time) for number in range(len(made))) == SHOP.events
    assert (made[-1].time >= made.newest_since).sum() == (by_day["timestamp"] >= made.newest_since).sum() > 0


def test_one_very_active_user_does_not_fill_the_newest_slice(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SLICE_EVENTS", SLICE)
    with shop_store(tmp_path) as rec:
        reader = load_live(rec).users
    crawled = shop().events.head(2 * SLICE).with_columns(pl.col("timestamp") + 28 * DAY, user_id=pl.lit("crawler"))
    newest = History(map(reader.weighed, (shop().events, crawled)), reader, [])[-1]
    assert "crawler" in newest.users
    assert len(newest.users) > 10


def test_a_newest_slice_that_is_all_excluded_does_not_hide_that_people_buy(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "SLICE_EVENTS", SLICE)
    with shop_store(tmp_path) as rec:
        rec.ingest([event for n in range(SLICE) for event in clicks(f"bot{n}", ["i1", "i2"], END + DAY)])
        rec.exclude(start=datetime.fromtimestamp(END // SECOND, UTC))
        rec.refresh(flush=True)
        assert rec.retrain().metrics["lacks_goal"] == 1


def test_a_failure_at_the_last_slice_stores_no_user_of_the_earlier_ones(tmp_path, monkeypatch):
    use_small_slices(monkeypatch)
    monkeypatch.setattr(commit.exemplars, "to_rows", lambda *_: 1 / 0)
    with shop_store(tmp_path) as rec:
        before = rec.versions()
        with pytest.raises(ZeroDivisionError):
            rec.retrain()
        with rec.store.read() as conn:
            assert conn.exec_driver_sql("SELECT max(version) FROM memories").scalar() == before[-1].number
        assert rec.versions() == before


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    use_small_slices(monkeypatch)
    with shop_store(tmp_path) as rec:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
        with pytest.raises(FreshrecError, match="Set TMPDIR"):
            rec.retrain()
