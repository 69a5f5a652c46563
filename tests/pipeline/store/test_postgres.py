"""Postgres as others run it: behind a pooler, with its own defaults, with few rights, and with URLs of other tools."""

import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa

from freshrec import Freshrec
from freshrec.http.replies import status_of
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import Counts, ingest
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.dialects import insert_new, read_frame, upsert
from freshrec.pipeline.store.ledger import lock_ledger
from tests.services import execute, free_ports, fresh_database
from tests.shops import TINY, learn_shop
from tests.streams import at, batch, stored, wait_until

ROOT = Path(__file__).parents[3]
HOLD = """
import sys
from freshrec.pipeline.store.database import Store
with Store(sys.argv[1]).try_lock("refresh") as held:
    print(held, flush=True)
    sys.stdin.read()
"""
LOCK_HOLDERS = (
    "SELECT backend_xmin FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND datname = current_database()"
)


def set_defaults(url, **settings):
    database = sa.make_url(url).database
    execute(url, *(f"ALTER DATABASE {database} SET {name} = '{value}'" for name, value in settings.items()))


def is_free(store):
    with store.try_lock("refresh") as held:
        return held


@pytest.fixture
def guest(postgres_server_url):
    """A user who may only connect: its name, its URL, and the URL of the database's owner."""
    name, password = f"freshrec_{secrets.token_hex(6)}", secrets.token_hex(8)
    execute(postgres_server_url, f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    try:
        with fresh_database(postgres_server_url) as owner:
            url = sa.make_url(owner).set(username=name, password=password)
            no_temp = f"REVOKE TEMP ON DATABASE {url.database} FROM PUBLIC"
            execute(owner, no_temp, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
            yield name, url.render_as_string(hide_password=False), owner
    finally:
        execute(postgres_server_url, f"DROP ROLE {name}")


def test_behind_pgbouncer_a_lock_has_one_holder_and_never_leaks(pgbouncer):
    with Store(pgbouncer.url) as store, Store(pgbouncer.url) as other:
        for _ in range(10):
            with store.try_lock("refresh") as held, other.read() as conn:
                assert (held, is_free(other), is_free(other)) == (True, False, False)
                assert conn.exec_driver_sql(LOCK_HOLDERS).all() == [(None,)], "it must not hold back VACUUM"
            with other.read() as conn:
                assert conn.exec_driver_sql(LOCK_HOLDERS).all() == []


def test_behind_pgbouncer_a_lock_ends_with_its_process(pgbouncer):
    command, pipe = [sys.executable, "-c", HOLD, pgbouncer.url], subprocess.PIPE
    with Store(pgbouncer.url) as store, subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as holder:
        assert (holder.stdout.readline(), is_free(store)) == (b"True\n", False)
        holder.kill()
        wait_until(lambda: is_free(store))


def test_behind_pgbouncer_a_store_learns_and_retrains_whatever_the_defaults(pgbouncer, postgres_url):
    set_defaults(postgres_url, bytea_output="escape", default_transaction_isolation="serializable")
    with learn_shop(f"{pgbouncer.url}?pgbouncer=true&schema=Shop") as rec:
        assert rec.retrain().verdict == "accepted"
        assert rec.recommend("u7").source == "personal"
    with Freshrec(postgres_url, **TINY) as beside:
        assert beside.status().events == 0


def test_concurrent_writers_all_succeed_where_the_default_is_repeatable_read(postgres_url):
    set_defaults(postgres_url, default_transaction_isolation="repeatable read")
    with Store(postgres_url) as store, ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda n: ingest(store, at(n, n + 1)), range(20))
        assert sum(counts, Counts()) == Counts(accepted=21, duplicates=19)
        assert stored(store) == [("u", "i", n) for n in range(21)]


def test_the_servers_time_limits_end_no_statement_transaction_or_lock(postgres_url):
    limits = ("statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout")
    set_defaults(postgres_url, **dict.fromkeys(limits, "1min"))
    with Store(postgres_url) as store:
        for transaction in (store.read, store.write):
            with transaction() as conn:
                assert [conn.exec_driver_sql(f"SHOW {name}").scalar() for name in limits] == ["0"] * 3


def test_a_batch_that_takes_longer_than_the_statement_timeout_is_stored(postgres_url):
    with Store(postgres_url) as store:
        store.migrate()
    set_defaults(postgres_url, statement_timeout="1s")
    with Store(postgres_url) as store, ThreadPoolExecutor(1) as pool:
        with store.write() as conn:
            lock_ledger(conn)
            waiting = pool.submit(ingest, store, at(1))
            conn.exec_driver_sql("SELECT pg_sleep(1.2)")
        assert waiting.result().accepted == 1


def test_a_latin1_database_is_refused_before_anything_is_stored(postgres_server_url):
    with (
        fresh_database(postgres_server_url, "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0") as url,
        Store(url) as store,
        pytest.raises(FreshrecError, match=r"in LATIN1.*ENCODING 'UTF8'"),
    ):
        ingest(store, at(1))


def test_an_sql_ascii_database_takes_late_events_of_any_id(postgres_server_url):
    with (
        fresh_database(postgres_server_url, "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0") as url,
        Store(url) as store,
    ):
        ingest(store, batch(("用户", "é", 1), ("ada", "é", 3)))
        assert ingest(store, batch(("用户", "é", 1), ("用户", "é", 2))).accepted == 1


def test_the_urls_client_encoding_garbles_no_id(postgres_url):
    with Store(f"{postgres_url}?client_encoding=latin1") as store, Store(postgres_url) as plain:
        ingest(store, batch(("用户", "é", 1)))
        assert stored(plain) == [("用户", "é", 1)]


def test_a_user_who_may_not_create_tables_is_told_so_and_can_use_a_schema_of_its_own(guest):
    name, url, owner = guest
    for query, cause in {"": "schema public", "?schema=own": "database"}.items():
        with Store(url + query) as store, pytest.raises(FreshrecError, match=f"denied for {cause}.*Grant") as raised:
            store.migrate()
        assert not isinstance(raised.value, StoreUnavailableError), "a service would wait for ever"
        assert status_of(raised.value) == 503, "a sender must not drop its events"
        assert sa.make_url(url).password not in str(raised.value)
    execute(owner, f"CREATE SCHEMA own AUTHORIZATION {name}")
    with Store(f"{url}?schema=own") as store:
        assert [ingest(store, at(1, 3)), ingest(store, at(1, 2))] == [Counts(2), Counts(1, duplicates=1)]
        assert stored(store) == [("u", "i", 1), ("u", "i", 2), ("u", "i", 3)]


def test_without_temporary_tables_any_value_is_merged_exactly(guest):
    name, url, owner = guest
    execute(owner, f"GRANT CREATE ON SCHEMA public TO {name}")
    set_defaults(owner, extra_float_digits=0, bytea_output="escape", standard_conforming_strings="off")
    columns = {"key": sa.Text, "data": sa.LargeBinary, "flag": sa.Boolean, "real": sa.Double, "big": sa.BigInteger}
    table = sa.Table("odd", sa.MetaData(), *(sa.Column(n, t, primary_key=n == "key") for n, t in columns.items()))
    texts = ["", '"', "'", "a\r\nb", "\\N", "null", "007", "%s {} :x", "é😀"]
    rows = [(text, text.encode() + b"\0\xff", n % 2 == 0, n / 3e9, 2**62 + n) for n, text in enumerate(texts)]
    frame = pl.DataFrame([*rows, ("nulls", None, None, None, None)], list(columns), orient="row")
    with Store(url) as store, store.write() as conn:
        table.create(conn)
        assert insert_new(conn, table, frame[:4].with_columns(flag=True)) == 4
        assert upsert(conn, table, frame, ["flag"]) == len(frame) - 2
        assert read_frame(conn, sa.select(table), frame.schema).sort("key").equals(frame.sort("key"))


@pytest.mark.parametrize("query", ["pgbouncer=true&connection_limit=1", "schema=public"])
def test_another_tools_options_lead_to_the_same_store_and_lock(postgres_url, query):
    with Store(postgres_url) as plain, Store(f"{postgres_url}?{query}") as store, store.try_lock("refresh"):
        ingest(store, at(1))
        assert (stored(plain), is_free(plain)) == ([("u", "i", 1)], False)


def test_each_schema_is_a_store_with_locks_of_its_own(postgres_url):
    with Store(f"{postgres_url}?schema=a") as first, Store(f"{postgres_url}?schema=b%22%25;") as second:
        ingest(first, at(1))
        ingest(second, at(2))
        with first.try_lock("refresh"):
            assert (stored(first), stored(second), is_free(second)) == ([("u", "i", 1)], [("u", "i", 2)], True)


def test_a_mistyped_option_is_named():
    with pytest.raises(FreshrecError, match="sslmdoe"):
        Store("postgresql://127.0.0.1/freshrec?sslmdoe=require")


def test_of_several_hosts_an_absent_one_is_passed_over_and_each_failure_is_named(postgres_url):
    url, (absent,) = sa.make_url(postgres_url), free_ports(1)
    several = postgres_url.replace("@", f"@127.0.0.1:{absent},")
    with Store(several) as store:
        assert ingest(store, at(1)).accepted == 1
    with Store(f"{several}_absent") as store, pytest.raises(StoreUnavailableError) as raised:
        store.migrate()
    assert all(words in str(raised.value) for words in (f"port {absent} failed", "does not exist"))
    assert url.password not in str(raised.value)
