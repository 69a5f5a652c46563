"""Topics in the Schema Registry's wire format, through real Kafka."""

import json

from freshrec.pipeline.ingestion.ingest import Counts
from freshrec.pipeline.store.catalogue import read_items
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.senders import partition_status
from tests.consumers.test_consume import Topic, drain, read, records, running, wait_for_events
from tests.consumers.test_items_topic import ItemsTopic
from tests.faults.processes import Commands
from tests.registry import avro_record, framed
from tests.streams import T0, stored, wait_until

CLICK = {"user_id": "string", "item_id": "string", "timestamp": {"type": "long", "logicalType": "timestamp-micros"}}


def clicks(write, offsets, **more):
    return [write({"user_id": "u", "item_id": "i", "timestamp": T0 + offset} | more) for offset in offsets]


def test_a_schema_that_gains_a_field_is_stored_once_through_a_kill(postgres_url, brokers, topic, registry, tmp_path):
    feed = Topic(brokers, topic)
    feed.create(1)
    old = registry.avro(avro_record("Click", **CLICK))
    new = registry.avro(avro_record("Click", event_type=["null", "string"], **CLICK))
    settings = {"brokers": brokers, "topic": topic, "schema_registry": registry.url}
    feed.send(clicks(old, range(500)))
    with Store(postgres_url) as store, Commands(tmp_path) as commands:
        first = commands.start("consume", db=postgres_url, group=f"{topic}-first", **settings)
        wait_for_events(store, 500)
        # Without the new schema it cannot go on, so it dies with records read and not stored.
        registry.outage = 503
        feed.send(clicks(old, range(500, 600)) + clicks(new, range(600, 1000), event_type="cart"))
        wait_until(lambda: "schema registry" in first.output)
        first.kill()
        registry.outage, before = None, len(stored(store))
        assert drain(store, feed.settings.replace(**settings)) == Counts(accepted=1000 - before)
        assert stored(store) == [("u", "i", n) for n in range(1000)]
        types = "SELECT event_type, count(*) FROM events GROUP BY 1 ORDER BY 1"
        assert read(store, lambda conn: conn.exec_driver_sql(types).all()) == [("", 600), ("cart", 400)]
        assert read(store, list_rejects) == []


def test_it_waits_for_the_registry_and_then_rejects_only_protobuf(sqlite_store, brokers, topic, registry, caplog):
    feed = Topic(brokers, topic)
    feed.create(1)
    protobuf = framed(registry.add('syntax = "proto3";', schemaType="PROTOBUF"), b"\0\n\1u")
    json_schema = framed(registry.add('{"type": "object"}', schemaType="JSON"), records(2)[0])
    feed.send([*clicks(registry.avro(avro_record("Click", **CLICK)), [1]), protobuf, json_schema, *records(3)])
    registry.outage = 0
    with running(sqlite_store, feed.settings.replace(schema_registry=registry.url)):
        wait_until(lambda: len(registry.requests) > 1)
        assert f"Cannot reach the schema registry at {registry.url}" in caplog.text
        assert [one.offset for one in read(sqlite_store, partition_status)] == [0]
        registry.outage = None
        wait_for_events(sqlite_store, 3)
    (reject,) = read(sqlite_store, list_rejects)
    assert (reject.origin, reject.raw) == (f"{topic}[0]@1", "")
    assert "Protobuf" in reject.reason


def test_catalogue_changes_and_the_keys_of_tombstones_may_be_avro(sqlite_store, brokers, topic, registry):
    items = ItemsTopic(brokers, topic)
    items.create(1)
    item = registry.avro(avro_record("Item", item_id="string", title="string"))
    text_key, record_key = registry.avro("string"), registry.avro(avro_record("Key", item_id="string"))
    renamed = framed(registry.add("{}", schemaType="JSON"), json.dumps({"item_id": "c", "title": "Stove"}).encode())
    items.change(*(item({"item_id": name, "title": "Tent"}) for name in "abc"), renamed, framed(99, b"\2c"))
    items.change((text_key("a"),), (record_key({"item_id": "b"}),), (framed(99, b"\2c"),))
    drain(sqlite_store, items.settings.replace(schema_registry=registry.url))
    assert titles(sqlite_store) == {"c": "Stove"}
    assert ["the registry lacks" in reject.reason for reject in read(sqlite_store, list_rejects)] == [True, True]


def titles(store):
    return dict(read(store, read_items).select("item_id", "title").drop_nulls().rows())
