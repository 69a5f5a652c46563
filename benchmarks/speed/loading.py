"""Events into the store, beside the least that any program would have to do."""

import io
import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import polars as pl
import psycopg2
from kafka import KafkaConsumer

from benchmarks.speed.bench import Bench, Result, seconds_of, timed
from freshrec import Freshrec
from freshrec.consumers import consume
from freshrec.consumers.member import consumer_options
from tests.services import fresh_database

_COLUMNS = ["user_id", "timestamp", "item_id", "event_type", "domain", "session_id"]
_INSERT = f"INSERT INTO events ({', '.join(_COLUMNS)}, batch)"
_PLAIN_EVENTS = 100_000


@contextmanager
def _empty(bench: Bench, kind: str = "Postgres") -> Iterator[Freshrec]:
    """Every contender writes to the same table, with the same indexes."""
    file = bench.url("loading", empty=True)
    with fresh_database(bench.postgres) as url, Freshrec(url if kind == "Postgres" else file) as rec:
        rec.store.migrate()
        yield rec
    bench.url("loading", empty=True)


def _bulk_load(rec: Freshrec, events: pl.DataFrame) -> None:
    url, events = rec.settings.db.get_secret_value(), events.select(*_COLUMNS, batch=1)
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as conn, conn:
            conn.executescript("PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536")
            conn.executemany(f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", events.iter_rows())
        return
    with closing(psycopg2.connect(url)) as conn, conn, conn.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE stage AS SELECT {', '.join(events.columns)} FROM events")
        cursor.copy_expert("COPY stage FROM STDIN CSV HEADER", io.BytesIO(events.write_csv().encode()), 1 << 20)
        cursor.execute(f"{_INSERT} SELECT * FROM stage ON CONFLICT DO NOTHING")


def _polls(rec: Freshrec, brokers: str, group: str, count: int) -> Iterator[list[bytes]]:
    options = consumer_options(rec.settings) | {"group_id": group, "auto_offset_reset": "earliest"}
    with closing(KafkaConsumer("events", bootstrap_servers=brokers, **options)) as consumer:
        while count > 0:
            values = [record.value for records in consumer.poll(5000).values() for record in records]
            count -= len(values)
            yield values


def _plain_loop(rec: Freshrec, brokers: str) -> float:
    """Events a second. It reads fewer than the others, so its joining of the group is left out."""
    statement, count, began = f"{_INSERT} VALUES (%s, %s, %s, %s, %s, %s, 1) ON CONFLICT DO NOTHING", 0, 0.0
    with closing(psycopg2.connect(rec.settings.db.get_secret_value())) as conn:
        for values in _polls(rec, brokers, "plain", _PLAIN_EVENTS):
            began = began or time.perf_counter()
            conn.cursor().executemany(statement, [[one[n] for n in _COLUMNS] for one in map(json.loads, values)])
            conn.commit()
            count += len(values)
    return count / (time.perf_counter() - began)


def from_kafka(bench: Bench) -> Iterator[Result]:
    log = bench.shop("medium") / "events.csv"
    events, kafka = pl.read_csv(log), {"brokers": bench.brokers, "topic": "events"}
    produced = timed("produce", log, "--brokers", bench.brokers, "--topic=events")
    with _empty(bench) as rec:
        plain = _plain_loop(rec, bench.brokers)
    with _empty(bench) as rec:
        polling = seconds_of(lambda: sum(map(len, _polls(rec, bench.brokers, "bare", len(events)))))
        ceiling = len(events) / (polling + seconds_of(partial(_bulk_load, rec, events)))
    with _empty(bench) as rec:
        drain = partial(consume, rec.store, rec.settings.replace(**kafka), stop=threading.Event(), drain=True)
        ours = len(events) / seconds_of(drain)
        assert rec.status().events == len(events)
    what, rate = "Kafka to Postgres, one consumer", f"{ours:,.0f} events/s"
    yield Result(
        what, rate, f"poll, json.loads, executemany {plain:,.0f}/s", f"{ours / plain:.1f}", "≥ 8", ours >= 8 * plain
    )
    theirs = f"bare poll, then bare COPY {ceiling:,.0f}/s"
    yield Result(what, rate, theirs, f"{ours / ceiling:.2f}", "≥ 0.8", ours >= 0.8 * ceiling)
    print(f"`freshrec produce` sent {len(events) / produced.seconds:,.0f} events/s, in {produced.megabytes:.0f} MB.\n")


def _load_file(rec: Freshrec, log: Path) -> None:
    _bulk_load(rec, pl.read_csv(log))


def from_file(bench: Bench) -> Iterator[Result]:
    log = bench.shop("medium") / "events.csv"
    for kind in ("Postgres", "SQLite"):
        with _empty(bench, kind) as rec:
            bare = seconds_of(partial(_load_file, rec, log))
        with _empty(bench, kind) as rec:
            used = timed("ingest", log, "--db", rec.settings.db.get_secret_value())
            count = rec.status().events
        yield Result(
            f"`freshrec ingest` of a CSV into {kind}",
            f"{count / used.seconds:,.0f} events/s",
            f"bare de-duplicating bulk load {count / bare:,.0f}/s",
            f"{bare / used.seconds:.2f}",
            "≥ 0.7",
            bare / used.seconds >= 0.7,
            used.megabytes,
        )
