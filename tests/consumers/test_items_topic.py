"""Catalogue changes through real Kafka."""

import json
import random

import pytest
from polars.testing import assert_frame_equal

from freshrec import Freshrec
from freshrec.inputs import item_chunks
from freshrec.pipeline.data.schemas import NO_COLUMNS
from freshrec.pipeline.errors import ConflictError, FreshrecError
from freshrec.pipeline.ingestion.ingest import Consumed, Counts, PartitionRead
from freshrec.pipeline.ingestion.item_changes import ItemRecord, apply_item_records
from freshrec.pipeline.ingestion.windows import watermark
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store import attributes
from freshrec.pipeline.store.catalogue import current_revision, read_items
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.senders import Sender, partition_status, save_sender
from freshrec.pipeline.training.status import read_status
from freshrec.producers.publish import publish_items
from tests.consumers.test_consume import Topic, drain, read, records, running, wait_for_events
from tests.shops import TINY, clicks, ids, serving
from tests.streams import T0, wait_until


class ItemsTopic(Topic):
    def __init__(self, brokers, name):
        super().__init__(brokers, f"{name}-catalogue")
        self.settings = Settings(brokers=brokers, topic="", items_topic=self.name, group=name, partitions=2)

    def change(self, *changes):
        """A dict is a record, bytes are sent as they are, and a tuple holds a tombstone's key."""
        with self.producer() as producer:
            for one in changes:
                key, value = (one[0], None) if isinstance(one, tuple) else (b"key", one)
                producer.send(
                    self.name, json.dumps(value).encode() if isinstance(value, dict) else value, key, partition=0
                )
            producer.flush()


@pytest.fixture
def items(brokers, topic):
    made = ItemsTopic(brokers, topic)
    made.create()
    return made


def test_changes_apply_in_order_and_once_and_bad_records_are_rejects(store, items, monkeypatch):
    monkeypatch.setattr(attributes, "MAX_ATTRIBUTES", 3)
    items.change(
        {"item_id": "a", "title": "Tent", "price": 1, "brand": "Acme"},
        {"item_id": 7, "price": 2},
        b"not a record",
        {"item_id": "a", "price": 3},
        {"item_id": "c", "title": "Old", "brand": "Acme"},
        (b"7.0",),
        (b'"c"',),
        {"item_id": "wide", "one": 1, "two": 2, "three": 3},
        {"item_id": "c", "price": 4},
        {"item_id": "long", "x" * 300: 1},
        (b'{"id": "d"}',),
        (b"",),
        (b"\xff",),
    )
    assert drain(store, items.settings, start="latest") == Counts()
    assert read(store, read_items).select("item_id", "title", "hidden", "brand", "price").rows() == [
        ("7", None, True, None, None),
        ("a", "Tent", False, "Acme", 3),
        ("c", None, False, None, 4),
        ("d", None, True, None, None),
    ]
    reasons = {int(one.origin.partition("[0]@")[2]): one.reason for one in read(store, list_rejects)}
    expected = {2: "not a valid JSON", 7: "the limit is 3", 9: "longer than", 11: "tombstone's key", 12: "not UTF-8"}
    assert reasons.keys() == expected.keys()
    assert all(words in reasons[offset] for offset, words in expected.items())

    before = read(store, current_revision)
    drain(store, items.settings.replace(group=f"{items.name}-another"))
    assert (read(store, current_revision), [one.offset for one in read(store, partition_status)]) == (before, [13, 0])


def apply(store, changes, start):
    batch = [ItemRecord(("t", 0), f"t[0]@{start + n}", *change) for n, change in enumerate(changes)]
    progress = Consumed([PartitionRead("t", 0, None, start, start + len(batch), 0, [])])
    return apply_item_records(store, batch, progress, Settings())


def with_partition(store):
    with store.write() as conn:
        save_sender(conn, Sender("t", 0, of_items=True))
    return store


def test_a_consumer_that_has_lost_its_partition_changes_nothing(store):
    apply(with_partition(store), [(b"a", b'{"item_id": "a", "price": 2}')], 0)
    with pytest.raises(ConflictError):
        apply(store, [(b"a", b'{"item_id": "a", "price": 1}'), (b"b", None)], 0)
    assert read(store, read_items).select("item_id", "price").rows() == [("a", 2)]


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_leaves_the_catalogue_as_its_records_would_one_by_one(sqlite_store, tmp_path, seed):
    rng, changes = random.Random(seed), []
    fields = {"title": ["x", "y"], "hidden": [True, False], "price": [1, 2.5, "ask"], "vector": [[1, 2], [3, 4]]}
    for item in rng.choices("abc", k=30):
        record = {"item_id": item} | {name: rng.choice([*fields[name], None]) for name in rng.sample(list(fields), 2)}
        changes.append((item.encode(), None if rng.random() < 0.2 else json.dumps(record).encode()))
    assert apply(with_partition(sqlite_store), changes, 0) == Counts(accepted=30)
    with Store(f"sqlite:///{tmp_path}/singly.db") as singly:
        with_partition(singly)
        for offset, change in enumerate(changes):
            apply(singly, [change], offset)
        assert_frame_equal(read(sqlite_store, read_items), read(singly, read_items))


