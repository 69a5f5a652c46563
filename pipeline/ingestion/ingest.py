"""The one way in. Events, rejects and their sender's progress commit together, or not at all."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection

from freshrec.pipeline.data.clock import RECENT_TIMES, steady_end
from freshrec.pipeline.data.schemas import Parsed
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.settings.units import MINUTE, SECOND, format_moment, wall_clock
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.erasure import without_erased_events, without_erased_rejects
from freshrec.pipeline.store.events import IDENTITY, add_events, newest_batch, time_range, users_events
from freshrec.pipeline.store.ledger import Ledger, lock_ledger, update_ledger
from freshrec.pipeline.store.rejects import add_rejects
from freshrec.pipeline.store.senders import POSTED, Sender, all_senders, read_senders, save_sender

LOADER_TIMEOUT = 2 * MINUTE
_TIMES_KEPT = 200


@dataclass(frozen=True)
class Counts:
    accepted: int = 0
    duplicates: int = 0
    rejected: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(
            self.accepted + other.accepted, self.duplicates + other.duplicates, self.rejected + other.rejected
        )


class Progress(Protocol):
    """What a batch says about its sender."""

    def record(self, conn: Connection, parsed: Parsed, now: int) -> None: ...


class Posted:
    """Events from HTTP or Python: a live sender without offsets."""

    def record(self, conn: Connection, parsed: Parsed, now: int) -> None:
        if len(parsed.events):
            senders = {POSTED: Sender(*POSTED)} | read_senders(conn)
            sender = _advance(senders[POSTED], parsed.events["timestamp"].to_numpy(), senders.values(), now)
            save_sender(conn, replace(sender, checked_at=now))


@dataclass(frozen=True)
class Loading:
    """Part of a file. It holds time back under a lease, which runs out if the loader is killed."""

    after_batch: int
    """The last batch that was stored before the file began."""

    def record(self, conn: Connection, parsed: Parsed, now: int) -> None:
        update_ledger(conn, loading_until=now + LOADER_TIMEOUT)


@dataclass(frozen=True)
class PartitionRead:
    """What a consumer read of one partition, which may be nothing."""

    topic: str
    partition: int
    topic_id: str | None
    start: int
    end: int
    lag: int
    times: NDArray[np.int64]


@dataclass(frozen=True)
class Consumed:
    """Records from Kafka. Each offset moves only from the value at which this consumer began to read."""

    reads: Sequence[PartitionRead]

    def record(self, conn: Connection, parsed: Parsed, now: int) -> None:
        self.advance(conn, now)

    def advance(self, conn: Connection, now: int) -> None:
        senders = all_senders(conn)
        for read in self.reads:
            sender = senders.get((read.topic, read.partition))
            if sender is None or (sender.topic_id, sender.offset) != (read.topic_id, read.start):
                raise ConflictError(
                    f"Another consumer has moved {read.topic}[{read.partition}] on from offset {read.start}."
                )
            read_at = now if read.end > read.start else sender.read_at
            sender = _advance(sender, read.times, senders.values(), now)
            save_sender(conn, replace(sender, offset=read.end, lag=read.lag, read_at=read_at, checked_at=now))


def _advance(sender: Sender, times: NDArray[np.int64], senders: Iterable[Sender], now: int) -> Sender:
    """The sender after it has delivered events with these times."""
    if not len(times):
        return sender
    # Judged by the last arrivals, not by the maximum, so that a stray's effect does not last.
    recent = np.concatenate([np.frombuffer(sender.recent_times, "<i8"), times])
    kept = recent[-_TIMES_KEPT:].astype("<i8").tobytes()
    reached = steady_end(np.sort(recent))
    if sender.lead_time is None or reached >= sender.lead_time:
        others = [min(one.event_time, now) for one in senders if one.key != sender.key and one.event_time is not None]
        sender = replace(sender, level_at=now, lead_time=max(others, default=None))
    return replace(sender, event_time=reached, recent_times=kept, active_at=now)


def ingest(store: Store, parsed: Parsed, progress: Progress | None = None) -> Counts:
    """Store one batch. Without `progress` its events count as posted."""
    progress = progress or Posted()
    with store.write() as conn:
        ledger, now = lock_ledger(conn), wall_clock()
        progress.record(conn, parsed, now)
        add_rejects(conn, without_erased_rejects(conn, ledger, parsed.rejects), now)
        admitted = _without_deleted(conn, ledger, parsed.events, now)
        # A file may repeat any earlier event, and a live event may repeat one from a file.
        if isinstance(progress, Loading):
            unseen = _without_twins(conn, admitted, progress.after_batch, (time_range(conn) or (0, 0))[1])
        else:
            unseen = _without_twins(conn, admitted, ledger.batch, ledger.files_newest or 0)
        accepted = add_events(conn, unseen, ledger)
    return Counts(accepted, len(admitted) - accepted, len(parsed.rejects) + len(parsed.events) - len(admitted))


def ingest_all(store: Store, chunks: Iterable[Parsed]) -> Counts:
    """Store a file, in any order, a chunk at a time. Event time advances only once all of it is in."""
    counts, newest = Counts(), np.empty(0, np.int64)
    with store.read() as conn:
        loading = Loading(newest_batch(conn))
    try:
        for parsed in chunks:
            counts += ingest(store, parsed, loading)
            newest = np.sort(np.concatenate([newest, parsed.events["timestamp"].to_numpy()]))[-RECENT_TIMES:]
    except BaseException:
        with suppress(StoreUnavailableError), store.write() as conn:
            lock_ledger(conn)
            update_ledger(conn, loading_until=None)
        raise
    with store.write() as conn:
        ledger = lock_ledger(conn)
        update_ledger(conn, loading_until=None, files_batch=ledger.batch)
        if len(newest):
            end, last = steady_end(newest), int(newest[-1])
            update_ledger(
                conn, files_end=max(end, ledger.files_end or end), files_newest=max(last, ledger.files_newest or last)
            )
    return counts


def _without_deleted(conn: Connection, ledger: Ledger, events: pl.DataFrame, now: int) -> pl.DataFrame:
    """Keep out what retention or erasure may have deleted. One reject, with no id in it, stands for many."""
    kept = events if ledger.pruned_before is None else events.filter(pl.col("timestamp") >= ledger.pruned_before)
    admitted = without_erased_events(conn, ledger, kept)
    for dropped, reason in (
        (len(events) - len(kept), "older than the retention of events"),
        (len(kept) - len(admitted), "from a user who was forgotten"),
    ):
        if dropped:
            first, last = map(format_moment, events["timestamp"].sort().gather([0, -1]))
            origin, raw = f"a batch from {first} to {last}", f"{dropped} events {reason}"
            add_rejects(conn, pl.DataFrame([{"origin": origin, "reason": reason, "raw": raw, "user_id": None}]), now)
    return admitted


def _without_twins(conn: Connection, events: pl.DataFrame, last_batch: int, newest: int) -> pl.DataFrame:
    """Drop events that are stored already, up to this batch and time, with or without a fraction of a second."""
    time, twins = pl.col("timestamp"), []
    overlap = events.filter(time < newest + SECOND) if last_batch else events.clear()
    for (whole,), part in overlap.group_by(time % SECOND == 0):
        first, last = part["timestamp"].sort().gather([0, -1])
        users, end = part["user_id"].unique(), min(last + SECOND, newest + 1)
        twins.append(users_events(conn, users, first - SECOND, end, last_batch, whole_seconds=not whole))
    if not twins or (stored := pl.concat(twins)).is_empty():
        return events
    for shift in (0, SECOND // 2):  # A time may have been cut, or rounded.
        coarse: list[str | pl.Expr] = ["user_id", (time + shift) // SECOND * SECOND, "item_id", "event_type"]
        events = events.join(stored, left_on=coarse, right_on=IDENTITY, how="anti", maintain_order="left")
        events = events.join(stored, left_on=IDENTITY, right_on=coarse, how="anti", maintain_order="left")
    return events
