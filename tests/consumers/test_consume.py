import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import NewTopic

from freshrec.consumers import consume
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import Counts, ingest_all
from freshrec.pipeline.ingestion.windows import close_windows
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import HOUR, SECOND, wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.events import count_events
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.senders import partition_status
from freshrec.producers.publish import publish
from tests.services import fresh_database
from tests.streams import T0, at, batch, stored, wait_until


class Topic:
    def __init__(self, brokers, name):
        self.name = name
        self.settings = Settings(brokers=brokers, topic=name, group=name, partitions=2)

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.settings.brokers)

    def create(self, partitions=2):
        with self.admin() as admin:
            admin.create_topics([NewTopic(self.name, partitions, 1)], wait_for_metadata=True)

    def producer(self, **options):
        return closing(KafkaProducer(bootstrap_servers=self.settings.brokers, **options))

    def send(self, values, partition=0, **options):
        with self.producer(**options) as producer:
            for future in [producer.send(self.name, value, b"key", partition=partition) for value in values]:
                future.get(60)


def records(*offsets, user="u"):
    return [json.dumps({"user_id": user, "item_id": "i", "timestamp": T0 + one}).encode() for one in offsets]


@pytest.fixture
def feed(brokers, topic):
    made = Topic(brokers, topic)
    made.create()
    return made


