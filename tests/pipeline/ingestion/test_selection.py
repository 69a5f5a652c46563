import polars as pl
import pytest

from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.ingestion.selection import events_of_tasks, stream_tasks
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import HOUR, MINUTE
from freshrec.pipeline.store import events
from freshrec.pipeline.store.tasks import set_aside, tasks_after
from tests.streams import batch


@pytest.fixture
def tasks(store):
    """Each round has events of one moment, and from the second on late ones. The last round is in no task."""
    for number in range(5):
        on_time = [(f"u{n}", "i", number * HOUR + n // 4 * 10 * MINUTE) for n in range(20)]
        ingest(store, batch(*on_time, *((f"late{number}", "i", hour * HOUR) for hour in range(number))))
        if number < 4:
            flush_windows(store, Settings(window="1h"))
    with store.write() as conn:
        set_aside(conn, [2, 3], "noise")
        return tasks_after(conn, 0)


def rows(frames):
    return sorted(pl.concat(frames).select("user_id", "timestamp", "set_aside").rows())


def test_streamed_or_read_in_parts_each_event_comes_once_and_knows_if_its_task_was_set_aside(store, tasks, monkeypatch):
    monkeypatch.setattr(events, "_EVENTS_AT_ONCE", 2)
    with store.read() as conn:
        whole, streamed = rows([events_of_tasks(conn, tasks)]), list(stream_tasks(conn, tasks[-1]))
        parts = [events_of_tasks(conn, tasks, part, 3) for part in range(3)]
    assert (len(whole), sum(aside for *_, aside in whole)) == (86, 21)
    assert rows(streamed) == rows(parts) == whole
    assert max(map(len, streamed)) < 12
    assert max(map(len, parts)) < 43
