"""The one row of counters, whose lock puts all changes to events, merges, tasks and the catalogue in one order."""

from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from freshrec.pipeline.store.dialects import lock_row
from freshrec.pipeline.store.schema import ledger

STAMP_BYTES, STAMPS_KEPT = 4, 256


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
    files_batch: int | None
    """The last batch of the last file that was fully loaded."""
    revision_stamps: bytes | None
    """Random bytes for each of the last revisions, which tell a restored backup's revisions from those it replaced."""
    merged_until: int
    """The time of the last merge, or 0."""
    whole_catalogue: bool
    """Whether the catalogue has been replaced, so that only its items are served."""

    def stamp(self, revision: int) -> bytes:
        """A recent revision's stamp; empty for any other."""
        stamps, age = self.revision_stamps or b"", self.revision - revision
        return stamps[age * STAMP_BYTES :][:STAMP_BYTES] if age >= 0 else b""


_READ = select(*(column for column in ledger.c if column.name != "id"))


def read_ledger(conn: Connection) -> Ledger:
    return Ledger(**conn.execute(_READ).one()._asdict())


def lock_ledger(conn: Connection) -> Ledger:
    """Wait for other writers, and keep them out until this transaction ends."""
    return Ledger(**lock_row(conn, _READ)._asdict())


def update_ledger(conn: Connection, **values: int | bytes | None) -> None:
    conn.execute(update(ledger), values)
