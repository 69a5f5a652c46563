"""What goes wrong only when a store grows, is backfilled, or is operated on."""

import numpy as np
import polars as pl
import pytest

from freshrec import Freshrec, FreshrecError, Shop, simulate
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings.units import DAY, HOUR, SECOND, format_moment
from tests.shops import END, TINY, clicks, ids, load_live, shop, shop_store, week

USERS = [f"u{n}" for n in range(1, 30)]


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        yield opened


def learn(rec, events):
    rec.ingest(events)
    return rec.refresh(flush=True)


def test_an_excluded_range_still_keeps_out_what_its_users_took(rec):
    taken = {user: ids(rec.recommend(user, 1, exclude_seen=True))[0] for user in USERS}
    learn(rec, [event for user, item in taken.items() for event in clicks(user, [item])])
    rec.exclude(start=format_moment(END), until=format_moment(END + HOUR))
    rec.retrain()
    assert not [user for user in USERS if taken[user] in ids(rec.recommend(user, 1000, exclude_seen=True))]


def test_a_rollback_does_not_undo_an_exclusion(tmp_path):
    with shop_store(tmp_path, gate=False) as rec:
        (tainted,) = learn(rec, clicks("bot", ["spam", "i1"]))
        assert "spam" in ids(rec.recommend("stranger", 1000))
        rec.exclude("bot")
        rec.retrain()
        rec.rollback(tainted.number)
        assert "spam" not in ids(rec.recommend("stranger", 1000))
        rec.release()
        learn(rec, week(1))
        assert "spam" not in ids(rec.recommend("stranger", 1000))


def test_a_task_that_is_restored_after_later_ones_waits_and_is_learned(rec):
    rec.ingest(clicks("ada", ["novelty", "i1"]))
    (task,) = flush_windows(rec.store, rec.settings)
    rec.set_aside([task.id])
    learn(rec, week(1))
    assert "novelty" not in ids(rec.recommend("stranger", 1000))
    rec.restore([task.id])
    assert (rec.status().tasks.waiting, rec.status().health.ok) == (1, False)
    rec.refresh()
    assert (rec.status().tasks.waiting, rec.tasks()) == (0, [])
    assert "novelty" in ids(rec.recommend("stranger", 1000))


def test_a_retrain_after_pruning_makes_no_user_a_stranger(tmp_path):
    with shop_store(tmp_path, keep_events="7d", keep_versions=2) as rec:
        learn(rec, week(0, 40))
        learn(rec, week(1, 40))
        assert rec.status().events < len(shop().events) / 2
        rec.retrain()
        for answer in rec.recommend_many(USERS, 1000, exclude_seen=True):
            assert answer.source == "personal"
            assert not set(ids(answer)) & set(shop().events.filter(user_id=answer.user_id)["item_id"])


@pytest.mark.parametrize("kind", ["hide", "thumbs_down", "NotInterested", "dislike", "return", "cancelled", "refund"])
def test_a_rejected_item_stays_out_until_its_user_shows_interest_again(rec, kind):
    (item,) = ids(rec.recommend("u1", 1, exclude_seen=False))
    rec.ingest(clicks("u1", [item], event_type="purchase") + clicks("u1", [item], END + HOUR, event_type=kind))
    assert item not in ids(rec.recommend("u1", 1000, exclude_seen=False))
    rec.refresh(flush=True)
    assert item not in ids(rec.recommend("u1", 1000, exclude_seen=False))
    rec.ingest(clicks("u1", [item], END + DAY, event_type="purchase"))
    assert item in ids(rec.recommend("u1", 1000, exclude_seen=False))


def test_a_large_backfill_rebuilds_and_decides_anew_whether_seen_items_are_left_out(sqlite_url):
    rng = np.random.default_rng(0)
    live = simulate(Shop(users=600, items=400, events=1500, days=3)).events.unique(["user_id", "item_id"])
    live = live.select("user_id", "item_id", pl.col("timestamp") + 28 * DAY)
    users = rng.integers(200, size=6000)
    regulars = pl.DataFrame(
        {
            "user_id": [f"u{user}" for user in users],
            "item_id": [f"i{item}" for item in users + rng.integers(5, size=len(users))],
            "timestamp": END - rng.integers(DAY, 28 * DAY, size=len(users)),
        }
    )
    with Freshrec(sqlite_url, **TINY) as rec:
        learn(rec, live)
        assert load_live(rec).signals.excludes_seen
        (rebuilt,) = learn(rec, regulars)
        assert (rebuilt.root, rebuilt.events) == (rebuilt.number, len(live) + len(regulars))
        assert not load_live(rec).signals.excludes_seen


