"""On real Kafka and Postgres: no sender holds up the others, and `status` names the one that is at fault."""

import json
import time

import pytest

from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.ingestion.parser import parse_records
from freshrec.pipeline.ingestion.windows import watermark
from freshrec.pipeline.settings.units import DAY, SECOND, wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.training import health
from freshrec.pipeline.training.status import read_status
from tests.consumers.test_consume import Topic, records, running
from tests.streams import wait_until


@pytest.fixture
def store(postgres_url):
    with Store(postgres_url) as opened:
        yield opened


@pytest.fixture
def feed(brokers, topic):
    made = Topic(brokers, topic)
    made.settings = made.settings.model_copy(update={"group": None}).replace(idle_after="2s", lateness="1s")
    made.create()
    return made


def event(ago=0):
    return json.dumps({"user_id": "u", "item_id": "i", "timestamp": wall_clock() - ago}).encode()


def status(store, settings):
    with store.read() as conn:
        return read_status(conn, settings)


@pytest.mark.parametrize(
    ("faulty", "named"),
    [(lambda: b"not an event", "Only rejects come from {}[1]"), (lambda: event(DAY), "events from {}[1] are 2")],
    ids=["rejects", "a day late"],
)
def test_a_faulty_sender_is_named_and_the_windows_of_the_others_close(store, feed, faulty, named):
    with running(store, feed.settings), feed.producer() as producer:

        def after_sending(second):
            producer.send(feed.name, event(), partition=0)
            producer.send(feed.name, second(), partition=1).get(60)
            time.sleep(0.1)
            return status(store, feed.settings)

        began = wall_clock()
        wait_until(lambda: named.format(feed.name) in after_sending(faulty).health.summary)
        wait_until(lambda: (after_sending(faulty).watermark or 0) > began)
        wait_until(lambda: after_sending(event).health.checks["events"].ok)


def test_a_stopped_consumer_shows_and_soon_holds_no_one_back(store, feed, monkeypatch):
    monkeypatch.setattr(health, "DEAD_AFTER", 3 * SECOND)
    feed.send([event(DAY)])
    with running(store, feed.settings):
        wait_until(lambda: status(store, feed.settings).events)
    wait_until(
        lambda: f"No consumer has read {feed.name}[0], {feed.name}[1]" in status(store, feed.settings).health.summary
    )
    ingest(store, parse_records([event()], str, feed.settings))
    with store.read() as conn:
        assert watermark(conn, feed.settings, wall_clock() + 180 * SECOND) > wall_clock()
    with running(store, feed.settings):
        wait_until(lambda: status(store, feed.settings).health.checks["events"].ok)


def test_two_stores_with_no_group_named_each_get_every_event(store, sqlite_store, feed):
    with running(store, feed.settings), running(sqlite_store, feed.settings):
        for step in range(4):
            for partition in (0, 1):
                feed.send(records(step, user=f"u{partition}"), partition)
            wait_until(
                lambda step=step: {status(one, feed.settings).events for one in (store, sqlite_store)} == {2 * step + 2}
            )
