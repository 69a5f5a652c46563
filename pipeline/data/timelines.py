"""Users' events in time order, their memories, and queries that look at them as of a moment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, concatenate, draw, hash_text, rank_in_run
from freshrec.pipeline.settings.units import DAY, HOUR

EVENT = np.dtype(
    [
        ("time", "<i8"),
        ("item", "<i4"),
        ("session", "<u4"),
        ("weight", "<f4"),
        ("rating", "<f2"),
        ("domain", "<i2"),
        ("type", "<u8"),
    ]
)
"""An event in a timeline. Weight 0 marks an item as seen but not liked.

A session and a type are the `text_codes` of their names. A session or domain of 0 is none, and a type of 0 is unknown.
"""

KEPT_EVENTS = 2_000
"""A stored timeline has this many of the newest events, and before them one for each other item seen."""
KEPT_ITEMS = 50_000
DAILY_EVENTS = 500
"""A user's events past this many in a day count for their own lists, and for no one else's."""
HELD_OUT_SHARE = 0.02
LEAST_EVENTS = 5
"""With fewer than this in all there is nothing to train on or recommend from."""


def text_codes(names: Sequence[str]) -> Array:
    """A number for each name that is never 0, and is the same in every store."""
    return hash_text(names) | np.uint64(1)


def interest_dtype(dimension: int) -> np.dtype[Any]:
    """One vector of a memory, with the time at which it was first stored."""
    return np.dtype([("born", "<i8"), ("vector", "<f2", (dimension,))])


@dataclass(frozen=True)
class Timelines:
    """Row u of `events` and of `memories` belongs to `users[u]`. A position indexes `events.values`."""

    users: Sequence[str]
    events: Ragged
    memories: Ragged

    @cached_property
    def time(self) -> Array:
        return self.events.values["time"]

    @cached_property
    def item(self) -> Array:
        return self.events.values["item"]

    @cached_property
    def weight(self) -> Array:
        return self.events.values["weight"]

    @cached_property
    def owner(self) -> Array:
        return self.events.owners

    @cached_property
    def user_hash(self) -> Array:
        return hash_text(self.users)

    @cached_property
    def flooded(self) -> Array:
        flooded, n = np.zeros(len(self.time), bool), DAILY_EVENTS
        flooded[n:] = (self.owner[n:] == self.owner[:-n]) & (self.time[n:] - self.time[:-n] < DAY)
        return flooded

    @cached_property
    def influence(self) -> Array:
        """An event's weight for everyone else: 0 in a flood, and 0 for an item again within the hour."""
        weight, time = self.weight * ~self.flooded, self.time
        order, again = self._by_item()
        later, earlier = order[1:][again], order[:-1][again]
        weight[later[(time[later] - time[earlier] < HOUR) & (self.weight[later] <= self.weight[earlier])]] = 0
        return weight

    def repeats(self, positions: Array) -> int:
        """How many of these events are of an item that the user had met before."""
        order, again = self._by_item()
        return int(np.isin(order[1:][again], positions).sum())

    def held_out(self, positions: Array) -> Array:
        """Whether each event is kept for the gate, and so never a training target."""
        return draw(self.user_hash[self.owner[positions]], self.time[positions]) < HELD_OUT_SHARE

    def before(self, user: Array, moment: Array | int) -> Array:
        """The position of each user's first event at or after `moment`, by bisection."""
        low, high = self.events.offsets[user], self.events.offsets[user + 1]
        while (searching := low < high).any():
            middle = (low + high) // 2
            right = searching & (self.time[middle * searching] < moment)  # `take` would copy the whole column.
            low, high = np.where(right, middle + 1, low), np.where(right, high, middle)
        return low

    def at(self, positions: Array) -> Queries:
        """A query just before each of these events."""
        user, now = self.owner[positions], self.time[positions]
        return Queries(self, user, self.before(user, now), now)

    def as_of(self, user: Array, moment: int) -> Queries:
        return Queries(self, user, self.before(user, moment), np.full(len(user), moment))

    def latest(self, user: Array, now: int) -> Queries:
        """A query for each user with all of their events, even those dated after `now`."""
        return Queries(self, user, self.events.offsets[user + 1], np.full(len(user), now))

    def merged(self, owner: Array, events: Array) -> tuple[Self, Array]:
        """These timelines with more events, and the ascending positions that those took."""
        order, old = np.lexsort((events["time"], owner)), self.events.values
        fresh = self.before(owner[order], events["time"][order] + 1) + np.arange(len(order))
        source = np.full(len(old) + len(order), -1)
        source[fresh] = len(old) + order
        source[source < 0] = np.arange(len(old))
        lengths = self.events.lengths + np.bincount(owner, minlength=len(self.users))
        return replace(self, events=Ragged.from_lengths(lengths, concatenate([old, events]).take(source))), fresh

    def take(self, user: Array) -> Timelines:
        return Timelines([self.users[u] for u in user], self.events.take(user), self.memories.take(user))

    def with_memories(self, memories: Ragged) -> Self:
        other = replace(self, memories=memories)
        other.__dict__.update(self.__dict__ | {"memories": memories})  # The cached columns still hold.
        return other

    def without(self, items: Array) -> Self:
        return replace(self, events=self.events.where(~np.isin(self.item, items))) if len(items) else self

    def bounded(self) -> Self:
        """Cut each timeline down to what is stored."""
        if self.events.lengths.max(initial=0) <= KEPT_EVENTS:
            return self
        keep = rank_in_run(self.owner[::-1])[::-1] < KEPT_EVENTS
        order, again = self._by_item()
        keep[order[np.append(~again, True)]] = True
        events = self.events.where(keep)
        return replace(self, events=events.where(rank_in_run(events.owners[::-1])[::-1] < KEPT_ITEMS))

    def _by_item(self) -> tuple[Array, Array]:
        """Positions ordered by user, item and time; and which of them repeat the one before."""
        pair = self.owner.astype(np.int64) << 32 | self.item
        order = np.argsort(pair, kind="stable")
        return order, np.diff(pair[order]) == 0


@dataclass(frozen=True)
class Queries:
    """Query q sees the events of `user[q]` before position `stop[q]`, at the time `now[q]`."""

    timelines: Timelines
    user: Array
    stop: Array
    now: Array

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, which: Array | slice) -> Queries:
        return Queries(self.timelines, self.user[which], self.stop[which], self.now[which])

    @cached_property
    def length(self) -> Array:
        length: Array = self.stop - self.timelines.events.offsets[self.user]
        return length

    def recent(self, limit: int) -> Array:
        """Each query's last events as a matrix of EVENT, newest first, padded with zeros."""
        age = np.arange(max(1, min(limit, int(self.length.max(initial=0)))))
        values = self.timelines.events.values
        if not len(values):
            return np.zeros((len(self), len(age)), EVENT)
        events: Array = values.take(self.stop[:, None] - 1 - age, mode="clip")
        events.view(np.int64).reshape(*events.shape, -1)[age >= self.length[:, None]] = 0
        return events
