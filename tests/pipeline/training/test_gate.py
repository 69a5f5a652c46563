import shutil

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError, Shop, simulate
from freshrec.pipeline.settings.units import DAY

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
def test_a_window_of_garbage_is_refused_twice_set_aside_and_recovered_from(events, url, kind):
    with Freshrec(url, **SETTINGS) as rec:
        live, before = rec.status().live_version, rec.recommend("u1")
        rec.ingest(garbage(events, kind))
        refused = rec.refresh(flush=True)
        assert [version.verdict for version in refused] == ["refused", "refused"]
        assert "clearly worse" in refused[0].reason
        (task,) = rec.tasks()
        assert task.set_aside
        assert "refused by the gate" in task.error
        assert rec.recommend("u1") == before

        rec.ingest(week(events, 5))
        (good,) = rec.refresh(flush=True)
        assert (good.verdict, good.parent, rec.status().live_version) == ("accepted", live, good.number)
        assert good.events == len(week(events, 5))


@pytest.mark.parametrize(("rate", "reason"), [(1e30, "not finite"), (100, "clearly worse")])
def test_a_diverged_update_is_refused_and_the_old_version_serves(events, url, rate, reason):
    with Freshrec(url, **SETTINGS, learning_rate=rate) as rec:
        live = rec.status().live_version
        rec.ingest(week(events, 4))
        version = rec.refresh(flush=True)[0]
        assert (version.verdict, rec.recommend("u1").version) == ("refused", live)
        assert reason in version.reason
        if reason == "not finite":
            with pytest.raises(FreshrecError, match="not finite"):
                rec.promote(version.number)


def test_one_bad_window_in_a_backlog_is_found_and_the_good_one_is_learned(events, url):
    with Freshrec(url, **SETTINGS) as rec:
        rec.ingest(garbage(events, "bot flood"), week(events, 5))
        last = rec.refresh(flush=True)[-1]
        assert (last.verdict, last.events) == ("accepted", len(week(events, 5)))
        assert [task.end for task in rec.tasks() if task.set_aside] == [WEEKS[5]]
