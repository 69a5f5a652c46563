"""One spell of membership in the consumer group.

The order of a commit, and what a crash after each step means:
1. Poll. Nothing is stored, so the records are read again.
2. One transaction stores events or catalogue changes, rejects and offsets. The next owner starts after them.
3. The offsets go to Kafka, for lag tools only. They are never read back.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
from kafka import ConsumerRebalanceListener, OffsetAndMetadata, OffsetSpec, TopicPartition, errors
from kafka.structs import MemberState

from freshrec.consumers.feeds import Prepared, Records
from freshrec.consumers.partitions import TIMEOUT_MS, Layout, names, read_layout, read_offsets
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.ingestion.ingest import Consumed, Counts, PartitionRead
from freshrec.pipeline.settings.stream import KafkaSettings
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.senders import all_senders

log = logging.getLogger(__name__)

FETCH_SECONDS = 120
"""Time for a full fetch on a slow link. A broker that is gone is noticed sooner, by the check each second."""
_POLL_MS = 250
_CHECK_SECONDS = 1.0


def consumer_options(settings: KafkaSettings) -> dict[str, Any]:
    session_ms = settings.session_timeout // 1000
    return {
        "group_id": settings.group,
        "enable_auto_commit": False,
        "allow_auto_create_topics": False,
        "auto_offset_reset": "none",  # The others would jump over lost records.
        "isolation_level": "read_committed",
        # A poll returns as soon as there is one record, and with all that waits when there are many.
        "max_poll_records": 50_000,
        "max_partition_fetch_bytes": 2 << 20,
        "fetch_max_bytes": 16 << 20,
        "fetch_max_wait_ms": _POLL_MS,
        "request_timeout_ms": FETCH_SECONDS * 1000,
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(1000, session_ms // 3),
        "metrics_enabled": False,
    }


@dataclass(frozen=True)
class Polled:
    save: Callable[[Store, Consumed], Counts]
    progress: Consumed


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the I/O thread, where errors are swallowed and waiting stops heartbeats. So it only pauses."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self.reassigned = False

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        pass

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self.reassigned = True
        self._consumer.pause(*assigned)
        for key in assigned:
            self._consumer.seek(key, 0)  # Without a position, the poll would ask Kafka for one.


class Member:
    def __init__(self, consumer: Any, admin: Any, layout: Layout, store: Store, settings: KafkaSettings) -> None:
        self._consumer, self._admin, self._layout = consumer, admin, layout
        self._store, self._settings = store, settings
        self._offsets: dict[TopicPartition, int] = {}
        self._stored: dict[tuple[str, int], int] = {}
        self._ends: dict[TopicPartition, int] = {}
        self._listener = _Listener(consumer)
        consumer.subscribe(settings.topics, listener=self._listener)

    def batches(self, prepare: Callable[[Records], Prepared], stop: Event) -> Iterator[Polled]:
        """Yield what was read, and the lag once a second. Store the batches in order, or stop."""
        stable_at = check_at = time.monotonic()
        while not stop.is_set():
            records = self._consumer.poll(_POLL_MS)
            if not records and self._consumer.group_metadata().state != MemberState.STABLE:
                # A join that ends between two polls is thrown away, so do nothing else until it has.
                if time.monotonic() - stable_at > 3 * self._settings.session_timeout / SECOND:
                    raise errors.KafkaTimeoutError("Cannot join the group")
                continue
            stable_at = time.monotonic()
            if self._listener.reassigned:
                self._resume_from_store()
                continue
            if time.monotonic() >= check_at:
                self._check_kafka()
                self._consumer.commit_async(self._kafka_offsets(), lambda *_: None)
                check_at = time.monotonic() + _CHECK_SECONDS
                yield self._batch(prepare, records, list(self._offsets))
            elif records:
                yield self._batch(prepare, records, list(records))

    def acknowledge(self, batch: Polled) -> None:
        """Note that a batch is stored. Any thread may."""
        self._stored.update({(read.topic, read.partition): read.end for read in batch.progress.reads})

    def commit_to_kafka(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.commit(self._kafka_offsets(), timeout_ms=500)

    def _kafka_offsets(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {key: OffsetAndMetadata(self._stored[key], "", -1) for key in self._offsets}

    def _resume_from_store(self) -> None:
        self._listener.reassigned = False
        with self._store.read() as conn:
            senders = all_senders(conn)
        assigned = sorted(self._consumer.assignment() - self._layout.leaderless)  # Those stay paused.
        if not self._layout.topic_ids.keys() & senders.keys() >= set(assigned):
            raise ConflictError("The topic has new partitions.")
        self._offsets = {key: senders[key].offset for key in assigned}
        self._stored.update({(key.topic, key.partition): senders[key].offset for key in assigned})
        self._ends = {key: senders[key].offset + senders[key].lag for key in assigned}
        for key, offset in self._offsets.items():
            self._consumer.seek(key, offset)
        self._consumer.resume(*assigned)
        log.info("Reading %s", names(assigned) or "no partition")

    def _check_kafka(self) -> None:
        if read_layout(self._admin, self._settings.topics) != self._layout:
            raise ConflictError("The topic was recreated, has new partitions, or has lost or gained a leader.")
        self._ends = read_offsets(self._admin, dict.fromkeys(self._offsets, OffsetSpec.LATEST))

    def _batch(self, prepare: Callable[[Records], Prepared], records: Records, keys: list[TopicPartition]) -> Polled:
        # Not the last record's offset + 1: transactions and compaction leave holes. They are read first, because
        # `prepare` may wait for so long that the group takes the partitions away.
        positions = {key: self._consumer.position(key, TIMEOUT_MS) for key in keys}
        save, times = prepare(records)
        reads = []
        for key, position in positions.items():
            topic_id, lag = self._layout.topic_ids[key], max(0, self._ends[key] - position)
            arrived = times.get(key, np.empty(0, np.int64))
            reads.append(PartitionRead(key.topic, key.partition, topic_id, self._offsets[key], position, lag, arrived))
        self._offsets |= positions
        return Polled(save, Consumed(reads))
