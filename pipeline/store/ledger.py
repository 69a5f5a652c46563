"""The one row of counters, whose lock puts all changes to events, tasks and the catalogue in one order."""

from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from freshrec.pipeline.store.dialects import lock_row
from freshrec.pipeline.store.schema import ledger


@dataclass(frozen=True)
class Ledger:
    batch: int
    events: int
    revision: int
    """Of the catalogue and the graph."""
    pruned_before: int | None
    erased_until: int | None
    erasure_key: bytes
    loading_until: int | None
    """The wall-clock time at which a file's loader is taken for dead, unless it stores more."""
    files_end: int | None
    """The steady end of the files that were fully loaded."""
    files_newest: int | None


_READ = select(*(column for column in ledger.c if column.name != "id"))


def read_ledger(conn: Connection) -> Ledger:
    return Ledger(**conn.execute(_READ).one()._asdict())


def lock_ledger(conn: Connection) -> Ledger:
    """Wait for other writers, and keep them out until this transaction ends."""
    return Ledger(**lock_row(conn, _READ)._asdict())


def update_ledger(conn: Connection, **values: int | None) -> None:
    conn.execute(update(ledger), values)
