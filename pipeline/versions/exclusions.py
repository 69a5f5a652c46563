"""Bringing a version's counts into line with exclusions that were added or cleared after it was made."""

from itertools import batched

from sqlalchemy import Connection

from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.store.events import users_between
from freshrec.pipeline.store.memories import read_exclusions
from freshrec.pipeline.store.merges import merges_from
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.versions.users import TimelineReader

_USERS_AT_ONCE = 20_000


def exclusions_changed(conn: Connection, version: Version) -> bool:
    return set(read_exclusions(conn, version.fence)) != set(read_exclusions(conn))


def apply_exclusions(conn: Connection, version: Version, reader: TimelineReader, signals: Signals) -> None:
    """Correct the signals of the version, which nothing has been folded into yet. The cost follows the change."""
    before, now, users = read_exclusions(conn, version.fence), read_exclusions(conn), set[str]()
    for user, start, end in set(before) ^ set(now):
        until = version.cutoff.end if end is None else min(end, version.cutoff.end)
        users.update(users_between(conn, start, until) if user is None else [user])
    if users and version.merged_until:
        users.update(merges_from(conn, users, version.merged_until).ids)
    for some in batched(sorted(users), _USERS_AT_ONCE, strict=False):
        timelines = reader.read(conn, some)
        signals.correct(timelines.excluding(before), timelines.excluding(now))
