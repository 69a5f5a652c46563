from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from freshrec.pipeline.ingestion.ingest import (
    LOADER_TIMEOUT,
    Consumed,
    Counts,
    Loading,
    PartitionRead,
    ingest,
    ingest_all,
)
from freshrec.pipeline.ingestion.windows import close_windows, cut_tasks, flush_windows, watermark
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, wall_clock
from freshrec.pipeline.store import schema
from freshrec.pipeline.store.events import count_events, read_events
from freshrec.pipeline.store.ledger import update_ledger
from freshrec.pipeline.store.senders import Sender, read_senders, save_sender
from freshrec.pipeline.store.tasks import tasks_after
from tests.streams import T0, at, batch, triples

BUSY = Settings(idle_after="1h", lateness="0s")
QUIET = BUSY.replace(idle_after="0s")


def spans(tasks):
    return [((task.start - T0) / HOUR, (task.end - T0) / HOUR, task.events) for task in tasks]


def mark(store, settings=BUSY, later=0):
    with store.read() as conn:
        found = watermark(conn, settings, wall_clock() + later)
    return found and found - T0


def deliver(store, partition, parsed, lag=0):
    with store.write() as conn:
        sender = read_senders(conn).get(("t", partition), Sender("t", partition))
        save_sender(conn, sender)
    times = parsed.events["timestamp"].to_numpy()
    read = PartitionRead("t", partition, None, sender.offset, sender.offset + len(times), lag, times)
    return ingest(store, parsed, Consumed([read]))


def test_a_window_closes_when_the_slowest_partition_passes_its_end_and_the_lateness(store):
    settings = BUSY.replace(lateness="5m")
    deliver(store, 0, at(0, 5 * HOUR))
    deliver(store, 1, at(HOUR + 5 * MINUTE - 1))
    assert close_windows(store, settings) == []
    deliver(store, 1, at(HOUR + 5 * MINUTE))
    assert spans(close_windows(store, settings)) == [(0, 1, 1)]


def test_a_silent_partition_drops_out_only_if_nothing_is_unread(sqlite_store):
    deliver(sqlite_store, 0, at(3 * HOUR))
    deliver(sqlite_store, 1, at(), lag=1)
    assert mark(sqlite_store) is None
    deliver(sqlite_store, 1, at())
    assert mark(sqlite_store) == 3 * HOUR
    deliver(sqlite_store, 1, at(HOUR), lag=5)
    assert mark(sqlite_store, QUIET) == HOUR


def test_the_wall_clock_closes_no_empty_window_and_late_events_get_the_next(store):
    ingest(store, at(0, 3 * HOUR))
    assert spans(close_windows(store, QUIET)) == [(0, 1, 1), (3, 4, 1)]
    assert close_windows(store, QUIET) == []
    ingest(store, at(1))
    assert close_windows(store, BUSY) == []
    assert spans(close_windows(store, QUIET)) == [(4, 5, 1)]
    ingest(store, at(2, 7 * HOUR))
    assert spans(close_windows(store, QUIET)) == [(7, 8, 2)]


def test_time_stands_still_while_the_consumer_is_down(sqlite_store):
    deliver(sqlite_store, 0, at(HOUR))
    assert mark(sqlite_store, later=2 * HOUR) == mark(sqlite_store, later=9 * DAY) == HOUR
    ingest_all(sqlite_store, [at(5 * HOUR)])
    assert (mark(sqlite_store, later=MINUTE), mark(sqlite_store, later=3 * MINUTE)) == (HOUR, 5 * HOUR)


def test_a_file_advances_time_only_when_it_is_fully_loaded(store):
    def chunks():
        yield at(9 * HOUR)
        assert close_windows(store, QUIET) == []
        yield at(0, HOUR)

    ingest_all(store, chunks())
    assert spans(close_windows(store, QUIET)) == [(0, 1, 1), (1, 2, 1)]


def test_a_killed_or_failed_loader_neither_advances_time_nor_holds_it_for_good(sqlite_store):
    def broken():
        yield at(8 * HOUR)
        raise OSError

    ingest_all(sqlite_store, [at(HOUR)])
    ingest(sqlite_store, at(9 * HOUR), Loading(after_batch=1))
    assert (mark(sqlite_store), mark(sqlite_store, later=LOADER_TIMEOUT)) == (None, HOUR)
    with pytest.raises(OSError):  # noqa: PT011
        ingest_all(sqlite_store, broken())
    assert mark(sqlite_store) == HOUR


