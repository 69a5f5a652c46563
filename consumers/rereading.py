"""Reading rejected records from Kafka again. It is safe beside running consumers, and may be stopped at any time."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from sqlalchemy import Connection

from freshrec.consumers.feeds import EVENTS, ITEMS, Feed, feeds_of
from freshrec.consumers.member import FETCH_SECONDS, consumer_options
from freshrec.consumers.partitions import EARLIEST, RECREATED, TIMEOUT_MS, TRUNCATED, read_extents, read_layout
from freshrec.consumers.registry import Registry
from freshrec.consumers.wire import Decoder
from freshrec.pipeline.ingestion.brokers import connect, plain_errors
from freshrec.pipeline.ingestion.ingest import Consumed, Counts
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import delete_rejects, rejects_from
from freshrec.pipeline.store.senders import Sender, all_senders, partition_status, save_sender

type _Rejected = dict[int, list[str]]
"""The digests of a partition's rejects, by offset."""


@dataclass(frozen=True)
class Reread:
    events: Counts
    items: Counts
    unavailable: int
    """Rejected records that Kafka could not give. Their rejects stay."""


@dataclass(frozen=True)
class _Replacing(Consumed):
    """Deletes the old rejects, in the transaction that stores what their records give now."""

    digests: Sequence[str]
    read_to: Sender | None = None
    """For catalogue changes: what a consumer has applied past this offset since, it must apply again on top."""

    def advance(self, conn: Connection, now: int) -> None:
        delete_rejects(conn, self.digests)
        if self.read_to and (sender := all_senders(conn)[self.read_to.key]).offset > self.read_to.offset:
            save_sender(conn, replace(sender, offset=self.read_to.offset))


def reread(store: Store, settings: Settings) -> Reread:
    """Store each rejected record of the topics as the present settings read it, in place of its reject."""
    decoder = Decoder(Registry.named_in(settings))
    counts, unavailable = {EVENTS: Counts(), ITEMS: Counts()}, 0
    for feed, own in feeds_of(settings).items():
        options = consumer_options(own) | {"group_id": None}
        with plain_errors(own), closing(connect(KafkaConsumer, own, **options)) as consumer:
            with connect(KafkaAdminClient, own) as admin:
                extents = read_extents(admin, read_layout(admin, own.topics), lambda _: EARLIEST)
            for sender, rejected, stale in _rejected_records(store, feed, own.topics):
                key, unavailable = TopicPartition(*sender.key), unavailable + stale
                if (extent := extents.get(key)) and sender.topic_id in (None, extent.topic_id):
                    held = range(extent.first, min(extent.end, sender.offset))
                    choose = _changes_to_apply if feed.of_items else _rejected_only
                    for records in choose(consumer, key, sorted(n for n in rejected if n in held), held):
                        digests = [digest for record in records for digest in rejected.pop(record.offset, ())]
                        progress = _Replacing((), digests, sender if feed.of_items else None)
                        counts[feed] += feed.prepare({key: records}, decoder, own).save(store, progress)
                unavailable += len(rejected)
    return Reread(counts[EVENTS], counts[ITEMS], unavailable)


def _rejected_records(store: Store, feed: Feed, topics: list[str]) -> Iterator[tuple[Sender, _Rejected, int]]:
    """Each partition with its rejects, and the number of those whose offsets have since gone to other records."""
    with store.read() as conn:
        senders, partitions = all_senders(conn), partition_status(conn)
    for partition in partitions:
        sender = senders.get((partition.topic, partition.partition))
        if sender is None or sender.topic not in topics or sender.of_items != feed.of_items:
            continue
        prefix = f"{sender.topic}[{sender.partition}]@"
        renumbered = max((gap.noticed_at for gap in partition.gaps if gap.reason in (RECREATED, TRUNCATED)), default=0)
        with store.read() as conn:
            found = rejects_from(conn, prefix)
        rejected: _Rejected = {}
        for digest, origin, created_at in found:
            offset = re.match(r"\d+", origin.removeprefix(prefix))
            if created_at >= renumbered and offset and int(offset[0]) < sender.offset:
                rejected.setdefault(int(offset[0]), []).append(digest)
        yield sender, rejected, sum(created_at < renumbered for _, _, created_at in found)


def _rejected_only(consumer: Any, key: TopicPartition, offsets: list[int], held: range) -> Iterable[list[Any]]:
    """An accepted event is not read again: other settings might give it another identity, and so double it."""
    wanted = set(offsets)
    return filter(None, ([one for one in some if one.offset in wanted] for some in _polls(consumer, key, offsets)))


def _changes_to_apply(consumer: Any, key: TopicPartition, offsets: list[int], held: range) -> Iterable[list[Any]]:
    """The rejected changes and all later ones with their keys, as one batch, so that the newest value stands."""
    wanted, keys, chosen = set(offsets), set(), []
    for records in _polls(consumer, key, range(min(offsets, default=held.stop), held.stop)):
        for record in records:
            if record.offset in wanted or (record.key in keys and record.offset in held):
                keys.add(record.key)
                chosen.append(record)
    return [chosen] if chosen else []


def _polls(consumer: Any, key: TopicPartition, offsets: Sequence[int]) -> Iterator[list[Any]]:
    """The records at these ascending offsets, among others that were fetched with them."""
    consumer.assign([key])
    position, deadline = -1, time.monotonic() + FETCH_SECONDS
    while (index := bisect_left(offsets, position)) < len(offsets):
        if offsets[index] > position:
            consumer.seek(key, position := offsets[index])
        yield consumer.poll(250).get(key, [])
        if (reached := consumer.position(key, TIMEOUT_MS)) > position:
            position, deadline = reached, time.monotonic() + FETCH_SECONDS
        elif time.monotonic() > deadline:
            raise errors.KafkaTimeoutError
