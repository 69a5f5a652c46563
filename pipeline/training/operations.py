"""What an operator can do to a store. Each but `merge` raises the fence, so no refresh under way undoes it."""

from sqlalchemy import Connection
lazy import polars as pl

from freshrec.pipeline.data.ids import id_problem, id_text
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store import memories, tasks
from freshrec.pipeline.store.events import count_user_events
from freshrec.pipeline.store.merges import add_merge
from freshrec.pipeline.store.versions import Version, list_versions, live_version, raise_fence, read_version
lazy from freshrec.pipeline.training.forgetting import erase_person
lazy from freshrec.pipeline.versions.checkpoints import check


def promote(conn: Connection, number: int) -> Version:
    """Make a kept version live, whatever the gate said, unless it is damaged or not finite."""
    raise_fence(conn)
    version = read_version(conn, number)
    check(conn, version)
    raise_fence(conn, version=number, held=False)
    if version.verdict == "refused":  # The operator vouches for the tasks that it learned.
        learned = range(version.first_task, version.last_task + 1)
        tasks.restore(conn, [task for task in learned if task not in version.left_out])
    return version


def rollback(conn: Connection, number: int | None = None) -> Version:
    """Go back to a version, by default the live one's parent, and hold it until `release`."""
    raise_fence(conn)
    if number is None:
        live = live_version(conn)
        if live is None or live.parent not in {version.number for version in list_versions(conn)}:
            raise FreshrecError("There is no earlier version to go back to. `freshrec versions` lists those kept.")
        assert live.parent is not None
        number = live.parent
    version = promote(conn, number)
    raise_fence(conn, held=True)
    return version


def release(conn: Connection) -> None:
    raise_fence(conn, held=False)


def forget(conn: Connection, user_id: str) -> int:
    """Remove a user and their visitors from the events, the rejects and every version, and count the events."""
    raise_fence(conn)
    return erase_person(conn, user_id)


def merge(conn: Connection, visitor_id: str, user_id: str) -> int:
    """Give a user the visitor's events that are stamped before now, and count those that are stored so far.

    Logins are too frequent to void a refresh. A version records the last merge that it follows instead.
    """
    for name, value in (("visitor_id", visitor_id), ("user_id", user_id)):
        # A page that sends `undefined` for everyone would otherwise make one user of them all.
        column = pl.DataFrame({name: [value]})
        if problem := column.select(id_text(name, pl.String())).select(id_problem(name)).item():
            raise FreshrecError(f"Cannot merge: {problem}. Give the ids that the events have.")
    if visitor_id == user_id:
        raise FreshrecError(f"Cannot merge {user_id!r} into itself. Give the visitor's id, and then the user's.")
    moved = count_user_events(conn, visitor_id, wall_clock())
    add_merge(conn, visitor_id, user_id)
    return moved


def exclude(conn: Connection, user_id: str | None, start: int | None, end: int | None) -> None:
    """Leave events out of all later learning. They stay stored."""
    if user_id is None and start is None:
        raise FreshrecError("Say what to leave out: --user, or --from with or without --until.")
    if start is not None and end is not None and end <= start:
        raise FreshrecError("--until must come after --from.")
    raise_fence(conn)
    memories.add_exclusion(conn, (user_id, start, end))


def include_all(conn: Connection) -> None:
    raise_fence(conn)
    memories.clear_exclusions(conn)


def set_aside(conn: Connection, ids: list[int]) -> None:
    raise_fence(conn)
    tasks.set_aside(conn, _existing(conn, ids), "set aside by an operator")


def restore(conn: Connection, ids: list[int]) -> None:
    raise_fence(conn)
    tasks.restore(conn, _existing(conn, ids))


def _existing(conn: Connection, ids: list[int]) -> list[int]:
    last = tasks.last_task(conn)
    if unknown := [number for number in ids if not 1 <= number <= (last.id if last else 0)]:
        raise FreshrecError(f"There is no task {unknown[0]}. `freshrec tasks` lists them.")
    return ids
