"""Squaring the store's offsets with what Kafka holds."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kafka import IsolationLevel, OffsetSpec, TopicPartition, errors
from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.brokers import KafkaUnavailableError
from freshrec.pipeline.settings.units import parse_moment, wall_clock
from freshrec.pipeline.store.ledger import lock_ledger
from freshrec.pipeline.store.senders import Gap, Sender, add_gap, all_senders, delete_sender, save_sender

log = logging.getLogger(__name__)

TIMEOUT_MS = 5000
EARLIEST, LATEST = "earliest", "latest"
RECREATED, TRUNCATED = "the topic was recreated", "the partition was truncated"


@dataclass(frozen=True)
class Layout:
    topic_ids: dict[TopicPartition, str | None]
    """Every partition that can be read, with its topic's id. Brokers before 2.8 have no ids."""
    leaderless: frozenset[TopicPartition]
    """The others, whose replicas are all offline."""


class MissingTopicError(KafkaUnavailableError):
    def __init__(self, topic: str) -> None:
        super().__init__(f"The topic {topic} does not exist yet.")
        self.topic = topic


@dataclass(frozen=True)
class Extent:
    """What Kafka holds of one partition, and where a store that is new to its topic starts."""

    topic_id: str | None
    first: int
    end: int
    start: int


def names(keys: Iterable[TopicPartition]) -> str:
    return ", ".join(f"{key.topic}[{key.partition}]" for key in sorted(keys))


def parse_start(start: str | int) -> str | int:
    if isinstance(start, int) or start in (EARLIEST, LATEST):
        return start
    try:
        return parse_moment(start)
    except ValueError as error:
        raise FreshrecError(f"--from takes {EARLIEST}, {LATEST} or a time, and {error}.") from None


def read_layout(admin: Any, topics: list[str]) -> Layout:
    topic_ids, leaderless = {}, set()
    for topic in admin.describe_topics(topics):
        problem = errors.for_code(topic["error_code"])
        if problem is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(topic["name"])
        if problem is not errors.NoError:
            raise problem(topic["name"])
        topic_id = str(topic["topic_id"]) if topic.get("topic_id") else None
        for partition in topic["partitions"]:
            key = TopicPartition(topic["name"], partition["partition_index"])
            if partition["leader_id"] < 0:
                leaderless.add(key)
            else:
                topic_ids[key] = topic_id
    return Layout(topic_ids, frozenset(leaderless))


def read_offsets(admin: Any, wanted: Mapping[TopicPartition, int]) -> dict[TopicPartition, int]:
    """The offset for each time in milliseconds or `OffsetSpec`; -1 if no record is that late.

    On the consumer's own connection, the answer would wait behind megabytes of records.
    """
    found = admin.list_partition_offsets(wanted, IsolationLevel.READ_COMMITTED, TIMEOUT_MS)
    return {key: one.offset for key, one in found.items()}


def read_extents(admin: Any, layout: Layout, start_of: Callable[[str], str | int]) -> dict[TopicPartition, Extent]:
    keys = layout.topic_ids
    firsts = read_offsets(admin, dict.fromkeys(keys, OffsetSpec.EARLIEST))
    ends = read_offsets(admin, dict.fromkeys(keys, OffsetSpec.LATEST))
    starts = {key: ends[key] if start_of(key.topic) == LATEST else firsts[key] for key in keys}
    times = {key: max(0, start // 1000) for key in keys if isinstance(start := start_of(key.topic), int)}
    for key, offset in read_offsets(admin, times).items():
        starts[key] = offset if offset >= 0 else ends[key]
    return {key: Extent(topic_id, firsts[key], ends[key], starts[key]) for key, topic_id in keys.items()}


def reconcile(
    conn: Connection,
    extents: Mapping[TopicPartition, Extent],
    leaderless: Collection[TopicPartition],
    seen: Mapping[tuple[str, int], Sender],
    *,
    of_items: bool,
) -> None:
    """Give every partition an offset that Kafka can serve, and record each jump as a gap.

    Partitions of other consumers are included, so that they hold windows open from the start. `seen` was read
    before `extents`: a sender that has moved since then has a consumer that knows better.
    """
    lock_ledger(conn)
    senders, now = all_senders(conn), wall_clock()
    known_topics = {topic for topic, _ in senders}
    for key, extent in extents.items():
        sender = senders.get(key)
        if sender is None:
            # A partition added to a topic that is being read holds nothing but news.
            offset = extent.first if key.topic in known_topics else extent.start
            sender = Sender(key.topic, key.partition, offset=offset)
        elif sender != seen.get(key):
            continue
        elif sender.of_items != of_items:
            if sender.active_at is not None and not sender.of_items:  # Each event would pass for a catalogue row.
                raise FreshrecError(f"This store has read events from {key.topic}. Give --items-topic another topic.")
            # The topic was named in the wrong setting before, so it is read again.
            sender = Sender(key.topic, key.partition, offset=extent.start)
        elif reason := _gap_reason(sender, extent):
            log.warning(
                "%s[%d]: %s. The store expected offset %d and resumes at %d.", *key, reason, sender.offset, extent.first
            )
            add_gap(conn, Gap(key.topic, key.partition, now, sender.offset, extent.first, reason))
            sender = replace(sender, offset=extent.first)
        lag = max(0, extent.end - sender.offset)
        save_sender(conn, replace(sender, topic_id=extent.topic_id, lag=lag, checked_at=now, of_items=of_items))
    topics = {key.topic for key in extents}
    for key, sender in senders.items():
        if sender.topic in topics and key not in extents and key not in leaderless and sender == seen.get(key):
            log.warning("%s[%d] is gone: the topic was recreated with fewer partitions.", *key)
            delete_sender(conn, sender)


def _gap_reason(sender: Sender, extent: Extent) -> str | None:
    if sender.topic_id and sender.topic_id != extent.topic_id:
        return RECREATED
    if sender.offset < extent.first:
        return f"Kafka deleted {extent.first - sender.offset} offsets before they were read"
    if sender.offset > extent.end:
        return TRUNCATED
    return None
