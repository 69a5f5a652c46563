"""Bringing the figures up to date with the lists, events and merges that are new, and deleting old lists."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.experiments.attribution import attribute, count_lists, count_responses
from freshrec.pipeline.experiments.enrolment import enrol
from freshrec.pipeline.experiments.goals import in_force, is_goal
from freshrec.pipeline.experiments.owners import Owners
from freshrec.pipeline.ingestion.interest import interest
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store import figures, lists, schema
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.figures import Counted
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.merges import merges_between, with_visitors

ROWS_A_STEP = 20_000
"""Each step is a transaction, and on SQLite all other writers wait for it."""
INTERVAL_SECONDS = 30

log = logging.getLogger(__name__)


def update_figures(store: Store, settings: Settings, stop: Callable[[], bool] = lambda: False) -> bool:
    """Count all that is stored now. False if `stop` ended it before that.

    Any number of processes may call it at once. They take turns, and none counts what another has.
    """
    with store.read() as conn:
        target = _newest(conn)
    if not target.list_batch:
        return True
    while True:
        with store.write() as conn:
            reached = _step(conn, settings)
        if reached.list_batch >= target.list_batch and reached.event_batch >= target.event_batch:
            return True
        if stop():
            return False


def count_and_prune(store: Store, settings: Settings, stop: Callable[[], bool] = lambda: False) -> None:
    """Also apply `keep_lists`. A reader does not, because it may have been started without the store's settings."""
    update_figures(store, settings, stop)
    while settings.keep_lists and not stop():
        with store.write() as conn:
            batch = figures.lock_counted(conn).list_batch
            if lists.delete_lists_before(conn, wall_clock() - settings.keep_lists, batch, ROWS_A_STEP) < ROWS_A_STEP:
                break


@contextmanager
def counting(store: Store, settings: Settings) -> Iterator[None]:
    """Update the figures at intervals while the block runs, so that a reader finds little left to do."""
    stop = threading.Event()

    def run() -> None:
        while not stop.wait(INTERVAL_SECONDS):
            try:
                count_and_prune(store, settings, stop.is_set)
            except Exception as error:
                log.warning("The figures were not updated: %s", error, exc_info=not isinstance(error, FreshrecError))

    (thread := threading.Thread(target=run, name="counting", daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(2)  # No longer, because the database may hang. A step that is cut short changes nothing.


def _newest(conn: Connection) -> Counted:
    list_batch, ledger = lists.newest_list_batch(conn), read_ledger(conn)
    return Counted(list_batch, ledger.batch, ledger.merged_until)


def _step(conn: Connection, settings: Settings) -> Counted:
    done, newest = figures.lock_counted(conn), _newest(conn)
    if not done.list_batch:  # Each new list looks up its own events, so the history before the first need not be read.
        done = newest._replace(list_batch=0)
    if done == newest:
        return done
    reached = newest._replace(
        list_batch=lists.batch_after(conn, schema.lists, done.list_batch, newest.list_batch, ROWS_A_STEP),
        event_batch=lists.batch_after(conn, schema.events, done.event_batch, newest.event_batch, ROWS_A_STEP),
    )
    owners, learning = Owners(conn, reached.merged_until), in_force(conn, settings)
    merges, is_response = merges_between(conn, done.merged_until, reached.merged_until), interest(learning) > 0
    new_lists = owners.named(lists.lists_of_batches(conn, done.list_batch, reached.list_batch))
    new_events = figures.events_of_batches(conn, done.event_batch, reached.event_batch)
    visitors = with_visitors(conn, (merge.visitor for merge in merges.in_order))

    count_lists(conn, new_lists, done.list_batch)
    events = _affected(owners, new_lists, new_events, visitors, settings.attribution_window).filter(is_response)
    responses = attribute(owners, events, settings.attribution_window)
    count_responses(owners, responses, is_goal(learning.goal))
    if experiments := figures.read_experiments(conn):
        enrol(owners, experiments, new_lists, responses, merges, is_response)
    figures.save_counted(conn, reached)
    return reached


def _affected(
    owners: Owners, new_lists: pl.DataFrame, new_events: pl.DataFrame, visitors: set[str], window: int
) -> pl.DataFrame:
    """The new events, and the older ones that a new list, or the merge of one of these visitors, may concern."""
    conn = owners.conn
    events = [new_events, figures.events_of_requests(conn, new_lists["request_id"])]
    if visitors and (oldest := lists.oldest_list_time(conn)) is not None:
        events.append(figures.events_of_users(conn, visitors, oldest, None))
        new_lists = pl.concat([new_lists, owners.named(lists.lists_of_users(conn, visitors, None, None))])
    after_lists = owners.near(figures.events_of_users, new_lists, 0, window)
    return pl.concat([owners.named(pl.concat(events)), after_lists]).unique()
