"""The service that closes windows and refreshes, on an interval or a cron schedule."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from freshrec.pipeline.errors import BusyError, ConflictError, FreshrecError, NoGoalEventError, NotEnoughDataError
from freshrec.pipeline.ingestion.windows import close_windows, flush_windows
from freshrec.pipeline.settings.stream import WindowSettings
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.heartbeats import Heartbeat, describe_error, forget_stopped
from freshrec.pipeline.store.versions import Version, read_live
from freshrec.pipeline.training.jobs import rebuild_job, settings_job
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.triggers import make_trigger
from freshrec.pipeline.updates.ranks import RankFailedError, RankLostError
from freshrec.pipeline.versions.recipes import check_needs, settle_recipe

log = logging.getLogger(__name__)


def refresh_now(refresher: Refresher, close: Callable[[Store, WindowSettings], object]) -> list[Version]:
    """For an operator: make tasks by `close_windows` or `flush_windows`, and refresh until none is due."""
    with refresher.exclusive():
        close(refresher.store, refresher.settings)
        made = list(refresher.catch_up_now())
        with refresher.store.read() as conn:
            job = None if made else settings_job(conn, refresher.settings, refresher.settings.window)
        with refresher.store.write() as conn:
            forget_stopped(conn, "scheduler")  # Whoever refreshes by hand knows that none is running.
        return refresher.refresh(job) if job else made


def run_due(refresher: Refresher) -> Iterator[Version]:
    """One tick of the scheduler: close the windows that have ended, and refresh unless the next task must wait."""
    with refresher.exclusive():
        close_windows(refresher.store, refresher.settings)
        yield from refresher.catch_up()


def retrain(refresher: Refresher) -> Version:
    """Train from nothing, as soon as no other process is refreshing."""
    with refresher.store.read() as conn:
        untrained = read_live(conn).version is None
    (flush_windows if untrained else close_windows)(refresher.store, refresher.settings)
    while True:
        with suppress(BusyError), refresher.exclusive():
            with refresher.store.read() as conn:
                job = rebuild_job(conn, refresher.settings, refresher.settings.window)
            if job:
                return refresher.refresh(job)[0]
            raise NotEnoughDataError(
                "There is not enough data to train on: the store has no events. Ingest some first."
            )
        time.sleep(0.2)


def schedule(refresher: Refresher, stop: threading.Event) -> None:
    """Run until `stop` is set. A refresh that is under way then is finished first. A lost rank ends it too."""
    said, settings = "", refresher.settings
    failure: str | None = None
    lost: RankLostError | None = None

    def attempt() -> bool:
        """Whether it ran. False means that the store was away or busy, and that it should be tried again soon."""
        nonlocal said, failure, lost
        try:
            for _ in run_due(refresher):
                if stop.is_set():
                    break
                failure = None
            said, failure = "", None
        except RankLostError as error:
            failure, lost = describe_error(error), error
            stop.set()
        except FreshrecError as error:
            usual = isinstance(error, NotEnoughDataError | BusyError | ConflictError)
            usual &= not isinstance(error, NoGoalEventError)
            failure = None if usual else describe_error(error)
            # The same cause comes up at every tick until it is gone; once is enough for the log.
            if said != (said := str(error)):
                log.log(logging.INFO if usual else logging.WARNING, "%s", error)
            return not isinstance(error, StoreUnavailableError | BusyError | ConflictError | RankFailedError)
        except Exception as error:
            failure = describe_error(error)
            log.exception("The refresh failed, and will be retried")
        return True

    def tick() -> None:
        # On a nightly schedule, a second's outage must not cost a day.
        while not attempt() and not stop.wait(settings.interval / SECOND):
            pass

    # A tick that finds the last one still running is skipped, which is what we want, and not worth a warning.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(timezone=UTC)
    first = {} if settings.cron else {"next_run_time": datetime.now(UTC)}
    scheduler.add_job(tick, make_trigger(settings), misfire_grace_time=None, coalesce=True, max_instances=1, **first)
    shown = settings.model_dump(mode="json", include={*WindowSettings.model_fields, "cron"})
    with Heartbeat(refresher.store, "scheduler", lambda: failure, shown):
        with suppress(StoreUnavailableError), refresher.store.read() as conn:
            check_needs(conn, settle_recipe(conn, settings))
        scheduler.start()
        try:
            stop.wait()
        finally:
            scheduler.shutdown()
        if lost:
            raise lost
