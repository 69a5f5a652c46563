import json
import secrets
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import NewTopic

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import SECOND
from freshrec.producers.publish import publish
from tests.streams import T0, at, batch, wait_until


@pytest.mark.parametrize("speed", [None, 100.0])
def test_each_user_keeps_to_one_partition_in_time_order(brokers, topic, speed):
    log = batch(*((f"u{n % 8}", "i", n * SECOND) for n in reversed(range(40))))
    progress, records = [], []
    assert publish([at(), log], Settings(brokers=brokers, topic=topic), speed, progress.append) == 40
    assert sum(progress) == 40
    with closing(KafkaConsumer(bootstrap_servers=brokers, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, n) for n in range(4)])
        wait_until(lambda: [records.extend(some) for some in consumer.poll(100).values()] and len(records) == 40)
    assert len({(record.key, record.partition) for record in records}) == 8
    assert [json.loads(record.value) for record in records if record.key == b"u3"] == [
        {"user_id": "u3", "item_id": "i", "timestamp": T0 + n * SECOND} for n in range(3, 40, 8)
    ]


def test_several_topics_and_a_speed_of_zero_are_refused(brokers):
    with pytest.raises(FreshrecError, match="one topic"):
        publish([], Settings(brokers=brokers, topic="a,b"))
    with pytest.raises(FreshrecError, match="--speed"):
        publish([], Settings(brokers=brokers), speed=0)


def create(brokers, topic, max_bytes):
    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        limit = {"max.message.bytes": str(max_bytes)}
        admin.create_topics([NewTopic(topic, 1, 1, topic_configs=limit)], wait_for_metadata=True)


def published(brokers, topic):
    with closing(KafkaConsumer(bootstrap_servers=brokers, auto_offset_reset="earliest")) as consumer:
        key, records = TopicPartition(topic, 0), []
        consumer.assign([key])
        end = consumer.end_offsets([key])[key]
        wait_until(lambda: records.extend(consumer.poll(100).get(key, [])) or len(records) == end)
    return [json.loads(record.value) for record in records]


@pytest.mark.parametrize("may_read_the_limit", [True, False])
def test_a_small_limit_on_messages_loses_and_doubles_nothing(brokers, topic, monkeypatch, may_read_the_limit):
    create(brokers, topic, 4000)
    if not may_read_the_limit:  # A refused user gets the topic with no configs.
        monkeypatch.setattr(KafkaAdminClient, "describe_configs", lambda *_, **__: {"topic": {topic: {}}})
    log = batch(*(("u", secrets.token_hex(16), n) for n in range(2000)))
    assert publish([log], Settings(brokers=brokers, topic=topic)) == 2000
    assert [record["timestamp"] - T0 for record in published(brokers, topic)] == list(range(2000))


def test_a_record_over_the_limit_names_the_limit(brokers, topic):
    create(brokers, topic, 200)
    log = batch(("u", "i", 1), ("u", secrets.token_hex(120), 2), ("u", "i", 3))
    with pytest.raises(FreshrecError, match=f"too large for the topic {topic}. Raise its max.message.bytes"):
        publish([log], Settings(brokers=brokers, topic=topic))


@pytest.mark.parametrize(("codec", "code"), [("none", 0), ("gzip", 1), ("zstd", 4)])
def test_the_broker_gets_the_codec_that_is_set(kafka, topic, codec, code):
    publish([at(*range(50))], Settings(brokers=kafka.brokers, topic=topic, partitions=1, compression_type=codec))
    (segment,) = (kafka.folder / "data" / f"{topic}-0").glob("*.log")
    assert segment.read_bytes()[22] & 7 == code  # The low bits of the first batch's attributes.
