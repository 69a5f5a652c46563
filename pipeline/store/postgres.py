"""Connections, transactions and locks on Postgres.

Nothing here relies on the server's defaults, or on a session's state after its transaction has ended. Behind a
pooler such as PgBouncer, the next transaction may run in another session.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg2
import sqlalchemy as sa
from psycopg2 import errorcodes
from sqlalchemy import Connection, Engine

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.watchdog import WatchedConnection

_CONNECTION_DEFAULTS = {
    "application_name": "freshrec",
    "connect_timeout": 5,
    # A host that has vanished is given up after 30 s: by keepalives while we wait, by the timeout while we send.
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# A time limit would end the same batch or refresh at every try. The watchdog ends the calls that hang.
_TRANSACTION_SETTINGS = {
    "statement_timeout": "0",
    "lock_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "bytea_output": "hex",
    "extra_float_digits": "3",
}
_SETTINGS_SINCE_17 = {"transaction_timeout": "0"}
# By default the server would take two hours to free the lock of a host that has vanished.
_LOCK_SETTINGS = {"tcp_keepalives_idle": "15", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3"}
_TRY_LOCK = sa.text("SELECT pg_try_advisory_xact_lock(hashtextextended(concat(current_schema(), :name), 0))")

_USE_UTF8 = "Use a database made with ENCODING 'UTF8'; pg_dump and pg_restore move a store into one"
_USE_A_SCHEMA = "Name a schema on which the user has USAGE and CREATE, with ?schema= in --db"
_REMEDIES: dict[str | None, str] = {
    errorcodes.INSUFFICIENT_PRIVILEGE: "Grant the user that right, or name a schema of its own with ?schema= in --db",
    errorcodes.INVALID_SCHEMA_NAME: _USE_A_SCHEMA,
    errorcodes.DUPLICATE_SCHEMA: _USE_A_SCHEMA,  # A schema that the user may not use looks absent.
    errorcodes.UNTRANSLATABLE_CHARACTER: _USE_UTF8,
}
_OUTAGES = (errorcodes.READ_ONLY_SQL_TRANSACTION, errorcodes.IDLE_IN_TRANSACTION_SESSION_TIMEOUT)


def open_engine(url: sa.URL) -> Engine:
    schema, url = url.normalized_query.get("schema", ("",))[-1], url.difference_update_query(["schema"])
    defaults = dict(_CONNECTION_DEFAULTS)
    if "," in ",".join(url.normalized_query.get("host", ())):
        defaults["target_session_attrs"] = "read-write"  # Pass over the standbys.
    arguments = {key: value for key, value in defaults.items() if key not in url.query}
    try:
        psycopg2.extensions.make_dsn(**dict.fromkeys(url.query, ""))
        return sa.create_engine(
            url,
            connect_args=arguments | {"client_encoding": "utf8", "connection_factory": WatchedConnection},
            execution_options={"own_schema": schema},
            pool_pre_ping=True,
            hide_parameters=True,
            use_native_hstore=False,
        )
    except (psycopg2.ProgrammingError, sa.exc.ArgumentError) as error:
        cause = str(error).strip().removeprefix("invalid dsn: ")
        raise FreshrecError(f"The store's URL cannot be used: {cause}. Check what follows its ?.") from None


def begin(conn: Connection, *, write: bool) -> None:
    # Writers wait for the ledger's lock, and must then see what its last holder committed.
    level = "READ COMMITTED" if write else "REPEATABLE READ, READ ONLY"
    settings = _TRANSACTION_SETTINGS | (_SETTINGS_SINCE_17 if (conn.dialect.server_version_info or ()) >= (17,) else {})
    if schema := _own_schema(conn):
        settings["search_path"] = schema
    conn.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}; {_set_local(settings)}")


def _own_schema(conn: Connection) -> str:
    """The schema that the URL names, quoted; empty if it names none."""
    name = conn.get_execution_options()["own_schema"]
    return conn.dialect.identifier_preparer.quote_identifier(name) if name else ""


def _set_local(settings: dict[str, str]) -> str:
    return "; ".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())


def prepare_new_store(conn: Connection) -> None:
    # SQL_ASCII keeps any bytes as they come.
    if (encoding := conn.exec_driver_sql("SHOW server_encoding").scalar_one()) not in ("UTF8", "SQL_ASCII"):
        raise FreshrecError(f"The store's database is in {encoding}, which cannot hold every id. {_USE_UTF8}.")
    # IF NOT EXISTS would need the right to create a schema even where it exists.
    if (schema := _own_schema(conn)) and conn.scalar(sa.select(sa.func.current_schema())) is None:
        conn.exec_driver_sql(f"CREATE SCHEMA {schema}")


@contextmanager
def try_lock(engine: Engine, name: str) -> Iterator[bool]:
    """The lock belongs to an open transaction, which has no snapshot and so does not hold back VACUUM."""
    with engine.connect() as conn:
        begin(conn, write=True)
        conn.exec_driver_sql(_set_local(_LOCK_SETTINGS))
        held = bool(conn.scalar(_TRY_LOCK, {"name": f".freshrec.{name}"}))
        try:
            yield held
        finally:
            try:
                conn.rollback()
            except sa.exc.DBAPIError:
                conn.invalidate()  # The lock went with the connection.


def is_outage(error: BaseException) -> bool:
    lost = isinstance(error, psycopg2.OperationalError | psycopg2.InterfaceError | sa.exc.TimeoutError)
    return lost or type(error) is psycopg2.DatabaseError or _code(error) in _OUTAGES


def is_read_only(error: BaseException) -> bool:
    return bool(_code(error) == errorcodes.READ_ONLY_SQL_TRANSACTION)


def remedy(error: BaseException) -> str | None:
    """What to do, if this is a refusal that waiting will not end."""
    return _REMEDIES.get(_code(error))


def _code(error: BaseException) -> str | None:
    return getattr(error, "pgcode", None)
