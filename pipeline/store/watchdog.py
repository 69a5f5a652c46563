"""Ending Postgres connections that hang. A proxy or a failover can leave one open with no answer ever coming.

psycopg2 has no time limit for a call, and a fixed one would end long queries that are sound. So a thread looks at each
call that is overdue, and asks the server over a new connection whether it is working on it.
"""

import os
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psycopg2
import psycopg2.extensions

PATIENCE_SECONDS = 10.0
_SLOWEST_BYTES_A_SECOND = 50_000
_MOST_SILENCES = 2  # A server that is only overloaded may miss one connection.
_PING = b"SELECT 1"
_END_IF_IDLE = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = %s AND usename = current_user "
    "AND state LIKE 'idle%%' AND state_change < clock_timestamp() - make_interval(secs => %s)"
)

_connections: weakref.WeakSet[WatchedConnection] = weakref.WeakSet()
_lock = threading.Lock()


@dataclass
class _Call:
    due: float
    is_ping: bool
    silences: int = 0
    """How many new connections in a row the server has not answered."""


class WatchedConnection(psycopg2.extensions.connection):  # type: ignore[misc]
    def __init__(self, dsn: str, *arguments: Any) -> None:
        super().__init__(dsn, *arguments)
        self.cursor_factory = _WatchedCursor
        # Of several hosts, only the one that was reached knows this session.
        reached = {"host": self.info.host, "port": self.info.port, "target_session_attrs": "any"}
        self._address = psycopg2.extensions.make_dsn(dsn, **reached)
        self._pid, self._descriptor = self.info.backend_pid, self.fileno()
        self._call: _Call | None = None
        with _lock:
            _connections.add(self)
            if not any(thread.name == __name__ for thread in threading.enumerate()):
                threading.Thread(target=_watch, name=__name__, daemon=True).start()

    def commit(self) -> None:
        with self.calling(b""):
            super().commit()

    def rollback(self) -> None:
        with self.calling(b""):
            super().rollback()

    @contextmanager
    def calling(self, statement: bytes) -> Iterator[None]:
        # The server also looks idle while a large statement is on its way.
        patience = PATIENCE_SECONDS + len(statement) / _SLOWEST_BYTES_A_SECOND
        self._call = _Call(time.monotonic() + patience, statement == _PING)
        try:
            yield
        finally:
            self._call = None

    def end_if_hung(self) -> None:
        """Make an overdue call fail, if it is only the pool's ping or the server is not working on it."""
        if (call := self._call) is None or time.monotonic() < call.due:
            return
        if (call.is_ping or self._is_abandoned(call)) and self._call is call:
            with suppress(OSError), socket.socket(fileno=os.dup(self._descriptor)) as own:
                own.shutdown(socket.SHUT_RDWR)
        call.due = time.monotonic() + PATIENCE_SECONDS

    def _is_abandoned(self, call: _Call) -> bool:
        """Whether the server stays silent, or has the session idle. An idle one is ended, which frees its locks."""
        silences, call.silences = call.silences, 0
        try:
            with closing(psycopg2.connect(self._address)) as other, other.cursor() as cursor:
                cursor.execute(_END_IF_IDLE, (self._pid, PATIENCE_SECONDS * 0.9))
                return bool(cursor.fetchall())
        except psycopg2.Error as error:
            if "timeout expired" in str(error):  # libpq gives a failed connection no code.
                call.silences = silences + 1
            return call.silences >= _MOST_SILENCES


class _WatchedCursor(psycopg2.extensions.cursor):  # type: ignore[misc]
    def execute(self, query: Any, parameters: Any = None) -> None:
        with self.connection.calling(statement := self.mogrify(query, parameters)):
            super().execute(statement)

    def executemany(self, query: Any, rows: Any) -> None:
        with self.connection.calling(b""):
            super().executemany(query, rows)

    def copy_expert(self, query: Any, *arguments: Any) -> None:
        with self.connection.calling(query if isinstance(query, bytes) else query.encode()):
            super().copy_expert(query, *arguments)


def _watch() -> None:
    while True:
        time.sleep(PATIENCE_SECONDS / 10)
        with _lock:
            connections = list(_connections)
        while connections:  # Emptied as it goes, so that it keeps no connection alive.
            connections.pop().end_if_hung()
