"""Small event streams for the tests of the store, windows and Kafka."""

import time
from collections.abc import Callable

import polars as pl

from freshrec.pipeline.data.schemas import EVENT_SCHEMA, REJECT_SCHEMA, Parsed
from freshrec.pipeline.settings.units import HOUR
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.events import read_events
from freshrec.pipeline.store.tasks import ORIGIN

T0 = 472_222 * HOUR
"""The start of an hour in November 2023."""


def batch(*events: tuple[str, str, int], rejects: list[tuple[str, str, str, str | None]] | None = None) -> Parsed:
    """Events are (user, item, microseconds after T0); rejects are (origin, reason, raw, user)."""
    rows = [(user, item, T0 + offset, "", None, None, None) for user, item, offset in events]
    return Parsed(
        pl.DataFrame(rows, EVENT_SCHEMA, orient="row"), pl.DataFrame(rejects or [], REJECT_SCHEMA, orient="row")
    )


def at(*offsets: int) -> Parsed:
    return batch(*(("u", "i", offset) for offset in offsets))


def triples(events: pl.DataFrame) -> list[tuple[str, str, int]]:
    return sorted(events.select("user_id", "item_id", pl.col("timestamp") - T0).rows())


def stored(store: Store) -> list[tuple[str, str, int]]:
    with store.read() as conn:
        return triples(read_events(conn, ORIGIN))


def wait_until(condition: Callable[[], object], seconds: float = 90) -> None:
    """The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
