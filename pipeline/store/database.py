"""Transactions on the store, and keeping its schema current."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Self

import sqlalchemy as sa
from sqlalchemy import Connection
lazy from alembic import command
lazy from alembic.config import Config

from freshrec.pipeline.errors import FormatError, FreshrecError
from freshrec.pipeline.store import dialects
from freshrec.pipeline.store.schema import REVISION, REVISION_TABLE, metadata

_EMPTY = -1
_UPGRADING = threading.Lock()  # Alembic keeps its state in globals, so one process migrates one store at a time.


class StoreUnavailableError(FreshrecError):
    """The database is out of reach. A transaction that was committing may or may not have been stored."""


class Store:
    """A database, first reached by the first transaction. Threads may share it."""

    def __init__(self, url: str) -> None:
        self._engine = dialects.open_engine(url)
        self._checked = False
        self.name = self._engine.url.set(drivername=self._engine.name, query={}).render_as_string()
        """The URL without its password."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A transaction that sees one snapshot."""
        self._check_schema()
        with self._transaction(write=False) as conn:
            yield conn

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits unless its block raises."""
        self._check_schema()
        with self._transaction(write=True) as conn:
            yield conn

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        """Whether this block got the named lock. A lost connection frees it, so guard commits with the fence too."""
        with self._plain_outages(), dialects.try_lock(self._engine, name) as held:
            yield held

    def migrate(self) -> bool:
        """Create or upgrade the store, and say whether there was anything to do.

        It is one transaction, so a migration that is killed changes nothing.
        """
        while self._revision() < REVISION:
            with self.try_lock("migrate") as held:
                if held:
                    dialects.prepare_database(self._engine)
                    with _UPGRADING, self._transaction(write=True) as conn:
                        _upgrade(conn)
                    return True
            time.sleep(0.05)
        return False

    def _check_schema(self) -> None:
        if self._checked:
            return
        revision = self._revision()
        if revision == _EMPTY:
            self.migrate()
        elif revision < REVISION:
            raise FormatError.older(f"The store {self.name}")
        self._checked = True

    def _revision(self) -> int:
        with self._transaction(write=False) as conn:
            tables = set(sa.inspect(conn).get_table_names())
            if REVISION_TABLE not in tables:
                if taken := sorted(tables & set(metadata.tables)):
                    raise FreshrecError(
                        f"{self.name} has tables that freshrec did not make ({', '.join(taken)}). "
                        "Give freshrec a database of its own."
                    )
                return _EMPTY
            revision = int(conn.exec_driver_sql(f"SELECT version_num FROM {REVISION_TABLE}").scalar_one())
        if revision > REVISION:
            raise FormatError.newer(f"The store {self.name}")
        return revision

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Connection]:
        with self._plain_outages(), self._engine.begin() as conn:
            dialects.begin(conn, write=write)
            yield conn

    @contextmanager
    def _plain_outages(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (cause := dialects.outage(self._engine, error)) is None:
                raise
            raise StoreUnavailableError(
                f"Cannot use the store {self.name}: {cause.rstrip('.')}. Check the database and --db."
            ) from None


def _upgrade(conn: Connection) -> None:
    folder = files("freshrec") / "migrations"
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    command.upgrade(config, "head")
