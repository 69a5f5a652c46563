from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

import freshrec
from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.backtest.split import TimeSplit
from freshrec.pipeline.evaluation.carts import rank_carts
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, SECOND
from freshrec.pipeline.store import events
from freshrec.pipeline.training import history
from tests.shops import END, TINY, ids, shop

QUICK = {key: value for key, value in TINY.items() if key != "window"} | {"queries": 300}


def moment(micros):
    return datetime.fromtimestamp(micros // SECOND, UTC)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    # One system that knows the answers but made its lists too late, and has only nonsense before that.
    last = shop().events.filter(pl.col("timestamp") >= END - 7 * DAY)
    lists = last.select("user_id", "item_id", timestamp=pl.lit(END))
    path = tmp_path_factory.mktemp("lists") / "lists.csv"
    lists.write_csv(path)
    options = {"window": "7d", "last": 2, "until": moment(END), "items": shop().items, "lists": path}
    return freshrec.backtest(shop().events, compare="imsr,finetune+alone,trending", **options, **QUICK)


def test_next_window_lists_are_those_that_recommend_gives_after_a_replay(tmp_path):
    with Freshrec(f"sqlite:///{tmp_path}/log.db") as rec:
        rec.ingest(shop().events)
    settings = Settings(**QUICK)
    split = TimeSplit(tmp_path / "log.db", settings, 7 * DAY, 2, END)
    entry, key = split.run_recipe("default", settings), (END, "next_window")
    users = [split.timelines.users[user] for user in split.query_sets[key].queries.user]
    with Freshrec(f"sqlite:///{tmp_path}/replay.db", **QUICK) as rec:
        rec.replay(shop().events, window="7d", last=1, until=moment(END - 7 * DAY))
        served = [ids(answer) for answer in rec.recommend_many(users)]
    assert len(users) > 50
    assert served == [[split.items.names[row] for row in rows] for rows in entry.lists[key]]


def test_a_long_log_is_not_held_whole_and_has_the_same_queries_and_counted_baselines(tmp_path, monkeypatch):
    with Freshrec(f"sqlite:///{tmp_path}/log.db") as rec:
        rec.ingest(shop().events)
    settings = Settings(**QUICK | {"queries": 10, "exclude_seen": False})
    whole = TimeSplit(tmp_path / "log.db", settings, DAY, 2, END)
    monkeypatch.setattr(history, "SLICE_EVENTS", 100)
    monkeypatch.setattr(events, "_EVENTS_AT_ONCE", 700)
    part = TimeSplit(tmp_path / "log.db", settings, DAY, 2, END)
    assert len(part.timelines.time) < len(whole.timelines.time) / 2
    assert part.items.names == whole.items.names
    for key, one in whole.query_sets.items():
        other = part.query_sets[key]
        assert (len(other.queries), other.newcomers) == (10, one.newcomers)
        assert other.queries.recent(2000).tobytes() == one.queries.recent(2000).tobytes()
        assert other.targets.values.tolist() == one.targets.values.tolist()
    for half_life in (DAY, np.inf):
        np.testing.assert_allclose(*(one.baselines.counts(END - DAY, half_life) for one in (whole, part)))


def test_carts_are_not_compared_with_old_baskets_that_are_held_because_their_users_come_back(tmp_path, monkeypatch):
    with Freshrec(f"sqlite:///{tmp_path}/log.db") as rec:
        rec.ingest(shop().events.with_columns(pl.col("timestamp") // DAY * DAY, event_type=pl.lit("view")))
    monkeypatch.setattr(history, "SLICE_EVENTS", 500)
    settings = Settings(**QUICK | {"base_epochs": 1, "queries": 20})
    split = TimeSplit(tmp_path / "log.db", settings, 7 * DAY, 1, END)
    with patch(f"{TimeSplit.__module__}.rank_carts", side_effect=rank_carts) as spy:
        split.run_recipe("default", settings)
    assert split.timelines.time.min() < END - 14 * DAY <= spy.call_args.args[2].time.min()


def test_the_default_beats_trending_on_the_simulated_shop(result):
    contenders = {contender.name: contender for contender in result.contenders}
    assert list(contenders)[:4] == ["imsr", "finetune+alone", "popular", "trending"]
    for horizon in ("next_window", "next_event"):
        ours, trending = (contenders[name].quality[horizon] for name in ("imsr", "trending"))
        assert ours.recall > 1.3 * trending.recall
        assert ours.old_category_recall > ours.new_category_recall
        assert ours.diversity < trending.diversity
        gap = contenders[result.best_baseline[horizon]].quality[horizon].against_best_baseline
        assert (gap.low, gap.high) == (0, 0)
    assert "Recall@20" in result.verdict
    assert contenders["imsr"].refresh_seconds > contenders["imsr"].training_seconds > 0


def test_given_lists_count_only_from_when_they_were_made(result):
    assert result.contenders[-1].name == "your lists"
    assert result.contenders[-1].quality["next_event"].recall == 0


def test_lists_that_know_the_answers_win_and_the_verdict_says_so(tmp_path):
    last = shop().events.filter(pl.col("timestamp") >= END - 7 * DAY)
    last.select(User="user_id", Item="item_id").write_csv(tmp_path / "lists.csv", separator=";")
    options = {"window": "7d", "last": 1, "until": moment(END), "lists": tmp_path / "lists.csv"}
    result = freshrec.backtest(shop().events, **options, **QUICK)
    assert result.contenders[-1].quality["next_window"].hit_rate == 1
    assert result.winner == "your lists"


def test_thin_windows_are_not_scored_and_give_no_verdict():
    few = shop().events.filter(pl.col("user_id").is_in([f"u{n}" for n in range(1, 7)]))
    result = freshrec.backtest(few, window="7d", last=2, until=moment(END), **QUICK)
    assert all("next_window" not in window.scored for window in result.windows)
    assert (result.winner, result.verdict[:10]) == (None, "No verdict")


def test_a_recipe_that_cannot_be_read_is_refused_before_any_work():
    with pytest.raises(FreshrecError, match="Cannot read the recipe 'imsr\\+magic'"):
        freshrec.backtest("no such file", compare="imsr+magic")


def test_trending_gets_its_best_half_life_and_is_the_dashboards_trending(sqlite_url):
    """Simulated news: each item is read for a few hours, so a half-life of half a window is far too long."""
    rng, count = np.random.default_rng(0), 8000
    times = np.sort(rng.integers(35 * DAY, size=count))
    items = times // (DAY // 8) + rng.integers(8, size=count)
    log = pl.DataFrame(
        {"user_id": rng.integers(400, size=count), "item_id": items, "timestamp": 2800 * 7 * DAY + times}
    )
    settings = TINY | {"queries": 1000, "exclude_seen": True}
    result = freshrec.backtest(log, compare="no-model", last=2, **settings)
    reported = next(one for one in result.contenders if one.name == "trending").quality["next_event"].recall
    with freshrec.Freshrec(sqlite_url, ranker="signals", **settings) as rec:
        scored = [one.metrics for one in rec.replay(log, last=2) if one.cutoff.end in {w.end for w in result.windows}]
    shown = np.average(
        [one["next_event_trending"] for one in scored], weights=[one["next_event_users"] for one in scored]
    )
    assert reported == pytest.approx(shown, rel=0.05)
    assert reported > 0.55
    for horizon in ("next_window", "next_event"):
        assert f"{result.contenders[0].quality[horizon].recall:.4f}" in result.verdict
