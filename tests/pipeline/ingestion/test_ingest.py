from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.ingestion.ingest import Consumed, Counts, PartitionRead, ingest, ingest_all
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.events import add_events, newest_batch, read_batches
from freshrec.pipeline.store.rejects import count_rejects
from freshrec.pipeline.store.senders import Sender, read_senders, save_sender
from tests.streams import at, batch, stored, triples


def test_every_row_is_accepted_a_duplicate_or_rejected(store):
    rows = batch(("u", "i", 5), ("u", "i", 5), ("u", "j", 5), rejects=[("f:4", "no user", ",", None)])
    assert ingest(store, rows) == Counts(2, 1, 1)
    assert ingest(store, at(4, 5, 6)) == Counts(2, 1, 0)
    assert ingest(store, at()) == Counts()


def test_a_lagging_senders_events_are_told_from_duplicates_user_by_user(store):
    users = ["a", 'b "é", \\', "c"]
    first = [(user, "i", time) for user in users for time in range(100, 140)]
    assert ingest(store, batch(*first, ("ahead", "i", 1000))) == Counts(121, 0, 0)
    late = [(user, item, time) for user in [*users, "new"] for item in "ij" for time in (99, 120, 139, 140)]
    assert ingest(store, batch(*late, *first)) == Counts(26, 126, 0)
    assert sorted(stored(store)) == sorted({*first, *late, ("ahead", "i", 1000)})


def test_an_offset_moves_only_from_where_the_consumer_read(store):
    def consumed(start, topic_id="id"):
        return Consumed([PartitionRead("t", 0, topic_id, start, start + 2, 0, np.empty(0, np.int64))])

    with store.write() as conn:
        save_sender(conn, Sender("t", 0, "id"))
    ingest(store, at(1), consumed(0))
    for stale in (consumed(0), consumed(2, "an older topic")):
        with pytest.raises(ConflictError, match=r"t\[0\]"):
            ingest(store, batch(("u", "i", 2), rejects=[("t[0]@1", "bad", "", None)]), stale)
    with store.read() as conn:
        assert (read_senders(conn)["t", 0].offset, count_rejects(conn)) == (2, 0)
    assert stored(store) == [("u", "i", 1)]


def test_a_batch_that_fails_at_its_last_step_leaves_no_event_reject_or_offset(store):
    with store.write() as conn:
        save_sender(conn, Sender("t", 0))
    rows = batch(("u", "i", 1), rejects=[("t[0]@1", "bad", "", None)])
    consumed = Consumed([PartitionRead("t", 0, None, 0, 2, 0, np.empty(0, np.int64))])

    def after_events(conn, *arguments):
        add_events(conn, *arguments)
        raise MemoryError

    with patch("freshrec.pipeline.ingestion.ingest.add_events", after_events), pytest.raises(MemoryError):
        ingest(store, rows, consumed)
    with store.read() as conn:
        assert (read_senders(conn)["t", 0].offset, count_rejects(conn), stored(store)) == (0, 0, [])
    assert ingest(store, rows, consumed) == Counts(1, 0, 1)


def test_a_reader_that_follows_batch_numbers_misses_nothing_of_racing_writers(store):
    seen, after, finished = [], 0, False
    with ThreadPoolExecutor(3) as pool:
        writes = [pool.submit(ingest, store, at(n, n + 1)) for n in range(30)]
        while not finished:
            finished = all(write.done() for write in writes)
            with store.read() as conn:
                seen += triples(read_batches(conn, after))
                after = newest_batch(conn)
    assert sum((write.result() for write in writes), Counts()) == Counts(31, 29)
    assert sorted(seen) == stored(store)


@pytest.mark.parametrize(
    ("in_file", "live", "accepted"),
    [(0, 400_000, 0), (SECOND, 600_000, 0), (400_000, 0, 0), (400_000, 600_000, 1), (0, SECOND, 1)],
)
def test_a_live_event_is_a_files_event_if_only_whole_seconds_set_them_apart(sqlite_store, in_file, live, accepted):
    ingest_all(sqlite_store, [at(in_file, 9 * SECOND)])
    assert ingest(sqlite_store, at(live)) == Counts(accepted, 1 - accepted)
