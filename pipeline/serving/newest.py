"""Users' timelines up to their newest event: what a version stored, with the events and merges since."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from freshrec.pipeline.data.arrays import Array, Ragged
from freshrec.pipeline.data.timelines import EVENT, Timelines
from freshrec.pipeline.store.memories import UserRow
from freshrec.pipeline.versions.users import TimelineReader


class NewestTimelines:
    def __init__(self, reader: TimelineReader) -> None:
        self._reader = reader
        self._newer: dict[str, bytes] = {}
        self._rewritten: dict[str, UserRow] = {}

    @property
    def users(self) -> list[str]:
        """Those who have events that the version does not cover."""
        return self.with_events(())

    def with_events(self, stored: Iterable[str]) -> list[str]:
        """Given the users who have events in the version, those who have any now, sorted."""
        rewritten = (user for user, row in self._rewritten.items() if row.timeline)
        return sorted({*(set(stored) - self._rewritten.keys()), *rewritten, *self._newer})

    def of(self, stored: Mapping[str, UserRow], users: Sequence[str]) -> Timelines:
        """Of these distinct users. A user who is missing from `stored` gets only their newer events."""
        if rewritten := {user: self._rewritten[user] for user in users if user in self._rewritten}:
            stored = {**stored, **rewritten}
        timelines = self._reader.decode(stored, users)
        newer = Ragged.from_blobs([self._newer.get(user, b"") for user in users], EVENT)
        return timelines.merged(newer.owners, newer.values)[0] if len(newer.values) else timelines

    def add(self, events: pl.DataFrame, stored: Mapping[str, UserRow]) -> tuple[Timelines, Array]:
        """Keep these events. Returns their users' timelines, and the events' positions in those."""
        users, owners, records = self._reader.encode(events)
        timelines, fresh = self.of(stored, users).merged(owners, records)
        added = Ragged.from_owners(timelines.owner[fresh], timelines.events.values.take(fresh), len(users))
        for user, blob in zip(users, added.to_blobs(), strict=True):
            self._newer[user] = self._newer.get(user, b"") + blob
        return timelines, fresh

    def rewrite(self, timelines: Timelines) -> None:
        """Keep these whole timelines in place of their users' stored rows, so that cached rows need not be dropped."""
        number = self._reader.version.number if self._reader.version else 0
        for user, *blobs in zip(
            timelines.users, timelines.events.to_blobs(), timelines.memories.to_blobs(), strict=True
        ):
            self._rewritten[user] = UserRow(number, *blobs)
            self._newer.pop(user, None)
