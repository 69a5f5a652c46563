"""Users' events in time order, their memories, and queries that look at them as of a moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, concatenate, hash_text, rank_in_run
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE

EVENT = np.dtype(
    [
        ("time", "<i8"),
        ("item", "<i4"),
        ("session", "<u4"),
        ("weight", "<f4"),
        ("rating", "<f2"),
        ("domain", "<i2"),
        ("type", "<u4"),
        ("muted", "<u4"),
    ]
)
"""An event in a timeline. Weight 0 means that the user disliked, hid or returned the item.

A session and a type are the `text_codes` of their names. A session or domain of 0 is none, and a type of 0 is unknown.
A muted event counts for its own user's lists and for nothing else. The field has a bit for each of two causes.
"""
SET_ASIDE, EXCLUDED = 1, 2
_BASKET_GAP = 30 * MINUTE

type Exclusion = tuple[str | None, int | None, int | None]

KEPT_EVENTS = 2_000
"""A stored timeline has this many of the newest events, and before them one for each other item seen."""
KEPT_ITEMS = 50_000
DAILY_EVENTS = 500
"""A user's events past this many in a day count for their own lists, and for no one else's."""
LEAST_EVENTS = 5
"""With fewer than this in all there is nothing to train on or recommend from."""


def text_codes(names: Sequence[str]) -> Array:
    """A number for each name that is never 0, and is the same in every store."""
    return hash_text(names) | np.uint64(1)


def unnamed_events(items: Array, domains: Array, times: Array | int) -> Array:
    """Events of no known type, in one session, for the items that a request names. The arguments are broadcast."""
    events = np.zeros(np.broadcast_shapes(items.shape, np.shape(times)), EVENT)
    events["item"], events["domain"], events["time"] = items, domains, times
    events["weight"], events["session"], events["rating"] = 1, 1, np.nan
    return events


def interest_dtype(dimension: int) -> np.dtype[Any]:
    """One vector of a memory, with the time at which it was first stored."""
    return np.dtype([("born", "<i8"), ("vector", "<f2", (dimension,))])


class Shown(NamedTuple):
    """The items that a user was shown `often` in their visits `since` a time. No visit ends before `holds_for`."""

    often: frozenset[str]
    since: int
    holds_for: int


@dataclass(frozen=True)
class Timelines:
    """Row u of `events` and of `memories` belongs to `users[u]`. A position indexes `events.values`."""

    users: Sequence[str]
    events: Ragged
    memories: Ragged
    shown: Mapping[str, Shown] = frozendict()
    """By user, for fatigue. Only serving gives it."""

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
    def liked(self) -> Array:
        """Whether each event shows interest and is not muted."""
        liked: Array = (self.weight > 0) & (self.events.values["muted"] == 0)
        return liked

    @cached_property
    def influence(self) -> Array:
        """An event's weight for everyone else: 0 if muted or in a flood, and 0 for an item again within the hour."""
        gap, heaviest = self._earlier
        weight: Array = self._shared_weight * ((gap >= HOUR) | (self._shared_weight > heaviest))
        return weight

    def novelty(self, positions: Array, half_lives: Array) -> Array:
        """[n, H]: what each event adds to a count of people, beyond what is left of its user's earlier ones.

        However often one user has an item, they then count as one person, at the time of their last event.
        """
        gap, heaviest = (column[positions, None] for column in self._earlier)
        added: Array = self._shared_weight[positions, None] - heaviest * np.exp2(np.maximum(-gap / half_lives, -60))
        return added.clip(0)

    def is_repeat(self, positions: Array) -> Array:
        """Whether each event is of an item that its user had liked before."""
        repeat: Array = self._earlier[1][positions] > 0
        return repeat

    @cached_property
    def previous(self) -> Array:
        """The position of the same user's last earlier event of the same item; -1 for none."""
        order, again = self._by_item
        previous = np.full(len(order), -1)
        previous[order[1:][again]] = order[:-1][again]
        return previous

    @cached_property
    def basket_start(self) -> Array:
        """The position of the first event of each one's basket: its session or, where that has no id, its visit."""
        session, opens = self.events.values["session"], np.ones(len(self.time), bool)
        opens[1:] = (np.diff(self.time) > _BASKET_GAP) | (self.owner[1:] != self.owner[:-1]) | (session[:-1] > 0)
        starts: Array = np.maximum.accumulate(np.where(opens | (session > 0), np.arange(len(opens)), 0))
        named = np.flatnonzero(session)  # A user's sessions may overlap in time.
        keys = self.owner[named].astype(np.int64) << 32 | session[named]
        _, first, own = np.unique(keys, return_index=True, return_inverse=True)
        starts[named] = named[first][own]
        return starts

    def with_items(self, items: Array, domains: Array, clock: int, step: int) -> Self:
        """These timelines with the same items [n] as everyone's newest events, `step` apart."""
        newest = np.append(0, self.time)[self.events.offsets[1:]] * (self.events.lengths > 0)
        first = np.maximum(clock - step * len(items), newest + 1)
        events = unnamed_events(items, domains, first[:, None] + step * np.arange(len(items)))
        return self.merged(np.repeat(np.arange(len(self.users)), len(items)), events.ravel())[0]

    def of_types(self, positions: Array, types: Array | None) -> Array:
        """Those of the positions whose events have one of these type codes. None takes all."""
        return positions if types is None else positions[np.isin(self.events.values["type"][positions], types)]

    def events_within(self, positions: Array, span: int) -> Array:
        """How many events each one's user had in the `span` up to it, with itself."""
        count: Array = positions + 1 - self.before(self.owner[positions], self.time[positions] - span)
        return count

    def excluding(self, exclusions: Sequence[Exclusion]) -> Self:
        """These timelines with exactly the events that the exclusions name marked EXCLUDED."""
        muted = self.events.values["muted"]
        if not exclusions and not (muted & EXCLUDED).any():
            return self
        values, numbers = self.events.values.copy(), {user: number for number, user in enumerate(self.users)}
        values["muted"] = muted & SET_ASIDE
        for user, start, end in exclusions:
            if user is None or user in numbers:
                own = values if user is None else values[slice(*self.events.offsets[numbers[user] :][:2])]
                within = (start is None or own["time"] >= start) & (end is None or own["time"] < end)
                own["muted"] |= np.where(within, np.uint32(EXCLUDED), np.uint32(0))
        return replace(self, events=Ragged(self.events.offsets, values))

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
        # Of each item, the last event of each type stays, so that a later view cannot push out a purchase.
        order, again = self._by_item
        kinds = np.cumsum(np.append(True, ~again)) << 32 | self.events.values["type"][order]
        keep[order[::-1][np.unique(kinds[::-1], return_index=True)[1]]] = True
        keep |= self.weight == 0
        events = self.events.where(keep)
        return replace(self, events=events.where(rank_in_run(events.owners[::-1])[::-1] < KEPT_ITEMS))

    @cached_property
    def _shared_weight(self) -> Array:
        weight: Array = self.weight * (self.liked & ~self.flooded)
        return weight

    @cached_property
    def _earlier(self) -> tuple[Array, Array]:
        """For each event: the time since its user's last event of that item, and the largest weight of those so far."""
        order, again = self._by_item
        later, earlier = order[1:][again], order[:-1][again]
        gap, heaviest = np.full(len(order), np.inf), np.zeros(len(order), np.float32)
        gap[later] = self.time[later] - self.time[earlier]
        # A running maximum within each run of one item. The bits of a float that is not negative ascend as it does.
        run = np.concatenate([[0], np.cumsum(~again)])[: len(order)] << 32
        so_far = np.maximum.accumulate(run | self._shared_weight[order].view(np.int32)).astype(np.int32)
        heaviest[later] = so_far.view(np.float32)[:-1][again]
        return gap, heaviest

    @cached_property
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
