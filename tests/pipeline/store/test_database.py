import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.events import count_events, read_events
from freshrec.pipeline.store.schema import REVISION, REVISION_TABLE, metadata
from freshrec.pipeline.store.tasks import ORIGIN
from tests.streams import at, stored

ROOT = Path(__file__).parents[3]
COUNT = """
import sys
from freshrec.pipeline.store import events
from freshrec.pipeline.store import rejects
from freshrec.pipeline.store import senders
from freshrec.pipeline.store import tasks
from freshrec.pipeline.store.database import Store
with Store(sys.argv[1]).read() as conn:
    print(events.count_events(conn), *sorted({"alembic", "polars", "numpy", "torch"} & set(sys.modules)))
"""


def count_in_new_process(url):
    return subprocess.Popen([sys.executable, "-c", COUNT, url], cwd=ROOT, stdout=subprocess.PIPE, text=True)


def test_the_migrations_add_up_to_the_schema(store):
    with store.read() as conn:
        context = MigrationContext.configure(conn, opts={"version_table": REVISION_TABLE})
        assert compare_metadata(context, metadata) == []
        assert int(context.get_current_revision()) == REVISION
        for name, table in metadata.tables.items():  # Alembic does not compare primary keys.
            assert sa.inspect(conn).get_pk_constraint(name)["constrained_columns"] == table.primary_key.c.keys()
        live = metadata.tables["live"].c
        first = sa.select(live.id, live.fence, live.version, live.newest, live.held)
        assert conn.execute(first).all() == [(1, 0, None, 0, False)]
    assert not store.migrate()


def test_processes_may_create_a_store_at_once_and_opening_it_later_imports_little(store_url):
    for process in [count_in_new_process(store_url) for _ in range(3)]:
        assert process.communicate()[0].startswith("0")
    assert count_in_new_process(store_url).communicate()[0] == "0\n"


@pytest.mark.parametrize(("revision", "remedy"), [("9999", "newer release"), ("0000", "freshrec migrate")])
def test_a_store_from_another_release_is_refused(store, store_url, revision, remedy):
    with store.write() as conn:
        conn.exec_driver_sql(f"UPDATE {REVISION_TABLE} SET version_num = '{revision}'")
    with Store(store_url) as again, pytest.raises(FreshrecError, match=remedy), again.read():
        pass


def test_another_programs_tables_are_left_alone(store, store_url):
    with store.write() as conn:
        conn.exec_driver_sql(f"DROP TABLE {REVISION_TABLE}")
    with Store(store_url) as again, pytest.raises(FreshrecError, match="of its own"):
        again.migrate()


def test_a_read_sees_one_snapshot(store):
    with store.read() as conn:
        assert count_events(conn) == 0
        ingest(store, at(1))
        assert count_events(conn) == 0


def test_a_lock_has_one_holder_until_it_is_released(store, store_url):
    with Store(store_url) as other:
        with store.try_lock("a") as first, other.try_lock("a") as second, other.try_lock("b") as third:
            assert (first, second, third) == (True, False, True)
        with other.try_lock("a") as later:
            assert later


def test_a_lost_connection_is_one_error_and_the_next_transaction_works(postgres_url):
    end_others = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    with Store(postgres_url.replace("postgresql://", "postgres://")) as store, store.try_lock("trainer"):
        with pytest.raises(StoreUnavailableError), store.read() as conn:  # noqa: PT012
            with store.write() as other:
                other.exec_driver_sql(end_others)
            read_events(conn, ORIGIN)
        assert ingest(store, at(1)).accepted == 1


def test_an_absent_database_is_one_error_without_the_password(postgres_url, tmp_path):
    absent = sa.make_url(postgres_url).set(database="freshrec_absent", password="hunter2")
    (tmp_path / "text.db").write_text("not a database, but long enough to be read as one" * 10)
    urls = [absent.render_as_string(False), f"sqlite:///{tmp_path}/no/x.db", f"sqlite:///{tmp_path}/text.db"]
    for url in urls:
        with Store(url) as store, pytest.raises(StoreUnavailableError) as raised, store.read():
            pass
        assert "hunter2" not in str(raised.value)


def test_a_sqlite_copy_is_put_back_in_wal_mode(sqlite_store, tmp_path):
    ingest(sqlite_store, at(1))
    with closing(sqlite3.connect(tmp_path / "store.db")) as original:
        original.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    with Store(f"sqlite:///file:{tmp_path}/copy.db?mode=ro&uri=true") as read_only:
        assert stored(read_only) == [("u", "i", 1)]
    with Store(f"sqlite:///{tmp_path}/copy.db") as copy, copy.read() as conn:
        assert (count_events(conn), conn.exec_driver_sql("PRAGMA journal_mode").scalar()) == (1, "wal")
        assert ingest(copy, at(2)).accepted == 1


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "mysql://u:hunter2@h/d",
        "sqlite://",
        "postgres://u:a@hunter2@h/d",
        "postgres://u:a@hunter2,b@h/d",
        "postgres://u:a@b?hunter2=c@h/d",
        "postgres://u:a@hunter2,b/c@h/d",
        "postgres://u:hunter2@a:1,b:x/d",
        "postgres://u:hunter2@h/d?host=a,b&port=1,2,3",
        "postgres://u@h/d?passwd=hunter2",
    ],
)
def test_an_unusable_url_is_refused_without_quoting_it(url):
    with pytest.raises(FreshrecError) as raised:
        Store(url)
    assert "hunter2" not in str(raised.value)
