"""Real Kafka behind a slow link, with a partition offline, and with logins and certificates that it refuses."""

import json
import socket
import struct
from contextlib import ExitStack

import pytest
from kafka import KafkaAdminClient

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.brokers import KafkaUnavailableError, connect
from freshrec.pipeline.ingestion.ingest import Counts
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.senders import partition_status
from freshrec.producers.publish import publish
from tests.consumers.test_consume import Topic, drain, gaps, read, records, running, wait_for_events
from tests.streams import T0, at, wait_until


def test_a_fetch_that_outlasts_the_lag_checks_time_limit_is_stored(sqlite_store, kafka, topic):
    feed = Topic(kafka.brokers, topic)
    feed.create(4)
    for partition in range(4):  # 6.5 MB, which come in one fetch.
        event = {"user_id": partition, "item_id": "i", "page": "x" * 25_000}
        feed.send([json.dumps(event | {"timestamp": T0 + n}).encode() for n in range(65)], partition)
    with kafka.relay.slowed(1_000_000):
        assert drain(sqlite_store, feed.settings.replace(brokers=kafka.relay.address)) == Counts(accepted=260)


def without_leader(partition):
    """A partition's entry in the broker's metadata, as it is and as it would be with its only replica down."""
    replicas = struct.pack(">bi", 2, 1) * 2
    return [struct.pack(">hiii", error, partition, leader, 0) + replicas for error, leader in ((0, 1), (5, -1))]


def test_a_partition_with_no_leader_holds_up_no_other_and_loses_nothing(sqlite_store, kafka, topic, caplog):
    feed = Topic(kafka.brokers, topic)
    feed.create()
    settings = feed.settings.replace(brokers=kafka.relay.address)
    feed.send(records(0), partition=1)
    with running(sqlite_store, settings) as first:
        wait_for_events(sqlite_store, 1)
        with kafka.relay.swapping(*without_leader(1)):
            wait_until(lambda: f"no leader for {topic}[1]" in caplog.text)
    feed.send(records(1), partition=1)
    feed.send(records(2))
    with ExitStack() as offline:
        offline.enter_context(kafka.relay.swapping(*without_leader(1)))
        with running(sqlite_store, settings, drain=True) as restarted:
            wait_for_events(sqlite_store, 2)
            assert [one.offset for one in read(sqlite_store, partition_status)] == [1, 1]
            offline.close()
            assert first.result() + restarted.result(90) == Counts(accepted=3)
    assert gaps(sqlite_store) == []


def test_a_private_authority_and_a_client_certificate_are_accepted(sqlite_store, kafka, topic):
    settings = Settings(topic=topic, partitions=1, **kafka.mutual)
    publish([at(1, 2)], settings)
    assert drain(sqlite_store, settings) == Counts(accepted=2)


def test_a_refused_login_is_named_every_time(kafka):
    """The broker hangs up as it answers, so the answer is easily lost."""
    for wrong in [{"sasl_password": "mistyped"}] * 5 + [{"sasl_mechanism": "SCRAM-SHA-256"}]:
        with pytest.raises(FreshrecError, match="refused the login") as caught:
            connect(KafkaAdminClient, Settings(**kafka.secure | wrong), bootstrap_timeout_ms=60_000)
        assert "mistyped" not in str(caught.value)


def test_a_refused_certificate_stops_the_consumer_with_its_cause(sqlite_store, kafka):
    stranger = kafka.folder / "stranger.pem"
    by_name = kafka.mutual["brokers"].replace("127.0.0.1", "localhost")
    for wrong, cause in [
        ({"ssl_cafile": None}, "is not trusted .*Check ssl_cafile"),
        ({"ssl_cafile": stranger}, "is not trusted .*Check ssl_cafile"),
        ({"brokers": by_name}, "is not trusted .*Hostname mismatch"),
        ({"ssl_certfile": None}, "refused this client's certificate"),
        ({"ssl_certfile": stranger, "ssl_keyfile": stranger.with_suffix(".key")}, "refused this client's certificate"),
    ]:
        with pytest.raises(FreshrecError, match=cause):
            drain(sqlite_store, Settings(**kafka.mutual | wrong))


@pytest.mark.parametrize("listener", ["plain", "secure"])
def test_silent_addresses_among_the_brokers_are_passed_over(kafka, topic, listener):
    settings = Settings(
        topic=topic, partitions=1, **kafka.secure if listener == "secure" else {"brokers": kafka.brokers}
    )
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(7)]
        addresses = [f"127.0.0.1:{one.getsockname()[1]}" for one in silent]
        assert publish([at(1, 2)], settings.replace(brokers=",".join([*addresses, settings.brokers]))) == 2
        with pytest.raises(KafkaUnavailableError):
            connect(KafkaAdminClient, settings.replace(brokers=addresses[0]), bootstrap_timeout_ms=100)
