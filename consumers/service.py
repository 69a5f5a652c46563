"""The consumer service: one membership after another, until it is stopped."""

import gc
import hmac
import logging
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from threading import Event, Lock, Thread

from kafka import KafkaAdminClient, KafkaConsumer, errors
from sqlalchemy import Connection

from freshrec.consumers.feeds import EVENTS, ITEMS, Feed, Prepared, Records, feeds_of
from freshrec.consumers.member import Member, Polled, consumer_options
from freshrec.consumers.partitions import (
    EARLIEST,
    TIMEOUT_MS,
    MissingTopicError,
    names,
    parse_start,
    read_extents,
    read_layout,
    reconcile,
)
from freshrec.consumers.registry import Registry, RegistryUnavailableError
from freshrec.consumers.wire import Decoder
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.ingestion.brokers import (
    KafkaUnavailableError,
    check_kafka_settings,
    connect,
    plain_errors,
)
from freshrec.pipeline.ingestion.ingest import Counts
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.heartbeats import Heartbeat
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.senders import all_senders

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_REMIND_SECONDS = 30


def consume(
    store: Store, settings: Settings, *, stop: Event, drain: bool = False, start: str | int | None = None
) -> Counts:
    """Read the topics into the store until `stop` is set, waiting out any outage, and count the events.

    `drain` ends it once the store holds all that the topics held at the start. `start` (earliest by
    default, latest, an ISO time or microseconds) applies to topics of events that the store has never read.
    """
    start = parse_start(EARLIEST if start is None else start)
    services = {
        feed: _Service(store, own, feed, drain, EARLIEST if feed.of_items else start)
        for feed, own in feeds_of(settings).items()
    }
    with (
        Heartbeat(store, "consumer", lambda: next((one.trouble for one in services.values() if one.trouble), None)),
        _tuned_interpreter(),
    ):
        _run_all(list(services.values()), stop)
    if items := services.get(ITEMS):
        log.info("Catalogue changes: %d applied, %d rejected.", items.counts.accepted, items.counts.rejected)
    return services[EVENTS].counts if EVENTS in services else Counts()


@contextmanager
def _tuned_interpreter() -> Iterator[None]:
    threshold, interval = gc.get_threshold(), sys.getswitchinterval()
    # A poll makes a few objects for each record. None is in a cycle, and looking for one takes a tenth of the time.
    gc.set_threshold(500_000)
    # After each call to the database, the thread that stores would wait 5 ms for the one that polls.
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        gc.set_threshold(*threshold)
        sys.setswitchinterval(interval)


def _run_all(services: list[_Service], stop: Event) -> None:
    """Until all have ended, one has failed, or `stop` is set."""
    # Calls to an absent broker block for seconds and cannot be interrupted, so they get a thread that can be
    # left behind. It stores nothing once it is told to stop.
    workers = [Thread(target=service.run, name="consume", daemon=True) for service in services]
    for worker in workers:
        worker.start()
    try:
        while not stop.is_set() and not any(service.failure for service in services):
            if (running := next((worker for worker in workers if worker.is_alive()), None)) is None:
                break
            running.join(0.05)
    finally:
        for service in services:
            service.stop.set()
        for service, worker in zip(services, workers, strict=True):
            with service.storing:
                pass
            worker.join(1)
    for service in services:
        if service.failure:
            raise service.failure


def _own_group(conn: Connection) -> str:
    """Stores that shared a group would split the partitions, so each has its own. So does a copy under another name."""
    name = PurePath(conn.engine.url.database or "").name
    return f"freshrec-{hmac.new(read_ledger(conn).erasure_key, b'group:' + name.encode(), 'sha256').hexdigest()[:12]}"


