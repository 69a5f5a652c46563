"""A shop where people look before they buy: what counts as seen, and what the lists are ranked for."""

import threading

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import freshrec
from freshrec import Freshrec
from freshrec.cli import app
from freshrec.pipeline.data.timelines import KEPT_EVENTS
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE
from freshrec.services import schedule
from tests.shops import END, TINY, clicks, ids, shop_store, week
from tests.streams import wait_until


def funnel():
    """Simulated: a visit views four items, often carts one, and then mostly buys that. Nothing is bought twice."""
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        for day, items in zip(rng.choice(28, 5, replace=False), rng.permutation(80)[:20].reshape(5, 4), strict=True):
            steps = [(item, "view") for item in items]
            chosen = rng.choice(items)
            steps += [(chosen, "cart"), (chosen, "purchase")][: rng.choice(3, p=[0.3, 0.1, 0.6])]
            start = END - 28 * DAY + int(day) * DAY + user * MINUTE
            rows += [(f"u{user}", f"i{item}", start + n * MINUTE, kind) for n, (item, kind) in enumerate(steps)]
    return pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "event_type"], orient="row")


def after_a_visit(rec, **options):
    steps = [("i1", "view"), ("i1", "purchase"), ("i2", "view"), ("i2", "cart"), ("i3", "view")]
    rec.ingest(
        [
            {"user_id": "ada", "item_id": item, "timestamp": END - HOUR + n * MINUTE, "event_type": kind}
            for n, (item, kind) in enumerate(steps)
        ]
    )
    return ids(rec.recommend("ada", 80, **options))


def test_with_a_goal_a_carted_item_leads_a_viewed_one_and_a_bought_one_is_seen(sqlite_url):
    with Freshrec(sqlite_url, **TINY, goal="purchase") as rec:
        rec.replay(funnel(), window="7d", last=1)
    with Freshrec(sqlite_url) as rec:  # The goal is the store's now.
        listed = after_a_visit(rec)
        assert listed[:2] == ["i2", "i3"]
        assert "i1" not in listed
        assert after_a_visit(rec, exclude_seen=True) == listed
        assert ids(rec.recommend("ada", kind="again")) == ["i1"]
        assert "i5" not in ids(rec.recommend_session(["i5"], 80))


@pytest.mark.parametrize("trained", [True, False])
def test_with_no_goal_only_a_purchase_hides_an_item_unless_the_caller_asks(sqlite_url, tmp_path, trained):
    funnel().write_csv(tmp_path / "log.csv")
    tiny = [word for name, value in TINY.items() for word in ("--set", f"{name}={value}")]
    words = ["replay", "--last", "1", *tiny] if trained else ["ingest"]
    said = CliRunner().invoke(app, [*words, str(tmp_path / "log.csv"), "--db", sqlite_url]).output
    assert ("--goal purchase" in " ".join(said.split())) == trained
    with Freshrec(sqlite_url) as rec:
        assert {"i1", "i2", "i3"} & set(after_a_visit(rec)) == {"i2", "i3"}
        assert not {"i1", "i2", "i3"} & set(after_a_visit(rec, exclude_seen=True))


def test_a_purchase_stays_one_behind_a_view_of_it_and_a_long_history(tmp_path):
    with shop_store(tmp_path) as rec:
        rec.ingest(clicks("ada", ["i5"], END - 3 * DAY, event_type="purchase"))
        rec.ingest(clicks("ada", ["i5", *["i7"] * KEPT_EVENTS], END - DAY, event_type="view"))
        rec.refresh(flush=True)
        assert ids(rec.recommend("ada", kind="again")) == ["i5"]


def test_a_mistyped_goal_is_named_and_shows_as_the_schedulers_failure(tmp_path, caplog):
    with shop_store(tmp_path, goal="purchse", interval="1s") as rec:
        rec.ingest(week(0), week(1))
        thread = threading.Thread(target=schedule, args=(rec.settings, stop := threading.Event()))
        thread.start()
        try:
            wait_until(lambda: "purchse" in rec.status().health.summary)
        finally:
            stop.set()
            thread.join()
    with Freshrec(rec.settings, goal="purchase,crat") as rec:
        rec.retrain()
    assert "goal's type 'crat'" in caplog.text


def test_a_backtest_scores_goal_events_and_carts_beside_simple_rules():
    result = freshrec.backtest(log := funnel(), last=1, **TINY | {"queries": 300}, goal="purchase")
    (window,), recall = result.windows, {one.name: one.quality["next_event"].recall for one in result.contenders}
    bought = log.filter(pl.col("timestamp").is_between(window.start, window.end, "left"), event_type="purchase")
    assert 0.9 * len(bought) <= window.queries["next_event"] <= len(bought)
    assert min(recall["newest own"], recall["carted first"], recall[result.contenders[0].name]) > 0.95
    assert recall["trending"] < 0.5
    assert (result.goal, result.lacks_goal) == (("purchase",), False)
