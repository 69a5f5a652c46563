"""Postgres turns read-only, vanishes or refuses, under a consumer or in the middle of a transaction."""

import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from freshrec.consumers import consume
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import Counts, ingest
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store import dialects, watchdog
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.events import count_events
from freshrec.producers.publish import publish
from tests.faults.relay import relayed
from tests.services import Postgres, execute, fresh_database
from tests.streams import at, batch, stored, wait_until


@pytest.fixture
def feed(brokers, topic):
    return Settings(brokers=brokers, topic=topic, group=topic, partitions=1)


@contextmanager
def consuming(store, settings):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(consume, store, settings, stop=stop)
        finally:
            stop.set()


def set_read_only(server_url, value):
    """As when a primary is demoted, the open connections stay."""
    statements = "SET default_transaction_read_only = off", f"ALTER SYSTEM SET default_transaction_read_only = {value}"
    execute(server_url, *statements, "SELECT pg_reload_conf()")


def test_a_consumer_waits_while_the_primary_is_read_only_and_loses_nothing(postgres, feed, caplog):
    publish([at(1, 2)], feed)
    with fresh_database(postgres.url) as url, Store(url) as store, consuming(store, feed) as consumer:
        wait_until(lambda: len(stored(store)) == 2)
        set_read_only(postgres.url, "on")
        try:
            wait_until(lambda: "read-only transaction" in caplog.text or consumer.done())
            publish([at(3, 4)], feed)
        finally:
            set_read_only(postgres.url, "off")
        wait_until(lambda: len(stored(store)) == 4 or consumer.done())
    assert consumer.result() == Counts(accepted=4)


def test_of_several_hosts_the_writes_follow_the_one_that_takes_them(postgres):
    def tried(store):
        try:
            ingest(store, at(2))
        except StoreUnavailableError as error:
            return str(error)
        return ""

    with fresh_database(postgres.url) as url, Postgres() as old, Store(url) as new:
        login = sa.make_url(url)
        execute(old.url, f"CREATE DATABASE {login.database}")
        admin = old.url.replace(sa.make_url(old.url).password, login.password)
        execute(old.url, f"ALTER ROLE {login.username} PASSWORD '{login.password}'")
        new.migrate()
        with Store(url.replace("@", f"@127.0.0.1:{sa.make_url(admin).port},")) as store:
            ingest(store, at(1))
            set_read_only(admin, "on")
            wait_until(lambda: "read-only transaction" in tried(store))
            assert ingest(store, at(3)).accepted == 1
        assert stored(new) == [("u", "i", 3)]


def test_an_id_that_an_older_latin1_store_cannot_hold_stops_the_consumer_with_the_remedy(
    postgres_server_url, feed, monkeypatch
):
    monkeypatch.setattr(dialects, "prepare_new_store", lambda _: None)  # As an earlier release made it.
    publish([batch(("é", "i", 1), ("用户", "i", 2))], feed)
    latin1 = "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"
    with fresh_database(postgres_server_url, latin1) as url, Store(url) as store:
        assert ingest(store, batch(("é", "i", 0))).accepted == 1
        with consuming(store, feed) as consumer, pytest.raises(FreshrecError, match=r"LATIN1.*ENCODING 'UTF8'"):
            consumer.result(90)
        with store.read() as conn:
            assert (count_events(conn), conn.exec_driver_sql('SELECT max("offset") FROM senders').scalar()) == (1, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has TCP_USER_TIMEOUT.")
def test_a_host_that_vanishes_ends_a_read_and_the_next_one_works(postgres_url):
    with relayed(postgres_url) as relay, Store(relay.url) as store:
        ingest(store, at(1))
        with pytest.raises(StoreUnavailableError, match="timed out"), store.read() as conn:  # noqa: PT012
            descriptor, option = conn.connection.fileno(), (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT)
            with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as own:
                assert own.getsockopt(*option) == 30_000
                own.setsockopt(*option, 300)
            relay.vanish()
            count_events(conn)
        assert stored(store) == [("u", "i", 1)]


def test_a_host_that_vanishes_behind_a_proxy_ends_a_write_that_can_then_be_repeated(postgres_url, monkeypatch):
    monkeypatch.setattr(watchdog, "_MOST_SILENCES", 1)
    with relayed(postgres_url) as relay, Store(f"{relay.url}?connect_timeout=2") as store, Store(postgres_url) as other:
        ingest(other, at(1))
        with pytest.raises(StoreUnavailableError), store.write() as conn:  # noqa: PT012
            conn.exec_driver_sql("DELETE FROM services")
            monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 0.5)
            relay.open.clear()
            relay.hang()
            count_events(conn)
        monkeypatch.undo()
        relay.open.set()
        assert ingest(store, at(1, 2)) == Counts(accepted=1, duplicates=1)
