import shutil

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError, Shop, simulate
from freshrec.pipeline.settings.units import DAY
from tests.shops import ids, load_live

SHOP = Shop(users=500, items=400, events=24_000, days=42)
SETTINGS = {"dimension": 32, "queries": 150, "window": "7d"}
WEEKS = [SHOP.start + 7 * DAY * n for n in range(7)]


@pytest.fixture(scope="module")
def events():
    return simulate(SHOP).events


@pytest.fixture(scope="module")
def trained(events, tmp_path_factory):
    path = tmp_path_factory.mktemp("gate") / "store.db"
    with Freshrec(f"sqlite:///{path}", **SETTINGS) as rec:
        rec.replay(events.filter(pl.col("timestamp") < WEEKS[4]), window="7d", last=1)
    return path


@pytest.fixture
def url(trained, tmp_path):
    return f"sqlite:///{shutil.copy(trained, tmp_path)}"


def week(events, number):
    return events.filter(pl.col("timestamp").is_between(WEEKS[number], WEEKS[number + 1], "left"))


def garbage(events, kind):
    real, rng = week(events, 4), np.random.default_rng(0)
    items = events.filter(pl.col("timestamp") < WEEKS[4])["item_id"].unique().sort()
    if kind == "scrambled ids":
        return real.with_columns(item_id=items.gather(rng.integers(len(items), size=len(real))))
    flood = real.sample(3 * len(real), with_replacement=True, seed=0)
    bots = "bot" + pl.Series(rng.integers(300, size=len(flood))).cast(pl.String)
    return flood.with_columns(user_id=bots, item_id=items.gather(rng.integers(len(items), size=len(flood))))


@pytest.mark.parametrize("kind", ["scrambled ids", "bot flood"])
def test_a_window_of_garbage_is_refused_set_aside_and_recovered_from(events, url, kind):
    with Freshrec(url, **SETTINGS) as rec:
        live, before = rec.status().live_version, rec.recommend("stranger")
        rec.ingest(garbage(events, kind))
        (refused,) = rec.refresh(flush=True)
        assert (refused.verdict, rec.status().refused_version) == ("refused", refused.number)
        assert "noise" in refused.reason
        (task,) = rec.tasks()
        assert task.set_aside
        assert "refused by the gate" in task.error
        assert rec.recommend("stranger") == before

        rec.ingest(week(events, 5))
        (good,) = rec.refresh(flush=True)
        assert (good.verdict, good.parent, rec.status().live_version) == ("accepted", live, good.number)
        assert good.events == len(week(events, 5))
        assert rec.status().health.checks["learning"].ok


def test_what_real_users_took_during_a_flood_stays_out_of_their_lists(events, url):
    real = week(events, 4).head(50)
    with Freshrec(url, **SETTINGS, exclude_seen=True) as rec:
        rec.ingest(garbage(events, "bot flood"), real)
        assert rec.refresh(flush=True)[0].verdict == "refused"
        for _ in range(2):
            assert not [
                row for row in real.iter_rows(named=True) if row["item_id"] in ids(rec.recommend(row["user_id"], 1000))
            ]
            rec.ingest(week(events, 5).remove(pl.col("item_id").is_in(real["item_id"].implode())))
            rec.refresh(flush=True)


@pytest.mark.parametrize(("rate", "reason"), [(1e30, "not finite"), (100, "clearly worse")])
def test_diverged_weights_are_refused_and_the_events_go_live_with_the_old_ones(events, url, rate, reason):
    with Freshrec(url, **SETTINGS, learning_rate=rate) as rec:
        live, before = rec.status().live_version, load_live(rec)
        rec.ingest(week(events, 4))
        refused, kept = rec.refresh(flush=True)
        assert (refused.verdict, kept.weights_from, rec.recommend("u1").version) == ("refused", live, kept.number)
        assert reason in refused.reason
        assert (rec.tasks(), kept.events) == ([], len(week(events, 4)))
        assert load_live(rec).signals.trend.clock > before.signals.trend.clock
        assert kept.settings["learning_rate"] == before.version.settings["learning_rate"]
        assert f"refused version {refused.number}" in rec.status().health.summary
        if reason == "not finite":
            with pytest.raises(FreshrecError, match="not finite"):
                rec.promote(refused.number)


def test_sound_windows_pass_when_tastes_drift(sqlite_url):
    """Simulated: each week a new set of items is in fashion, and the sets overlap by half."""
    rng, count = np.random.default_rng(0), 12_000
    times = np.sort(rng.integers(70 * DAY, size=count))
    items = times // (7 * DAY) * 40 + rng.zipf(1.3, count) * 37 % 80
    log = pl.DataFrame({"user_id": rng.integers(1500, size=count), "item_id": items, "timestamp": SHOP.start + times})
    with Freshrec(sqlite_url, **SETTINGS) as rec:
        assert [one.verdict for one in rec.replay(log, last=8)[-8:]] == ["accepted"] * 8
        assert rec.tasks() == []


def test_one_bad_window_in_a_backlog_is_found_and_the_good_one_is_learned(events, url):
    with Freshrec(url, **SETTINGS) as rec:
        rec.ingest(garbage(events, "bot flood"), week(events, 5))
        last = rec.refresh(flush=True)[-1]
        assert (last.verdict, last.events) == ("accepted", len(week(events, 5)))
        assert [task.end for task in rec.tasks() if task.set_aside] == [WEEKS[5]]