def test_one_user_who_repeats_does_not_decide_for_everyone(sqlite_url):
    people = shop().events.unique(["user_id", "item_id"]).select("user_id", "item_id", "timestamp")
    keen = [event for hour in range(28 * 24) for event in clicks("keen", ["a", "b", "c"], END - (hour + 1) * HOUR)]
    with Freshrec(sqlite_url, **TINY) as rec:
        rec.replay(people, pl.DataFrame(keen), last=2)
        assert load_live(rec).signals.excludes_seen


def test_one_bot_hardly_moves_the_reported_recall(tmp_path):
    rng, recalls = np.random.default_rng(0), []
    bot = clicks("bot", [f"i{item}" for item in rng.integers(1, 100, size=5000)], END + HOUR)
    for extra in ([], bot):
        with shop_store(tmp_path, queries=1000) as rec:
            recalls.append(learn(rec, week(0, 1000).to_dicts() + extra)[0].metrics["next_event_recall"])
    assert recalls[1] == pytest.approx(recalls[0], rel=0.1)


def test_one_row_dated_a_year_later_does_not_stop_learning(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec:
        rec.replay(shop().events, pl.DataFrame(clicks("stray", ["i1"], END + 365 * DAY)), last=2)
        rec.ingest(week(0), week(1), week(2))
        assert sum(version.events for version in rec.refresh()) >= 300


def test_learning_settings_belong_to_the_store_and_can_be_reset(rec):
    url = rec.settings.db.get_secret_value()
    with Freshrec(url) as plain:
        (version,) = learn(plain, week(0))
        assert (version.root, plain.status().settings["dimension"]) == (1, 16)
    with Freshrec(url, exclude_seen=False, epochs="default") as changed:
        changed.refresh()
    with Freshrec(url) as plain:
        assert "epochs" not in plain.status().settings
        assert plain.status().settings["exclude_seen"] is False
        assert set(ids(plain.recommend("u1", 1000))) >= set(shop().events.filter(user_id="u1")["item_id"])


def test_replay_takes_its_windows_from_the_setting(sqlite_url):
    with Freshrec(sqlite_url, **TINY | {"window": "1d"}) as rec:
        before, last = rec.replay(shop().events, last=3)[-3:-1]
    assert last.cutoff.end - before.cutoff.end == DAY


def test_an_option_that_cannot_apply_is_refused_and_one_that_can_is_heeded(rec, tmp_path):
    assert {item.item_id for item in rec.similar("i1", among=["i2", "i3"])} == {"i2", "i3"}
    with pytest.raises(FreshrecError, match="category shapes lists"):
        rec.export(tmp_path / "items.csv", "items", category=["Camping"])


@pytest.mark.parametrize("first", ["live", "file"])
def test_the_same_events_with_and_without_milliseconds_are_stored_once(store_url, first):
    exact = [event | {"timestamp": event["timestamp"] + 250_000} for event in clicks("ada", list(map(str, range(500))))]
    whole = pl.DataFrame(exact).with_columns(pl.col("timestamp") // SECOND * SECOND)
    with Freshrec(store_url) as rec:
        for source in (exact, whole) if first == "live" else (whole, exact):
            counts = rec.ingest(source)
        assert (counts.duplicates, rec.status().events) == (500, 500)


def test_labels_say_what_a_list_and_an_item_are(rec):
    rec.ingest(clicks("critic", ["i1"], event_type="dislike"))
    rec.items([{"item_id": "listed"}])
    assert rec.recommend("critic").source == rec.recommend_session(["nowhere"]).source == "trending"
    answer = rec.recommend("u1", among=["listed", "nowhere"], explain=True)
    assert {item.item_id: item.reason for item in answer.items} == {"listed": "new item", "nowhere": "unknown item"}
    unmatched = rec.recommend("u1", exclude=["i1,i2", "i3"], category=["A,B"]).unmatched
    assert unmatched == {"exclude": ["i1,i2"], "category": ["A,B"]}
