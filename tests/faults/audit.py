"""The promises that must hold after any fault."""

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from sqlalchemy import Connection, select

from freshrec import Freshrec
from freshrec.pipeline.data.timelines import KEPT_EVENTS
from freshrec.pipeline.store.dialects import read_frame
from freshrec.pipeline.store.events import IDENTITY, count_events, read_events
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.memories import list_users
from freshrec.pipeline.store.schema import events
from freshrec.pipeline.store.tasks import ORIGIN, Task, tasks_after
from freshrec.pipeline.store.versions import list_versions, live_version
from freshrec.pipeline.versions.checkpoints import check
from freshrec.pipeline.versions.loaded import LoadedVersion


def audit(rec: Freshrec, sent: pl.DataFrame) -> None:
    """Every event that was sent is stored once, owned by one task, and learned once by a sound version."""
    expected = sent.select(IDENTITY).unique()
    with rec.store.read() as conn:
        _same(read_events(conn, ORIGIN).select(IDENTITY), expected)
        assert count_events(conn) == len(expected)

        tasks = tasks_after(conn, 0)
        owned, counted = _events_by_task(conn, tasks), np.array([task.events for task in tasks])
        # A task's count is from the time of its cut, and `forget` may have taken events since.
        assert (owned <= counted if read_ledger(conn).erased_until else owned == counted).all()
        assert [task.error for task in tasks if task.error] == []

        live = live_version(conn)
        assert live.last_task == tasks[-1].id
        for version in list_versions(conn):
            check(conn, version)

        # A task that was learned twice, or never, would show in its users' timelines.
        timelines = LoadedVersion.load(conn, live, rec.settings).users.read(conn, list_users(conn, live))
        remembered = {"user_id": pl.Series(timelines.users).gather(timelines.owner), "timestamp": timelines.time}
        _same(_newest(pl.DataFrame(remembered)), _newest(expected.select("user_id", "timestamp")))
    answer = rec.recommend(expected["user_id"].min(), 10, exclude_seen=False)
    assert (answer.version, answer.source, len(answer.items)) == (live.number, "personal", 10)


def _events_by_task(conn: Connection, tasks: list[Task]) -> np.ndarray:
    """Worked out here from the rule, and not by the product's queries: the first task that covers it."""
    ends, batches = np.array([(task.end, task.batch) for task in tasks]).T
    assert (np.diff([ends, batches]) >= 0).all(), "cutoffs only advance, so no two tasks overlap"
    rows = read_frame(conn, select(events.c.timestamp, events.c.batch), {"time": pl.Int64, "batch": pl.Int64})
    owner = np.maximum(ends.searchsorted(rows["time"], "right"), batches.searchsorted(rows["batch"]))
    assert owner.max() < len(tasks), "an event is in no task"
    return np.bincount(owner, minlength=len(tasks))


def _newest(frame: pl.DataFrame) -> pl.DataFrame:
    """As many of each user's events as a timeline is sure to keep."""
    return frame.filter(pl.col("timestamp").rank("ordinal", descending=True).over("user_id") <= KEPT_EVENTS)


def _same(found: pl.DataFrame, expected: pl.DataFrame) -> None:
    assert_frame_equal(found, expected, check_row_order=False)
