"""Publishing to Kafka as JSON. Events are keyed by user and items by id, so that each key's records stay in order."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.admin import ConfigResource, NewTopic

from freshrec.pipeline.data.schemas import Parsed, ParsedTable
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.brokers import check_kafka_settings, connect, for_items_topic, plain_errors
from freshrec.pipeline.settings.stream import KafkaSettings
from freshrec.pipeline.settings.units import SECOND
from freshrec.producers.item_records import item_records

# The producer's buffer has no limit of its own, so it is emptied after this many records.
_IN_FLIGHT = 20_000
_CONNECT_MS = 10_000
_BATCH_BYTES = 256 * 1024
_CAUTIOUS_BATCH_BYTES = 16 * 1024
"""Kafka's own default, for a topic whose limit this user may not read."""


def publish(
    chunks: Iterable[Parsed],
    settings: KafkaSettings,
    speed: float | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> int:
    """Send the events, each chunk in time order, and count them. Rejects are left out.

    `speed` keeps the log's own pace, that many times faster. `on_progress` gets the number of events that
    Kafka has acknowledged since its last call.
    """
    check_kafka_settings(settings)
    if len(settings.topics) > 1:
        raise FreshrecError(f"Events are published to one topic, not to {settings.topic}. Choose with --topic.")
    if speed is not None and not speed > 0:
        raise FreshrecError("--speed must be above 0; leave it out to publish as fast as possible.")
    frames = (chunk.events.sort("timestamp", maintain_order=True) for chunk in chunks)
    sent = 0
    with _producing(settings) as producer:
        for frame in frames if speed is None else _paced(frames, speed):
            for part in frame.iter_slices(_IN_FLIGHT):
                _send(producer, settings.topics[0], _event_records(part))
                sent += len(part)
                if on_progress:
                    on_progress(len(part))
    return sent


def publish_items(chunks: Iterable[ParsedTable], settings: KafkaSettings) -> int:
    """Send the rows to `items_topic` in their order, and count them. Rejects are left out."""
    settings, sent = for_items_topic(settings), 0
    check_kafka_settings(settings)
    with _producing(settings) as producer:
        for chunk in chunks:
            for part in chunk.rows.iter_slices(_IN_FLIGHT):
                _send(producer, settings.topics[0], item_records(part))
                sent += len(part)
    return sent


@contextmanager
def _producing(settings: KafkaSettings) -> Iterator[Any]:
    with plain_errors(settings):
        with connect(KafkaAdminClient, settings, bootstrap_timeout_ms=_CONNECT_MS) as admin:
            _create_topic(admin, settings)
            batch_bytes = _batch_bytes(admin, settings.topics[0])
        producer = connect(
            KafkaProducer,
            settings,
            bootstrap_timeout_ms=_CONNECT_MS,
            enable_idempotence=True,
            acks="all",
            compression_type=None if settings.compression_type == "none" else settings.compression_type,
            batch_size=batch_bytes,
            linger_ms=100,
            metrics_enabled=False,
        )
        try:
            yield producer
        except errors.MessageSizeTooLargeError, errors.RecordListTooLargeError:
            raise FreshrecError(
                f"A record is too large for the topic {settings.topics[0]}. Raise its max.message.bytes."
            ) from None
        except errors.UnsupportedCompressionTypeError, errors.UnsupportedForMessageFormatError:
            raise FreshrecError(
                f"Kafka at {settings.brokers} refused the records' format, with the codec {settings.compression_type}. "
                "Try --set compression_type=none."
            ) from None
        finally:
            # Only an error leaves records unsent. `close` would flush them, and hide that error behind its own.
            producer.flush = lambda timeout: None
            producer.close(timeout=1)


def _create_topic(admin: Any, settings: KafkaSettings) -> None:
    # Look first: a user who may write to a topic is seldom allowed to create one.
    (topic,) = admin.describe_topics(settings.topics)
    if errors.for_code(topic["error_code"]) is errors.InvalidTopicError:
        raise errors.InvalidTopicError
    if errors.for_code(topic["error_code"]) is errors.UnknownTopicOrPartitionError:
        with suppress(errors.TopicAlreadyExistsError):
            admin.create_topics([NewTopic(topic["name"], settings.partitions, -1)], wait_for_metadata=True)


def _batch_bytes(admin: Any, topic: str) -> int:
    """A topic's limit applies to a whole batch of records."""
    name = "max.message.bytes"
    try:
        configs = admin.describe_configs([ConfigResource("topic", topic, [name])], config_filter="all")
        return min(_BATCH_BYTES, int(configs["topic"][topic][name]["value"]))
    except errors.KafkaError, KeyError:
        return _CAUTIOUS_BATCH_BYTES


def _event_records(events: pl.DataFrame) -> Iterator[tuple[bytes, bytes]]:
    events = events.with_columns(pl.col("event_type").replace("", None))
    used = [column.name for column in events if column.null_count() < len(column)]
    return events.select(pl.col("user_id"), value=pl.struct(used).struct.json_encode()).cast(pl.Binary).iter_rows()


def _send(producer: Any, topic: str, records: Iterable[tuple[bytes, bytes]]) -> None:
    # The record's own timestamp stays the time of sending: an old one would have retention delete it at once.
    futures = [producer.send(topic, value, key) for key, value in records]
    with suppress(errors.UnknownError):  # Raised when a batch was too large, and is being sent again in halves.
        producer.flush()
    for future in futures:
        future.get()


def _paced(frames: Iterable[pl.DataFrame], speed: float) -> Iterator[pl.DataFrame]:
    """Cut time-ordered frames into the runs of events that are due, waiting for each."""
    first, began = None, 0.0
    for frame in frames:
        while len(frame):
            upcoming = frame["timestamp"][0]
            if first is None:
                first, began = upcoming, time.monotonic()
            time.sleep(max(0.0, began + (upcoming - first) / SECOND / speed - time.monotonic()))
            reached = min(first + (time.monotonic() - began) * speed * SECOND, frame["timestamp"][-1])
            due = frame["timestamp"].search_sorted(max(upcoming, int(reached)), side="right")
            yield frame.head(due)
            frame = frame.slice(due)