class _Service:
    def __init__(self, store: Store, settings: Settings, feed: Feed, drain: bool, start: str | int) -> None:
        check_kafka_settings(settings)
        self._store, self._settings, self._feed, self._drain, self._start = store, settings, feed, drain, start
        self._decoder = Decoder(Registry.named_in(settings))
        self._awaited_topics: set[str] = set()
        self._leaderless = ""
        self.trouble: str | None = None
        self._reported_at = 0.0
        self.stop, self.storing = Event(), Lock()
        self.counts = Counts()
        self.failure: Exception | None = None

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self._take_part()
                return
            except ConflictError as error:
                log.info("%s Starting again from the store's offsets.", error)
            except (KafkaUnavailableError, RegistryUnavailableError, StoreUnavailableError) as error:
                if isinstance(error, MissingTopicError):
                    self._awaited_topics.add(error.topic)
                self._report(str(error))
            except Exception as error:
                self.failure = error
                return
            self.stop.wait(_RETRY_SECONDS)

    def _take_part(self) -> None:
        store = self._store
        with store.read() as conn:
            group = (self._settings.group or _own_group(conn)) + self._feed.group_suffix
            settings = self._settings.model_copy(update={"group": group})
            seen = all_senders(conn)
        with plain_errors(settings), ExitStack() as cleanup:
            admin = cleanup.enter_context(connect(KafkaAdminClient, settings, request_timeout_ms=TIMEOUT_MS))
            layout = read_layout(admin, settings.topics)
            self._leaderless = names(layout.leaderless)
            consumer = connect(KafkaConsumer, settings, **consumer_options(settings))
            cleanup.callback(consumer.close, autocommit=False, timeout_ms=500)
            member = Member(consumer, admin, layout, store, settings)
            extents = read_extents(admin, layout, self._start_of)
            with self.storing:
                if self.stop.is_set():
                    return
                with store.write() as conn:
                    reconcile(conn, extents, layout.leaderless, seen, of_items=self._feed.of_items)
            try:
                self._store_batches(member, {key: extent.end for key, extent in extents.items()})
            except errors.OffsetOutOfRangeError, errors.LogTruncationError:
                raise ConflictError("Kafka no longer has the next offset.") from None
            member.commit_to_kafka()

    def _store_batches(self, member: Member, ends: dict[tuple[str, int], int]) -> None:
        # The database works on one batch while the next is fetched and parsed.
        with ThreadPoolExecutor(1, "store") as writer:
            writing = writer.submit(lambda: None)
            for batch in member.batches(self._prepare, self.stop):
                writing.result()
                writing = writer.submit(self._store_batch, member, batch, ends)
            writing.result()

    def _prepare(self, records: Records) -> Prepared:
        """Wait for the registry with the records in hand, since rejoining the group would disturb its other members."""
        while True:
            try:
                return self._feed.prepare(records, self._decoder, self._settings)
            except RegistryUnavailableError as error:
                self._report(str(error))
                if self.stop.wait(_RETRY_SECONDS):
                    raise

    def _store_batch(self, member: Member, batch: Polled, ends: dict[tuple[str, int], int]) -> None:
        with self.storing:
            if self.stop.is_set():
                return
            self.counts += batch.save(self._store, batch.progress)
            member.acknowledge(batch)
        if self._leaderless:
            self._report(f"Kafka has no leader for {self._leaderless}, so only the other partitions are read.")
            return  # Nor can a drain end, since no one knows what those partitions hold.
        if self.trouble:
            log.warning("Reading again.")
            self.trouble = None
        if self._drain and self._has_reached(ends):
            self.stop.set()

    def _has_reached(self, ends: dict[tuple[str, int], int]) -> bool:
        """By the store's offsets, since other members may own some of the partitions."""
        with self._store.read() as conn:
            return all(sender.offset >= ends.get(key, 0) for key, sender in all_senders(conn).items())

    def _start_of(self, topic: str) -> str | int:
        # All of a topic that appeared while we waited is later than "latest" was.
        return EARLIEST if topic in self._awaited_topics and isinstance(self._start, str) else self._start

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble or time.monotonic() - self._reported_at > _REMIND_SECONDS:
            log.warning("%s Waiting.", trouble)
            self.trouble, self._reported_at = trouble, time.monotonic()