def test_a_price_a_stock_change_and_a_tombstone_count_on_every_replica(postgres_url, items):
    with Freshrec(postgres_url, **TINY) as rec:
        rec.items([{"item_id": item, "price": 1, "in_stock": True} for item in "abcde"])
        rec.ingest(clicks("ada", list("abcde")))
        with serving(rec) as one, serving(rec) as other, running(rec.store, items.settings):
            assert sorted(ids(rec.recommend("bob", where="price < 5"))) == list("abcde")
            items.change({"item_id": "a", "price": 9}, {"item_id": "b", "in_stock": False}, (b"c",))
            wait_until(lambda: sum(one.offset for one in rec.status().partitions) == 3)
            assert sorted(ids(rec.recommend("bob", where="price < 5"))) == list("de")
            assert sorted(ids(rec.recommend("bob"))) == list("ade")
            for client in (one, other):
                wait_until(lambda c=client: sorted(ids(c.get("/recommend/bob?where=price<5"))) == list("de"), 5)


def test_a_missing_or_unread_items_topic_holds_up_no_event_and_no_window(sqlite_store, brokers, topic):
    store, events, items = sqlite_store, Topic(brokers, topic), ItemsTopic(brokers, topic)
    settings = events.settings.replace(items_topic=items.name, idle_after="1s", lateness="1s")
    events.create(1)
    events.send(records(1))

    def trouble():
        return read(store, lambda conn: read_status(conn, settings)).health.checks["events"].text

    with running(store, settings):
        wait_for_events(store, 1)
        wait_until(lambda: f"{items.name} does not exist" in trouble())
        items.create()
        items.change(b"not a record")
        wait_until(lambda: f"Only rejects come from {items.name}[0]" in trouble())
        items.change({"item_id": "a"})
        wait_until(lambda: "Events arrive" in trouble())
    with store.write() as conn:
        save_sender(conn, Sender(items.name, 1, lag=1000, checked_at=wall_clock(), of_items=True))
    assert read(store, lambda conn: watermark(conn, settings, wall_clock())) > T0


def test_a_topic_of_events_is_never_read_as_items(sqlite_store, brokers, topic):
    events = Topic(brokers, topic)
    events.create(1)
    events.send(records(1))
    drain(sqlite_store, events.settings)
    with pytest.raises(FreshrecError, match="both events and items"):
        drain(sqlite_store, events.settings.replace(items_topic=topic))
    with pytest.raises(FreshrecError, match="has read events from"):
        drain(sqlite_store, events.settings.replace(topic="other", items_topic=topic))
    assert read(sqlite_store, read_items).is_empty()


def test_a_published_file_gives_the_catalogue_that_loading_it_gives(sqlite_store, tmp_path, brokers, topic):
    settings, path = ItemsTopic(brokers, topic).settings, tmp_path / "items.csv"
    path.write_text(
        "sku;name;genres;hidden;available_from;vector;weight;cost;Zip;colours;sizes;sold;due;fresh;note\n"
        "a;Tent;x|y;no;2024-01-31 10:00;0.1|0.2;1,234;3,49 €;01234;red|blue;[1, 2];"
        "2024-02-01 09:00;01/02/2024;yes;a: b\n"
        "b;;;yes;;;2,5;1.234,50 €;12345;red;;;25/02/2024;0;\n"
        "a;Tent for two\n"
        ";No id\n",
        encoding="utf-8",
    )
    reading = settings.replace(time_zone="Europe/Paris")
    assert publish_items(item_chunks(path, reading, NO_COLUMNS), settings) == 3
    drain(sqlite_store, reading)
    with Freshrec(reading.replace(db=f"sqlite:///{tmp_path}/loaded.db")) as rec:
        assert set(rec.items(path).attributes.values()) == {"number", "text", "flag", "time", "list"}
        assert_frame_equal(read(sqlite_store, read_items), read(rec.store, read_items))
