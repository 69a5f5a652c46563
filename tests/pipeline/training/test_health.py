"""The judgement that `status`, the dashboard and the metrics share."""

import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import update

from freshrec import Freshrec
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings.units import MINUTE, wall_clock
from freshrec.pipeline.store import heartbeats, schema
from freshrec.pipeline.store.senders import Sender, save_sender
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.scheduler import schedule
from tests.shops import TINY, shop, shop_store, week
from tests.streams import wait_until


@pytest.fixture
def rec(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.1)
    with shop_store(tmp_path, interval="100ms") as opened:
        yield opened


@contextmanager
def scheduling(rec, **changes):
    stop = threading.Event()
    thread = threading.Thread(target=schedule, args=(Refresher(rec.store, rec.settings.replace(**changes)), stop))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def said(rec):
    return rec.status().health.summary


def test_a_replayed_store_and_an_empty_one_are_healthy(rec, sqlite_url):
    assert rec.status().health.ok
    with Freshrec(sqlite_url) as empty:
        assert empty.status().health.ok


def test_events_with_no_scheduler_promise_no_training(sqlite_url):
    with Freshrec(sqlite_url, **TINY) as rec:
        rec.ingest(shop().events.head(100).to_dicts())
        status = rec.status()
        assert (status.health.ok, status.next_refresh) == (False, None)
        assert "No scheduler is running, so nothing is trained" in status.health.summary


def test_windows_that_nothing_closes_and_tasks_that_wait_both_show(rec):
    rec.ingest(*(week(number) for number in range(7)))
    assert "learning is 6 windows behind" in said(rec)
    flush_windows(rec.store, rec.settings)
    assert "Tasks waiting: 7" in said(rec)
    rec.refresh()
    assert rec.status().health.ok


def test_a_scheduler_that_stops_or_dies_shows_until_one_runs_again(rec):
    with scheduling(rec):
        wait_until(lambda: "Learning keeps up" in said(rec))
    assert "The scheduler stopped" in said(rec)
    with rec.store.write() as conn:
        conn.execute(update(schema.services).values(stopped=False, seen_at=wall_clock() - MINUTE))
    assert "The scheduler stopped 60 s ago" in said(rec)
    with scheduling(rec):
        wait_until(lambda: rec.status().health.ok)


def test_a_scheduler_that_fails_on_a_damaged_version_shows_until_that_is_mended(rec):
    with rec.store.write() as conn:
        conn.exec_driver_sql("UPDATE chunks SET data = x'00' WHERE version = 4")
    rec.ingest(week(0), week(1))
    with scheduling(rec):
        wait_until(lambda: "The scheduler is failing: Version 4" in said(rec))
        rec.promote(3)
        wait_until(lambda: rec.status().health.ok and rec.status().live_version > 4)


def test_a_scheduler_that_lacks_its_device_shows(rec):
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("This machine has a GPU.")
    rec.ingest(week(0), week(1))
    with scheduling(rec, device="cuda"):
        wait_until(lambda: "The scheduler is failing" in said(rec) and "cuda" in said(rec).lower())


def test_a_silent_consumer_is_named_and_a_topic_dropped_a_day_ago_is_not(rec):
    with rec.store.write() as conn:
        save_sender(conn, Sender("old", 0, checked_at=wall_clock() - 3000 * MINUTE))
        save_sender(conn, Sender("clicks", 0, checked_at=wall_clock() - 180 * MINUTE))
    assert (
        rec.status().health.checks["events"].text
        == "No consumer has read clicks[0] for 3 hours. Start `freshrec consume`."
    )
