"""The same events from Kafka to Postgres, as JSON and as Avro."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

import msgspec
import polars as pl
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import NewTopic

from benchmarks.speed.bench import Bench, Result
from freshrec.consumers import consume
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from tests.registry import Registry, avro_record
from tests.services import fresh_database

_EVENTS, _ROUNDS = 400_000, 3
_TYPES = {"user_id": "string", "item_id": "string", "timestamp": {"type": "long", "logicalType": "timestamp-micros"}}
_TYPES |= {name: ["null", "string"] for name in ("event_type", "domain", "session_id")}


def _send(brokers: str, topic: str, events: pl.DataFrame, write: Callable[[object], bytes]) -> None:
    with KafkaAdminClient(bootstrap_servers=brokers) as admin:
        admin.create_topics([NewTopic(topic, 4, 1)], wait_for_metadata=True)
    options = {"compression_type": "lz4", "batch_size": 256 * 1024, "linger_ms": 100, "metrics_enabled": False}
    with closing(KafkaProducer(bootstrap_servers=brokers, **options)) as producer:
        for event in events.iter_rows(named=True):
            producer.send(topic, write(event), event["user_id"].encode())


def _drain(bench: Bench, settings: Settings) -> tuple[float, float]:
    """Events for each second of the clock, and for each second of the consumer's CPU time."""
    with fresh_database(bench.postgres) as url, Store(url) as store:
        store.migrate()
        began, cpu = time.perf_counter(), time.process_time()
        counts = consume(store, settings, stop=threading.Event(), drain=True)
        assert counts.accepted == _EVENTS
        return _EVENTS / (time.perf_counter() - began), _EVENTS / (time.process_time() - cpu)


def avro_and_json(bench: Bench) -> Iterator[Result]:
    events = pl.read_csv(bench.shop("medium") / "events.csv", columns=list(_TYPES), n_rows=_EVENTS)
    events = events.cast({name: pl.String for name in events.columns if name != "timestamp"})
    with Registry() as registry:
        schema = avro_record("Event", **_TYPES)
        for topic, write in {"avro": registry.avro(schema), "json": msgspec.json.encode}.items():
            _send(bench.brokers, topic, events, write)
        settings = Settings(brokers=bench.brokers, schema_registry=registry.url)
        rounds = [[_drain(bench, settings.replace(topic=topic)) for topic in ("avro", "json")] for _ in range(_ROUNDS)]
    for place, unit in enumerate(("s", "CPU second")):
        avro, json = (median(rates[place] for rates in one) for one in zip(*rounds, strict=True))
        what, ratio = "Avro from Kafka to Postgres", avro / json
        yield Result(what, f"{avro:,.0f} events/{unit}", f"JSON {json:,.0f}", f"{ratio:.2f}", "≥ 0.5", ratio >= 0.5)
