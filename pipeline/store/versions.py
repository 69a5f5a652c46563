"""Versions, their chunks, and which one is live."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from freshrec.pipeline.errors import ConflictError, FreshrecError
from freshrec.pipeline.store.formats import FORMATS, check_format
from freshrec.pipeline.store.tasks import Cutoff
from freshrec.pipeline.store.version_tables import chunks, live, versions


class Checkpoint(msgspec.Struct, frozen=True):
    chain: list[tuple[int, str]]
    """The versions whose chunks make up this one, with their checksums: a snapshot, then deltas."""
    size: int
    """Bytes of this version's own chunks."""
    snapshot_size: int
    deltas_size: int
    format: int = FORMATS["checkpoint"]


class Version(msgspec.Struct, frozen=True):
    number: int
    created_at: int
    parent: int | None
    root: int
    """The version, trained from nothing, that this one descends from."""
    skipped: list[int]
    """The numbers between `root` and this one that are not its ancestors."""
    first_task: int
    last_task: int
    cutoff: Cutoff = msgspec.field(name="frontier")
    """Which events it covers."""
    clock: int
    events: int
    """How many this refresh learned from."""
    settings: dict[str, Any]
    metrics: dict[str, float]
    verdict: Literal["accepted", "refused"]
    reason: str
    checkpoint: Checkpoint
    idle_before: int | None = None
    """It has no memory of users whose last event is older than this."""
    fence: int = 0
    """The fence when its refresh began. Its counts follow the exclusions that were in force then."""
    left_out: list[int] = []
    """The tasks that it covers but did not learn, because they were set aside."""
    weights_from: int | None = None
    """The earlier version whose weights it has, if the gate refused new ones."""
    running: dict[str, list[float]] = {}
    """Running figures of its line of versions, which the next refresh goes on from."""
    outdated: bool = False
    """Whether its timelines lack events that they should have, so that the next refresh must rebuild."""
    merged_until: int = 0
    """Its timelines follow the merges up to this time."""
    format: int = FORMATS["record"]
    settings_format: int = FORMATS["settings"]

    def descends_from(self, number: int) -> bool:
        return self.root <= number <= self.number and number not in self.skipped


class Live(NamedTuple):
    fence: int
    version: int | None
    newest: int
    held: bool


_READ_LIVE = select(live.c.fence, live.c.version, live.c.newest, live.c.held)


def read_live(conn: Connection) -> Live:
    return Live(*conn.execute(_READ_LIVE).one())


def raise_fence(conn: Connection, expected: int | None = None, **changes: object) -> None:
    """Change what is live, and so void every refresh that is under way. Do this first in a transaction."""
    statement = update(live).values(fence=live.c.fence + 1, **changes)
    if not conn.execute(statement if expected is None else statement.where(live.c.fence == expected)).rowcount:
        raise ConflictError("The live version changed during this refresh, so its result was dropped. Run it again.")


def read_version(conn: Connection, number: int) -> Version:
    record = conn.scalar(select(versions.c.record).where(versions.c.number == number)) if 0 < number < 2**31 else None
    if record is None:
        raise FreshrecError(f"There is no version {number}. `freshrec versions` lists those that are kept.")
    return _from_record(record)


def live_version(conn: Connection) -> Version | None:
    number = read_live(conn).version
    return None if number is None else read_version(conn, number)


def list_versions(conn: Connection) -> list[Version]:
    """Oldest first."""
    return list(map(_from_record, conn.scalars(select(versions.c.record).order_by(versions.c.number))))


def live_lineage(conn: Connection) -> list[Version]:
    """The live version and the kept ones that led to it, oldest first."""
    kept, number, found = {one.number: one for one in list_versions(conn)}, read_live(conn).version, []
    while number in kept:
        found.append(kept[number])
        number = kept[number].parent
    return found[::-1]


def _from_record(record: dict[str, Any]) -> Version:
    check_format("record", record.get("format", 1))
    check_format("settings", record["settings_format"])
    return msgspec.convert(record, Version)


def add_version(conn: Connection, version: Version, data: Iterable[bytes]) -> None:
    record = msgspec.to_builtins(version)
    conn.execute(insert(versions).values(number=version.number, created_at=version.created_at, record=record))
    for position, chunk in enumerate(data):
        conn.execute(insert(chunks).values(version=version.number, position=position, data=chunk))


def read_chunks(conn: Connection, number: int) -> list[bytes]:
    """A version's own chunks. Each has a query to itself, because a driver holds a result twice, as hex."""
    own = chunks.c.version == number
    positions = conn.scalars(select(chunks.c.position).where(own).order_by(chunks.c.position)).all()
    return [conn.execute(select(chunks.c.data).where(own, chunks.c.position == p)).scalar_one() for p in positions]


def delete_version(conn: Connection, number: int) -> None:
    conn.execute(delete(versions).where(versions.c.number == number))


def delete_chunks_except(conn: Connection, needed: Iterable[int]) -> None:
    conn.execute(delete(chunks).where(chunks.c.version.not_in(list(needed))))
