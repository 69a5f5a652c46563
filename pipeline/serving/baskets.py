"""The baskets that `together` compares a cart with, read from a version's timelines."""

from itertools import batched

from sqlalchemy import Connection

from freshrec.pipeline.data.timelines import EVENT
from freshrec.pipeline.retrieval.baskets import MOST_EVENTS, Baskets
from freshrec.pipeline.store.memories import UserRow, newest_users, read_exclusions, read_memories
from freshrec.pipeline.versions.loaded import LoadedVersion

_MOST_USERS, _USERS_AT_ONCE = 100_000, 5_000
_MOST_BYTES = 4 * MOST_EVENTS * EVENT.itemsize


def read_baskets(conn: Connection, loaded: LoadedVersion) -> Baskets | None:
    """From the users seen last, so that the cost does not follow the history. None before the first training."""
    if (version := loaded.version) is None:
        return None
    rows, size = dict[str, UserRow](), 0
    for users in batched(newest_users(conn, version, _MOST_USERS), _USERS_AT_ONCE, strict=False):
        rows |= (found := read_memories(conn, version, users))
        if (size := size + sum(len(row.timeline) for row in found.values())) > _MOST_BYTES:
            break
    timelines = loaded.users.decode(rows, sorted(rows)).excluding(read_exclusions(conn))
    return Baskets(timelines, version.cutoff.end, loaded.signals)
