"""How far each sender of live events or catalogue changes has got, in offsets and in event time."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from freshrec.pipeline.store.schema import gaps, senders

POSTED = ("", 0)
"""The key of the sender for events that come by HTTP or from Python. No topic has an empty name."""


@dataclass(frozen=True)
class Sender:
    topic: str
    partition: int
    topic_id: str | None = None
    offset: int = 0
    """The next one to read."""
    lag: int = 0
    event_time: int | None = None
    recent_times: bytes = b""
    """The timestamps that arrived last, as little-endian int64, to tell a stray by."""
    active_at: int | None = None
    """The wall-clock time of its last event."""
    checked_at: int = 0
    """The wall-clock time at which `lag` was true."""
    read_at: int | None = None
    """The wall-clock time of its last record, which may have been a reject."""
    level_at: int | None = None
    """The wall-clock time at which it last reached `lead_time`, and was given the next one."""
    lead_time: int | None = None
    """The event time that the other senders had reached at `level_at`."""
    of_items: bool = False
    """Whether it sends catalogue changes. It then has no event time, and no say in when a window closes."""

    @property
    def key(self) -> tuple[str, int]:
        return self.topic, self.partition


@dataclass(frozen=True)
class Gap:
    """The store expected one offset and had to resume at another."""

    topic: str
    partition: int
    noticed_at: int
    expected: int
    resumed: int
    reason: str


@dataclass(frozen=True)
class PartitionStatus:
    topic: str
    partition: int
    offset: int
    lag: int
    event_time: int | None
    checked_at: int
    gaps: list[Gap]


def read_senders(conn: Connection) -> dict[tuple[str, int], Sender]:
    """Those of events."""
    return {key: sender for key, sender in all_senders(conn).items() if not sender.of_items}


def all_senders(conn: Connection) -> dict[tuple[str, int], Sender]:
    rows = conn.execute(select(senders).order_by(senders.c.topic, senders.c.partition))
    return {(row.topic, row.partition): Sender(*row) for row in rows}


def save_sender(conn: Connection, sender: Sender) -> None:
    """The caller has locked the ledger."""
    if not conn.execute(update(senders).where(_is(sender)), vars(sender)).rowcount:
        conn.execute(insert(senders), vars(sender))


def mark_active(conn: Connection, keys: Iterable[tuple[str, int]], now: int) -> None:
    for key in keys:
        conn.execute(update(senders).where(_is(Sender(*key))).values(active_at=now))


def delete_sender(conn: Connection, sender: Sender) -> None:
    conn.execute(delete(senders).where(_is(sender)))


def _is(sender: Sender) -> ColumnElement[bool]:
    return (senders.c.topic == sender.topic) & (senders.c.partition == sender.partition)


def add_gap(conn: Connection, gap: Gap) -> None:
    conn.execute(insert(gaps), asdict(gap))


def partition_status(conn: Connection) -> list[PartitionStatus]:
    """Each Kafka partition as its consumer last reported it."""
    known = [Gap(*row) for row in conn.execute(select(gaps).order_by(gaps.c.noticed_at))]
    return [
        PartitionStatus(
            *key,
            sender.offset,
            sender.lag,
            sender.event_time,
            sender.checked_at,
            [gap for gap in known if (gap.topic, gap.partition) == key],
        )
        for key, sender in all_senders(conn).items()
        if key != POSTED
    ]
