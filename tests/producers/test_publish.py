import json
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition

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