def test_strays_do_not_move_the_watermark(sqlite_store):
    steady, strays = range(0, 1000 * MINUTE, MINUTE), [300 * DAY, 400 * DAY]
    ingest_all(sqlite_store, [at(*strays, *steady)])
    assert mark(sqlite_store) == steady[-1]
    deliver(sqlite_store, 0, at(*steady))
    deliver(sqlite_store, 1, at(*steady[:100]))
    deliver(sqlite_store, 1, at(strays[0]))
    assert mark(sqlite_store) == steady[99]


def test_a_flush_ends_after_the_newest_event_and_the_window_goes_on(store):
    assert flush_windows(store, BUSY) == []
    ingest(store, at(0, HOUR + HOUR // 2 - 1))
    assert spans(flush_windows(store, BUSY)) == [(0, 1, 1), (1, 1.5, 1)]
    ingest(store, at(5))
    assert spans(flush_windows(store, BUSY)) == [(1.5, 1.5, 1)]
    ingest(store, at(HOUR + 50 * MINUTE, 2 * HOUR))
    assert spans(close_windows(store, BUSY)) == [(1.5, 2, 1)]


def test_a_cut_may_span_many_windows(store):
    ingest(store, at(2 * HOUR + 1, 4 * HOUR, 8 * HOUR))
    with store.write() as conn:
        assert spans(cut_tasks(conn, [T0 + n * HOUR for n in (1, 6, 7, 9)], HOUR)) == [(2, 6, 2), (8, 9, 1)]


_EVENTS = st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.integers(0, 23).map(lambda n: n * 20 * MINUTE))
_STEPS = st.tuples(
    st.sampled_from([0, 1, "posted", "file"]),
    st.lists(_EVENTS, max_size=8),
    st.sampled_from(["wait", "busy", "busy", "quiet", "flush"]),
    st.sampled_from(["30m", "1h", "2h"]),
)


@hypothesis_settings(max_examples=30, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps=st.lists(_STEPS, min_size=2, max_size=8))
def test_in_any_arrival_order_every_event_is_stored_once_and_owned_by_one_task(store, steps):
    with store.write() as conn:
        for table in (schema.events, schema.tasks, schema.senders):
            conn.execute(table.delete())
        update_ledger(conn, batch=0, events=0, files_end=None, files_newest=None, files_batch=None)
    sent, waiting, owned = set(), set(), {}

    def close(settings, flush):
        for task in (flush_windows if flush else close_windows)(store, settings):
            # The model: a task takes all that waits before its end, and that never changes afterwards.
            owned[task] = sorted(event for event in waiting if T0 + event[2] < task.end)
            waiting.difference_update(owned[task])
            assert task.events == len(owned[task]) > 0
            assert task.after.end <= task.start <= task.end <= task.start + settings.window
            only_late = task.end == task.after.end
            assert flush or only_late or (task.end % settings.window == 0 and task.end - T0 <= mark(store, settings))
        if not flush and (reached := mark(store, settings)) is not None:
            cutoff = max([task.end - T0 for task in owned], default=0)
            closed = (T0 + reached) // settings.window * settings.window - T0
            assert not [event for event in waiting if cutoff <= event[2] < closed]

    for sender, events, action, window in steps:
        if sender == "file":
            counts = ingest_all(store, [batch(*events[:3]), batch(*events[3:])])
        else:
            counts = ingest(store, batch(*events)) if sender == "posted" else deliver(store, sender, batch(*events))
        new = set(events) - sent
        assert counts == Counts(len(new), len(events) - len(new))
        sent |= new
        waiting |= new
        if action != "wait":
            close((QUIET if action == "quiet" else BUSY).replace(window=window), action == "flush")
    close(BUSY, True)

    assert not waiting
    with store.read() as conn:
        assert count_events(conn) == len(sent)
        assert {task: triples(read_events(conn, task.after, task.cutoff)) for task in tasks_after(conn, 0)} == owned
    assert all(task.after == before.cutoff for before, task in pairwise(owned))
