"""Rejected records are read again from real Kafka."""

from kafka import TopicPartition
from typer.testing import CliRunner

from freshrec.cli import app
from freshrec.consumers import reread, rereading
from freshrec.consumers.rereading import Reread
from freshrec.pipeline.ingestion.ingest import Counts
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.senders import partition_status
from tests.consumers.test_avro import CLICK, clicks, titles
from tests.consumers.test_consume import Topic, drain, read, records
from tests.consumers.test_items_topic import ItemsTopic
from tests.registry import avro_record
from tests.streams import stored, wait_until


def test_records_that_a_wrong_setting_rejected_are_stored_once(store, brokers, topic, registry):
    feed, write = Topic(brokers, topic), registry.avro(avro_record("Click", **CLICK))
    feed.create()
    # Read again in another time zone, the accepted one would be a second event.
    accepted = b'{"user_id": "v", "item_id": "i", "timestamp": "2023-11-14 22:00:00"}'
    feed.send([*clicks(write, [1, 2]), accepted, b"{oops", *clicks(write, [3])])
    feed.send(clicks(write, [3, 4]), partition=1)
    assert drain(store, feed.settings) == Counts(accepted=1, rejected=6)
    with feed.admin() as admin:
        admin.delete_records({TopicPartition(topic, 0): 1})
    right = feed.settings.replace(schema_registry=registry.url, time_zone="Asia/Tokyo")
    assert reread(store, right) == Reread(Counts(accepted=3, duplicates=1, rejected=1), Counts(), unavailable=1)
    assert reread(store, right) == Reread(Counts(rejected=1), Counts(), unavailable=1)
    assert stored(store) == [("u", "i", 2), ("u", "i", 3), ("u", "i", 4), ("v", "i", 0)]
    assert {reject.origin for reject in read(store, list_rejects)} == {f"{topic}[0]@0", f"{topic}[0]@3"}
    assert [one.offset for one in read(store, partition_status)] == [5, 2]


def test_the_command_leaves_the_rejects_of_a_topic_that_was_recreated(sqlite_store, sqlite_url, brokers, topic):
    feed = Topic(brokers, topic)
    feed.create(1)
    feed.send([b"{oops"])
    drain(sqlite_store, feed.settings)
    with feed.admin() as admin:
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())
    feed.create(1)
    feed.send([*records(1), records(2)[0].replace(b"user_id", b"who")])
    assert drain(sqlite_store, feed.settings) == Counts(accepted=1, rejected=1)
    result = CliRunner().invoke(
        app, ["reread", "--db", sqlite_url, "--brokers", brokers, "--topic", topic, "--columns", "user_id=who"]
    )
    assert result.stdout.startswith("1 events accepted, 0 duplicates, 0 rejected.\n1 rejects stay")
    assert [reject.raw for reject in read(sqlite_store, list_rejects)] == ["{oops"]


def test_an_old_catalogue_change_does_not_outlast_a_newer_one(sqlite_store, brokers, topic, registry, monkeypatch):
    items, write = ItemsTopic(brokers, topic), registry.avro(avro_record("Item", item_id="string", title="string"))
    items.create(1)
    items.change(*(write({"item_id": name, "title": "old"}) for name in "abcd"), {"item_id": "b", "title": "new"})
    items.change(b"{oops")
    drain(sqlite_store, items.settings)
    choose = rereading._changes_to_apply

    def while_a_consumer_goes_on(*arguments):
        items.change({"item_id": "c", "title": "newest"}, (b"d",))
        drain(sqlite_store, items.settings)
        return choose(*arguments)

    monkeypatch.setattr(rereading, "_changes_to_apply", while_a_consumer_goes_on)
    right = items.settings.replace(schema_registry=registry.url)
    assert reread(sqlite_store, right).items == Counts(accepted=5, rejected=1)
    drain(sqlite_store, right)
    assert titles(sqlite_store) == {"a": "old", "b": "new", "c": "newest"}
    assert len(read(sqlite_store, list_rejects)) == 1
