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
from freshrec.pipeline.store import dialects, urls
from freshrec.pipeline.store.schema import REVISION, REVISION_TABLE, metadata

_EMPTY = -1
_UPGRADING = threading.Lock()  # Alembic keeps its state in globals, so one process migrates one store at a time.


class StoreUnavailableError(FreshrecError):
    """The database is out of reach or read-only. A transaction that was committing may or may not have been stored."""


class StoreRefusedError(FreshrecError):
    """The database will not do this until its rights or its encoding are changed. Nothing was written."""


class Store:
    """A database, first reached by the first transaction. Threads may share it."""

    def __init__(self, url: str) -> None:
        self._engine = dialects.open_engine(url)
        self._checked = False
        self.name = urls.shown(self._engine.url)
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
        with self._plain_errors(), dialects.try_lock(self._engine, name) as held:
            yield held

    def migrate(self) -> bool:
        """Create or upgrade the store, and say whether there was anything to do.

        It is one transaction, so a migration that is killed changes nothing.
        """
        while (revision := self._revision()) < REVISION:
            with self.try_lock("migrate") as held:
                if held:
                    with _UPGRADING, self._transaction(write=True) as conn:
                        if revision == _EMPTY:
                            dialects.prepare_new_store(conn)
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
            if REVISION_TABLE in tables:
                revision = int(conn.exec_driver_sql(f"SELECT version_num FROM {REVISION_TABLE}").scalar_one())
            elif taken := sorted(tables & set(metadata.tables)):
                raise FreshrecError(
                    f"{self.name} has tables that freshrec did not make ({', '.join(taken)}). "
                    "Give freshrec a database or a schema of its own."
                )
            else:
                revision = _EMPTY
        if revision > REVISION:
            raise FormatError.newer(f"The store {self.name}")
        with self._plain_errors():
            dialects.use_write_ahead_log(self._engine)
        return revision

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Connection]:
        with self._plain_errors(), self._engine.begin() as conn:
            dialects.begin(conn, write=write)
            yield conn

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) and error.orig else error
            if dialects.is_demoted(self._engine, cause):
                self._engine.dispose()
            if remedy := dialects.remedy(self._engine, cause):
                raise StoreRefusedError(self._explain(cause, remedy)) from None
            if dialects.is_outage(self._engine, cause):
                raise StoreUnavailableError(self._explain(cause, "Check the database and --db")) from None
            raise

    def _explain(self, cause: BaseException, remedy: str) -> str:
        # Of the later lines, keep those about the URL's other hosts. The rest may quote a row or a statement.
        first, *later = str(cause).strip().split("\n")
        words = "; ".join([first, *(line for line in later if line.startswith("connection to server"))])
        return f"Cannot use the store {self.name}: {words.rstrip('.')}. {remedy}."


def _upgrade(conn: Connection) -> None:
    folder = files("freshrec") / "migrations"
    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    command.upgrade(config, "head")
