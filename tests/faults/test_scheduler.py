"""Faults that must strike at an exact moment, or last, so they are staged in this process."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.triggers.date import DateTrigger
from sqlalchemy import update

from freshrec.pipeline.errors import ConflictError, DamagedVersionError
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings.units import HOUR, SECOND, wall_clock
from freshrec.pipeline.store.version_tables import chunks
from freshrec.pipeline.training import jobs, scheduler
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.scheduler import run_due, schedule
from tests.faults.audit import audit
from tests.shops import clicks, learn_shop, metric, serving, shop, shop_store, week
from tests.streams import wait_until


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path, interval="50ms") as opened:
        yield opened


def add_weeks(rec, *numbers):
    rec.ingest(*map(week, numbers))
    return flush_windows(rec.store, rec.settings)


@contextmanager
def scheduling(refresher):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(schedule, refresher, stop)
        try:
            yield
        finally:
            stop.set()
            future.result()


def test_a_trainer_that_loses_its_lock_cannot_commit_after_another_has(postgres_url):
    with learn_shop(postgres_url) as rec:
        add_weeks(rec, 0)

        def lose_connections_and_be_overtaken(*_):
            with rec.store.read() as conn:
                conn.exec_driver_sql(
                    "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
                    "WHERE datname = current_database() AND pid <> pg_backend_pid()"
                )
            assert [version.number for version in rec.refresh()] == [5]

        loser = Refresher(rec.store, rec.settings, watch=lose_connections_and_be_overtaken)
        with pytest.raises(ConflictError):
            list(run_due(loser))
        assert list(run_due(loser)) == []
        assert rec.versions()[-1].number == 5
        audit(rec, shop().events.vstack(week(0)))


def test_a_scheduler_whose_refresh_is_voided_holds_and_then_learns_without_the_forgotten(rec):
    add_weeks(rec, 0)
    user, strikes = week(0)["user_id"][0], [rec.rollback, lambda: rec.forget(week(0)["user_id"][0])]
    with scheduling(Refresher(rec.store, rec.settings, watch=lambda *_: strikes and strikes.pop()())):
        wait_until(lambda: rec.status().held)
        assert (rec.status().live_version, rec.versions()[-1].number) == (3, 4)
        rec.release()
        wait_until(lambda: not rec.status().tasks.waiting)
    audit(rec, shop().events.vstack(week(0)).remove(user_id=user))


def test_a_task_that_always_fails_backs_off_shows_and_can_be_set_aside(rec, monkeypatch):
    add_weeks(rec, 0, 1)
    rec.ingest(clicks("poison", ["i1"], week(2)["timestamp"].min()))
    bad, last = add_weeks(rec, 2, 3)

    def choke(_, scores):
        timelines = scores.window.timelines
        if any(timelines.users[user] == "poison" for user in timelines.owner[timelines.liked]):
            raise MemoryError("no room")

    refresher, now, pauses = Refresher(rec.store, rec.settings, watch=choke), wall_clock(), []
    monkeypatch.setattr(jobs, "wall_clock", lambda: now)
    for _ in range(11):
        with pytest.raises(MemoryError):
            list(run_due(refresher))
        assert list(run_due(refresher)) == [], "it is left alone until its time"
        pauses.append(rec.tasks()[0].retry_at - now)
        now += pauses[-1]
    assert pauses == [min(10 * SECOND << n, HOUR) for n in range(11)]

    status = rec.status()
    assert [task.id for task in rec.tasks()] == [bad.id, last.id], "the good tasks before it were learned"
    assert (status.task_error, status.next_refresh) == ("MemoryError: no room", now)
    with serving(rec) as client:
        assert metric(client, 'freshrec_tasks{state="failing"}') == status.tasks.failing > 0
    rec.set_aside([bad.id])
    assert [version.last_task for version in run_due(refresher)] == [last.id]
    assert (rec.status().tasks.failing, rec.status().tasks.set_aside) == (0, 1)


def test_an_error_after_a_rollback_is_not_held_against_the_task(rec):
    add_weeks(rec, 0)

    def fail(*_):
        rec.rollback()
        raise KeyError

    with pytest.raises(KeyError):
        next(Refresher(rec.store, rec.settings, watch=fail).catch_up())
    assert rec.status().tasks.failing == 0


@pytest.mark.parametrize("remedy", [lambda rec: rec.retrain(), lambda rec: rec.promote(3)])
def test_a_damaged_live_version_is_named_and_no_task_is_blamed(rec, caplog, remedy):
    add_weeks(rec, 0)
    with rec.store.write() as conn:
        conn.execute(update(chunks).where(chunks.c.version == 4, chunks.c.position == 0).values(data=b"rot"))
    with pytest.raises(DamagedVersionError):
        rec.recommend("u1")
    with scheduling(Refresher(rec.store, rec.settings.replace(interval="300ms"))):
        wait_until(lambda: "Version 4 is damaged" in caplog.text)
        assert rec.status().tasks.failing == 0
        remedy(rec)
        wait_until(lambda: not rec.status().tasks.waiting)
    assert rec.recommend("u1").version == 5


def test_a_cron_run_that_finds_the_store_busy_is_not_put_off_until_the_next(rec, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "freshrec")
    add_weeks(rec, 0)
    # A real schedule would keep this test waiting for up to a minute, and would come again.
    once = DateTrigger(datetime.now(UTC) + timedelta(seconds=0.2))
    monkeypatch.setattr(scheduler, "make_trigger", lambda _: once)
    lock = Refresher(rec.store, rec.settings).exclusive()
    lock.__enter__()
    with scheduling(Refresher(rec.store, rec.settings.replace(cron="30 2 * * *"))):
        wait_until(lambda: "Another process is refreshing" in caplog.text)
        lock.__exit__(None, None, None)
        wait_until(lambda: rec.status().live_version == 5)