@contextmanager
def running(store, settings, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(consume, store, settings, stop=stop, **options)
        try:
            yield future
        finally:
            stop.set()
            future.result()


def drain(store, settings, **options):
    with running(store, settings, drain=True, **options) as future:
        return future.result(90)


def read(store, query):
    with store.read() as conn:
        return query(conn)


def wait_for_events(store, count):
    wait_until(lambda: read(store, count_events) >= count)
    assert read(store, count_events) == count


def gaps(store):
    return [(gap.expected, gap.resumed, gap.reason) for one in read(store, partition_status) for gap in one.gaps]


def test_a_published_log_is_stored_once_and_offsets_reach_kafka(store, brokers, topic):
    feed = Topic(brokers, topic)
    log = batch(*((f"00{n % 50}", f'"é{n}', n * SECOND + 1) for n in range(500)))
    assert publish([log], feed.settings) == 500
    assert drain(store, feed.settings) == Counts(accepted=500)
    publish([log], feed.settings)
    assert drain(store, feed.settings) == Counts(duplicates=500)
    assert stored(store) == sorted((f"00{n % 50}", f'"é{n}', n * SECOND + 1) for n in range(500))
    status = read(store, partition_status)
    assert (sum(one.offset for one in status), [one.lag for one in status]) == (1000, [0, 0])
    with feed.admin() as admin:
        committed = admin.list_group_offsets(topic)[topic]
    assert sum(one.offset for one in committed.values()) == 1000


def test_bad_records_and_tombstones_are_rejects_and_stop_nothing(store, feed):
    feed.send([*records(1), b"{oops", None, b"\xff\0", b'{"user_id": "u"}', *records(2)])
    feed.send([b"[]", *records(7)], partition=1)
    assert drain(store, feed.settings) == Counts(accepted=3, rejected=5)
    origins = {reject.origin.removeprefix(feed.name) for reject in read(store, list_rejects)}
    assert origins == {"[0]@1", "[0]@2", "[0]@3", "[0]@4", "[1]@0"}
    assert [one.event_time - T0 for one in read(store, partition_status)] == [2, 7]


def test_every_codec_and_several_topics_are_read(sqlite_store, feed):
    other = Topic(feed.settings.brokers, f"{feed.name}-b")
    other.create()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        feed.send(records(*range(20), user=codec), compression_type=codec, linger_ms=20)
    other.send(records(1))
    assert drain(sqlite_store, feed.settings.replace(topic=f"{feed.name}, {other.name}")) == Counts(81)


def test_aborted_transactions_are_neither_stored_nor_lag(sqlite_store, feed):
    with feed.producer(transactional_id=feed.name) as producer:
        producer.init_transactions()
        for user in ("aborted", "kept", "aborted too"):
            producer.begin_transaction()
            producer.send(feed.name, records(1, user=user)[0], partition=0).get(60)
            (producer.commit_transaction if user == "kept" else producer.abort_transaction)()
    with running(sqlite_store, feed.settings):
        wait_until(lambda: [(one.offset, one.lag) for one in read(sqlite_store, partition_status)] == [(6, 0), (0, 0)])
    assert stored(sqlite_store) == [("kept", "i", 1)]


def test_offsets_lost_to_retention_are_reported(sqlite_store, feed, caplog):
    feed.send(records(0, 1))
    drain(sqlite_store, feed.settings)
    feed.send(records(2, 3, 4, 5))
    with feed.admin() as admin:
        admin.delete_records({TopicPartition(feed.name, 0): 5})
    assert drain(sqlite_store, feed.settings) == Counts(accepted=1)
    assert gaps(sqlite_store) == [(2, 5, "Kafka deleted 3 offsets before they were read")]
    assert "deleted 3 offsets" in caplog.text


def test_a_topic_that_appears_grows_and_is_recreated_is_followed(sqlite_store, brokers, topic, caplog):
    feed = Topic(brokers, topic)
    with running(sqlite_store, feed.settings, start="latest"):
        wait_until(lambda: "does not exist yet" in caplog.text)
        feed.create(1)
        feed.send(records(0, 1))
        wait_for_events(sqlite_store, 2)
        with feed.admin() as admin:
            admin.create_partitions({topic: 2})
        feed.send(records(2), partition=1)
        wait_for_events(sqlite_store, 3)
        with feed.admin() as admin:
            admin.delete_topics([topic])
            wait_until(lambda: topic not in admin.list_topics())
        feed.create(1)
        feed.send(records(3, 4, 5))  # More than before, so that the old offset is still in range.
        wait_for_events(sqlite_store, 6)
    assert [gap[1:] for gap in gaps(sqlite_store)] == [(0, "the topic was recreated")]
    assert len(read(sqlite_store, partition_status)) == 1


def test_from_applies_to_a_new_store_only(sqlite_store, feed, tmp_path):
    feed.send(records(0))
    time.sleep(0.01)  # Kafka's timestamps are whole milliseconds.
    between = wall_clock()
    feed.send(records(1))
    assert drain(sqlite_store, feed.settings, start=between) == Counts(accepted=1)
    with Store(f"sqlite:///{tmp_path}/other.db") as other:
        assert drain(other, feed.settings, start="latest") == Counts()
        feed.send(records(2))
        assert drain(other, feed.settings, start="latest") == Counts(accepted=1)


def test_consumers_that_come_and_go_read_each_record_once(postgres_url, feed, caplog):
    caplog.set_level(logging.INFO, "freshrec")

    def send(turn):
        for partition in (0, 1):
            feed.send(records(*range(100), user=f"{turn}-{partition}"), partition)

    with Store(postgres_url) as store, running(store, feed.settings) as first:
        send(0)
        wait_for_events(store, 200)
        with running(store, feed.settings) as second:
            send(1)
            wait_until(lambda: {f"Reading {feed.name}[{n}]" for n in (0, 1)} <= set(caplog.messages))
            send(2)
            wait_for_events(store, 600)
        send(3)
        wait_for_events(store, 800)
    assert second.result().accepted >= 100
    assert first.result() + second.result() == Counts(accepted=800)


def test_two_owners_of_a_partition_cannot_both_store_a_record(postgres_url, feed):
    other = feed.settings.replace(group=f"{feed.name}-other")
    with Store(postgres_url) as store, running(store, feed.settings) as one, running(store, other) as two:
        for turn in range(4):
            feed.send(records(*range(50), user=str(turn)))
            wait_for_events(store, 50 * (turn + 1))
    assert one.result() + two.result() == Counts(accepted=200)


def test_a_slow_partition_holds_windows_open_until_it_is_silent(sqlite_store, feed):
    patient = feed.settings.replace(idle_after="1h", lateness="0s")
    feed.send(records(0, HOUR, 2 * HOUR, 3 * HOUR))
    feed.send(records(HOUR + 1), partition=1)
    with running(sqlite_store, feed.settings):
        wait_for_events(sqlite_store, 5)
        assert [task.end - T0 for task in close_windows(sqlite_store, patient)] == [HOUR]
        wait_until(lambda: close_windows(sqlite_store, patient.replace(idle_after="200ms")))


def test_a_topic_in_milliseconds_that_overlaps_a_file_in_seconds_counts_once(sqlite_store, feed):
    ingest_all(sqlite_store, [at(0, 10 * SECOND)])
    feed.send(records(250_000, 10 * SECOND + 999_000, 20 * SECOND + 1000))
    assert drain(sqlite_store, feed.settings) == Counts(accepted=1, duplicates=2)


def test_tls_and_sasl_pass_through_and_no_password_is_logged(sqlite_store, kafka, topic, caplog):
    caplog.set_level(logging.DEBUG, "kafka")
    settings = Settings(topic=topic, group=topic, **kafka.secure)
    publish([at(1, 2)], settings)
    assert drain(sqlite_store, settings) == Counts(accepted=2)
    assert kafka.secure["sasl_password"] not in caplog.text
    with pytest.raises(FreshrecError, match="refused the login"):
        drain(sqlite_store, settings.replace(sasl_password="mistyped"))
    with pytest.raises(FreshrecError, match="ssl_cafile"):
        drain(sqlite_store, settings.replace(ssl_cafile=kafka.folder / "absent.pem"))


def test_it_waits_for_postgres_and_for_kafka(postgres, kafka, topic, caplog):
    feed = Topic(kafka.brokers, topic)
    feed.create()
    with fresh_database(postgres.url) as url, Store(url) as store, running(store, feed.settings):
        feed.send(records(0))
        wait_for_events(store, 1)
        with postgres.stopped():
            feed.send(records(1))
            wait_until(lambda: "Cannot use the store" in caplog.text)
        wait_for_events(store, 2)
        with kafka.stopped():
            wait_until(lambda: "Cannot reach Kafka" in caplog.text)
        feed.send(records(2))
        wait_for_events(store, 3)
        assert gaps(store) == []


def test_mistakes_in_the_settings_are_plain(sqlite_store, feed):
    with pytest.raises(FreshrecError, match="--brokers"):
        drain(sqlite_store, Settings())
    with pytest.raises(FreshrecError, match="--from"):
        drain(sqlite_store, feed.settings, start="yesterday")
    with pytest.raises(FreshrecError, match="no topic name"):
        drain(sqlite_store, feed.settings.replace(topic="two words"))
