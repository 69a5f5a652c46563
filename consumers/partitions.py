"""Squaring the store's offsets with what Kafka holds."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kafka import TopicPartition, errors
from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.brokers import KafkaUnavailableError
from freshrec.pipeline.settings.units import parse_moment, wall_clock
from freshrec.pipeline.store.ledger import lock_ledger
from freshrec.pipeline.store.senders import Gap, Sender, add_gap, all_senders, delete_sender, save_sender

log = logging.getLogger(__name__)

TIMEOUT_MS = 5000
EARLIEST, LATEST = "earliest", "latest"

type Layout = dict[TopicPartition, str | None]
"""Every partition, with its topic's id. Brokers before 2.8 have no ids."""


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


def parse_start(start: str | int) -> str | int:
    if isinstance(start, int) or start in (EARLIEST, LATEST):
        return start
    try:
        return parse_moment(start)
    except ValueError as error:
        raise FreshrecError(f"--from takes {EARLIEST}, {LATEST} or a time, and {error}.") from None


def read_layout(admin: Any, topics: list[str]) -> Layout:
    layout: Layout = {}
    for topic in admin.describe_topics(topics):
        problem = errors.for_code(topic["error_code"])
        if problem is errors.UnknownTopicOrPartitionError:
            raise MissingTopicError(topic["name"])
        if problem is not errors.NoError:
            raise problem(topic["name"])
        topic_id = str(topic["topic_id"]) if topic.get("topic_id") else None
        layout |= {TopicPartition(topic["name"], one["partition_index"]): topic_id for one in topic["partitions"]}
    return layout


def read_extents(consumer: Any, layout: Layout, start_of: Callable[[str], str | int]) -> dict[TopicPartition, Extent]:
    firsts = consumer.beginning_offsets(list(layout), TIMEOUT_MS)
    ends = consumer.end_offsets(list(layout), TIMEOUT_MS)
    starts = {key: ends[key] if start_of(key.topic) == LATEST else firsts[key] for key in layout}
    times = {key: max(0, start // 1000) for key in layout if isinstance(start := start_of(key.topic), int)}
    for key, found in consumer.offsets_for_times(times, TIMEOUT_MS).items():
        starts[key] = found.offset if found else ends[key]
    return {key: Extent(layout[key], firsts[key], ends[key], starts[key]) for key in layout}


def reconcile(
    conn: Connection,
    extents: Mapping[TopicPartition, Extent],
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
        if sender.topic in topics and key not in extents and sender == seen.get(key):
            log.warning("%s[%d] is gone: the topic was recreated with fewer partitions.", *key)
            delete_sender(conn, sender)


def _gap_reason(sender: Sender, extent: Extent) -> str | None:
    if sender.topic_id and sender.topic_id != extent.topic_id:
        return "the topic was recreated"
    if sender.offset < extent.first:
        return f"Kafka deleted {extent.first - sender.offset} offsets before they were read"
    if sender.offset > extent.end:
        return "the partition was truncated"
    return None
