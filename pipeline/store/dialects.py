"""All that differs between Postgres and SQLite. The longer parts for Postgres are in postgres.py."""

import io
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, Engine, Table
lazy import polars as pl
lazy from filelock import FileLock, Timeout

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.schema import REVISION
from freshrec.pipeline.store.urls import read_url
lazy from freshrec.pipeline.store import postgres

FROZEN_SECONDS = 30
_BUSY_SECONDS = 600
_COPY_BUFFER = 1 << 20
_PYTHON_ROWS = 50_000  # At a time: as Python objects they take ten times the frame's memory.
_ROWS_A_STATEMENT = 50  # SQLite opens every index anew for each statement. This must divide `_PYTHON_ROWS`.
_LOCK_TIMED_OUT = "55P03"
_END_FROZEN = sa.text(
    "SELECT pg_stat_clear_snapshot(); SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Client' "
    "AND state_change < clock_timestamp() - make_interval(secs => :seconds) "
    "AND pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass(:table) AND mode = 'RowShareLock')"
)
_SQLITE_OUTAGES = ("BUSY", "CANTOPEN", "CORRUPT", "FULL", "IOERR", "NOTADB", "PERM", "READONLY")


def open_engine(text: str) -> Engine:
    url = read_url(text)
    if url.get_backend_name() == "postgresql":
        return postgres.open_engine(url)
    arguments = {"timeout": _BUSY_SECONDS, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=arguments, max_overflow=-1, hide_parameters=True)
    sa.event.listen(engine, "connect", _tune_sqlite)
    return engine


def _tune_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # A power cut may lose the last commits, but offsets go with their events, so those are read again.
    connection.executescript(
        "PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536; PRAGMA wal_autocheckpoint=8192;"
        "PRAGMA journal_size_limit=67108864; PRAGMA secure_delete=FAST"
    )


def _is_postgres(bind: Connection | Engine) -> bool:
    return bind.dialect.name == "postgresql"


def use_write_ahead_log(engine: Engine) -> None:
    """Without it a SQLite reader blocks the writers. A new file lacks it, and so does a copy by `VACUUM INTO`."""
    if not _is_postgres(engine):
        # This fails if the file can only be read, or if another process is making the same change.
        with engine.connect() as conn, suppress(sa.exc.OperationalError):
            conn.exec_driver_sql("PRAGMA journal_mode=WAL")


def prepare_new_store(conn: Connection) -> None:
    if _is_postgres(conn):
        postgres.prepare_new_store(conn)


def begin(conn: Connection, *, write: bool) -> None:
    if _is_postgres(conn):
        postgres.begin(conn, write=write)
    else:
        conn.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")


def lock_row(conn: Connection, query: sa.Select[*tuple[Any, ...]]) -> sa.Row[*tuple[Any, ...]]:
    """Lock a table's only row. A holder that has frozen loses its transaction, or all writers would stop.

    No timeout of the server's would do: none of them ends a COPY whose client has stopped sending.
    """
    if not _is_postgres(conn):
        return conn.execute(query).one()
    row = conn.execute(query.with_for_update(skip_locked=True)).first()
    while row is None:
        try:
            with conn.begin_nested():
                conn.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
                row = conn.execute(query.with_for_update()).one()
                conn.exec_driver_sql("SET LOCAL lock_timeout = 0")
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "pgcode", None) != _LOCK_TIMED_OUT:
                raise
            conn.execute(_END_FROZEN, {"table": str(query.get_final_froms()[0]), "seconds": FROZEN_SECONDS})
    return row


def is_outage(engine: Engine, error: BaseException) -> bool:
    """Whether this error of the driver's means that the database is out of reach, or takes no writes for now."""
    if _is_postgres(engine):
        return postgres.is_outage(error)
    return getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").startswith(_SQLITE_OUTAGES)


def is_demoted(engine: Engine, error: BaseException) -> bool:
    """Whether the server has turned read-only, so that only a new connection can find the primary."""
    return _is_postgres(engine) and postgres.is_read_only(error)


def remedy(engine: Engine, error: BaseException) -> str | None:
    """What to do, if this error of the driver's is a refusal that waiting will not end."""
    return postgres.remedy(error) if _is_postgres(engine) else None


@contextmanager
def try_lock(engine: Engine, name: str) -> Iterator[bool]:
    """Take a lock across processes that ends with its holder, if it is free."""
    if _is_postgres(engine):
        with postgres.try_lock(engine, name) as held:
            yield held
        return
    lock = FileLock(f"{engine.url.database}-{name}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        pass
    except OSError as error:
        raise FreshrecError(f"Cannot write beside the store {engine.url.database}: {error.strerror}.") from None
    try:
        yield lock.is_locked
    finally:
        lock.release()


def among(conn: Connection, column: sa.ColumnElement[Any], values: Iterable[str]) -> sa.ColumnElement[bool]:
    """`column IN values` as one parameter, however many values there are."""
    return among_parameter(conn.dialect.name, column, sa.bindparam(None, storable(values)))


def among_parameter(
    dialect: str, column: sa.ColumnElement[Any], values: sa.BindParameter[Any]
) -> sa.ColumnElement[bool]:
    """The same for a statement that is made once, and is given a `storable` list each time."""
    if dialect == "postgresql":
        return column == sa.any_(sa.type_coerce(values, sa.ARRAY(sa.Text)))
    return column.in_(sa.select(sa.func.json_each(sa.type_coerce(values, sa.JSON)).table_valued("value")))


def storable(values: Iterable[str]) -> list[str]:
    return [value for value in values if "\0" not in value]  # No stored text holds NUL.


def tell_planner(conn: Connection, table: Table, added: int) -> None:
    """Update Postgres's statistics if these new rows outnumber those that it knows of.

    Until autovacuum did so, a read by key could get a plan that is a hundred times slower.
    """
    if _is_postgres(conn):
        known = sa.text("SELECT reltuples FROM pg_class WHERE oid = to_regclass(:name)")
        if added > max(conn.execute(known, {"name": table.name}).scalar_one(), 0):
            conn.exec_driver_sql(f"ANALYZE {table.name}")


def bulk_insert(conn: Connection, table: Table, frame: pl.DataFrame) -> None:
    """Insert rows that are known to be new."""
    if frame.is_empty():
        return
    if _is_postgres(conn):
        _copy_in(conn, table.name, frame)
    else:
        _execute_many(conn, table, frame, "")


def insert_new(conn: Connection, table: Table, frame: pl.DataFrame) -> int:
    """Insert the rows whose key is not stored yet, and count them."""
    return _merge(conn, table, frame, "ON CONFLICT DO NOTHING")


def may_be_stored(conn: Connection, table: Table, frame: pl.DataFrame) -> pl.Series:
    """False for rows that are surely new, in a table whose key begins with an id and a time.

    Postgres takes much longer to insert a row that it must check for a conflict. Reading each id's last time is
    cheaper, and rules out every later row. SQLite's check is free, so there nothing is ruled out.
    """
    if not _is_postgres(conn) or frame.is_empty():
        return pl.repeat(True, len(frame), eager=True)
    owner, time, *_ = table.primary_key.columns
    # A database in SQL_ASCII refuses JSON's escapes for other characters than ASCII.
    ids = json.dumps(frame[owner.name].unique().sort().to_list(), ensure_ascii=False)
    given = sa.func.json_array_elements_text(sa.literal(ids)).table_valued("value").c.value
    # With `=` the planner could walk an index of all times instead of the key's.
    last = sa.select(time).where(owner.between(given, given)).order_by(owner.desc(), time.desc()).limit(1)
    found = read_frame(conn, sa.select(given, last.scalar_subquery()), {owner.name: pl.String, "last": pl.Int64})
    rows = frame.select(owner.name, time.name).join(found, owner.name, "left", maintain_order="left")
    return (rows[time.name] <= rows["last"]).fill_null(False)


def upsert(conn: Connection, table: Table, frame: pl.DataFrame, compared: Sequence[str]) -> int:
    """Insert rows with distinct keys, overwrite those that differ in a compared column, and count both."""
    if not compared:
        return insert_new(conn, table, frame)
    keys = table.primary_key.columns.keys()
    changes = ", ".join(f'"{name}" = excluded."{name}"' for name in frame.columns if name not in keys)
    differs = "IS DISTINCT FROM" if _is_postgres(conn) else "IS NOT"
    changed = " OR ".join(f'{table.name}."{name}" {differs} excluded."{name}"' for name in compared)
    return _merge(conn, table, frame, f"ON CONFLICT ({_names(keys)}) DO UPDATE SET {changes} WHERE {changed}")


def _merge(conn: Connection, table: Table, frame: pl.DataFrame, on_conflict: str) -> int:
    if frame.is_empty():
        return 0
    if not _is_postgres(conn):
        return _execute_many(conn, table, frame, on_conflict)
    names = _names(frame.columns)
    merge = f"INSERT INTO {table.name} ({names}) SELECT {names} FROM {{}} {on_conflict}"
    if not conn.exec_driver_sql("SELECT has_database_privilege(current_database(), 'TEMP')").scalar_one():
        merge = merge.format(f"json_populate_recordset(NULL::{table.name}, %s)")
        parts = _with_hex(frame).iter_slices(_PYTHON_ROWS)
        return sum(conn.exec_driver_sql(merge, (part.write_json(),)).rowcount for part in parts)
    # The stage lasts as long as the session: making one for each batch would bloat the system catalogue.
    # A pooler's session can outlast a migration, so the name has the revision.
    stage = f"{table.name}_stage_{REVISION}"
    conn.exec_driver_sql(f"CREATE TEMP TABLE IF NOT EXISTS {stage} (LIKE {table.name}); TRUNCATE {stage}")
    _copy_in(conn, stage, frame)
    return conn.exec_driver_sql(merge.format(stage)).rowcount


def _names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def _cursor(conn: Connection) -> Any:
    return conn.connection.cursor()


def _execute_many(conn: Connection, table: Table, frame: pl.DataFrame, on_conflict: str) -> int:
    # Rows in key order touch each page of the index once. Null is the default, and the driver is slow to bind it.
    keys = table.primary_key.columns.keys()
    frame = frame.sort(keys[0], maintain_order=True)
    frame = frame.select(column for column in frame if column.name in keys or column.null_count() < len(column))
    # OR FAIL spares SQLite a journal for undoing one statement. An error undoes the whole transaction anyway.
    insert, row = f"INSERT OR FAIL INTO {table.name} ({_names(frame.columns)})", f"({', '.join('?' * frame.width)})"
    # The rows that do not fill a statement go one by one, so that only two statements are ever compiled.
    whole, changed = len(frame) - len(frame) % _ROWS_A_STATEMENT, 0
    for rows, count in ((frame[:whole], _ROWS_A_STATEMENT), (frame[whole:], 1)):
        statement = f"{insert} VALUES {', '.join([row] * count)} {on_conflict}"
        for part in rows.iter_slices(_PYTHON_ROWS):
            values = batched(_row_by_row(part), count * frame.width, strict=True)
            changed += _cursor(conn).executemany(statement, values).rowcount
    return changed


def _row_by_row(frame: pl.DataFrame) -> list[object]:
    """All values in one list."""
    values: list[object] = [None] * (frame.height * frame.width)
    for place, column in enumerate(frame):
        values[place :: frame.width] = column.to_list()
    return values


def _with_hex(frame: pl.DataFrame) -> pl.DataFrame:
    """Bytes as the text that Postgres reads."""
    binary = [name for name, kind in frame.schema.items() if kind == pl.Binary]
    return frame.with_columns(("\\x" + pl.col(name).bin.encode("hex")).alias(name) for name in binary)


def _copy_in(conn: Connection, table: str, frame: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    _with_hex(frame).write_csv(buffer, include_header=False, quote_style="non_numeric")
    buffer.seek(0)
    with _cursor(conn) as cursor:
        cursor.copy_expert(f"COPY {table} ({_names(frame.columns)}) FROM STDIN CSV", buffer, _COPY_BUFFER)


def read_frame(
    conn: Connection,
    select: sa.Select[*tuple[Any, ...]] | sa.CompoundSelect[*tuple[Any, ...]],
    schema: Mapping[str, Any],
) -> pl.DataFrame:
    """Run a query whose columns are those of `schema`, in its order."""
    if not _is_postgres(conn):
        with conn.execute(select) as result:
            parts = [
                pl.DataFrame(rows, schema=schema, orient="row")
                for rows in iter(lambda: result.cursor.fetchmany(_PYTHON_ROWS), [])
            ]
        return pl.concat(parts, rechunk=True) if parts else pl.DataFrame(schema=schema)
    compiled = select.compile(conn, compile_kwargs={"render_postcompile": True})
    buffer = io.BytesIO()
    with _cursor(conn) as cursor:
        query = cursor.mogrify(str(compiled), compiled.params)
        cursor.copy_expert(b"COPY (%b) TO STDOUT (FORMAT CSV, HEADER, FORCE_QUOTE *)" % query, buffer)
    decoders = {
        name: pl.col(name) == "t" if kind == pl.Boolean else pl.col(name).str.slice(2).str.decode("hex")
        for name, kind in schema.items()
        if kind in (pl.Boolean, pl.Binary)
    }
    as_text = {name: pl.String if name in decoders else kind for name, kind in schema.items()}
    frame = pl.read_csv(buffer.getvalue(), has_header=False, skip_rows=1, schema=as_text, raise_if_empty=False)
    return frame.with_columns(**decoders)


def database_size(conn: Connection) -> int:
    if _is_postgres(conn):
        return int(conn.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one())
    return int(
        conn.exec_driver_sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").scalar_one()
    )
