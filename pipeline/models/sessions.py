"""Cutting a batch of histories into sessions. A session is in one domain, and may overlap others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, rank_in_run

SESSION_ITEMS = 10
"""Of a longer session only the newest items are read."""


@dataclass(frozen=True)
class Sessions:
    """One entry for each session, by query and then in the order in which they end."""

    query: Array
    domain: Array
    start: Array
    end: Array
    items: Ragged
    """Oldest first."""

    def where(self, keep: Array) -> Sessions:
        items = self.items.take(np.flatnonzero(keep))
        return Sessions(self.query[keep], self.domain[keep], self.start[keep], self.end[keep], items)

    def newest(self, limit: int) -> Sessions:
        return self.where(rank_in_run(self.query[::-1])[::-1] < limit)

    @cached_property
    def turn(self) -> Array:
        """How many of the query's sessions come before each."""
        return rank_in_run(self.query)

    @cached_property
    def follows(self) -> Array:
        """How many of the query's sessions had ended when each one started."""
        earlier = np.arange(self.turn.max(initial=0))
        first = np.arange(len(self.turn)) - self.turn
        ended = self.end.take(first[:, None] + earlier, mode="clip") < self.start[:, None]
        count: Array = (ended & (earlier < self.turn[:, None])).sum(1)
        return count


def cut_sessions(events: Array, mask: Array, gap: int) -> Sessions:
    """Of [B, L] events, newest first. A session shares a domain and an id, or with no id has no long gap."""
    query, age = np.nonzero(mask)
    flat = events[query, age]
    order = np.lexsort((-age, flat["session"], flat["domain"], query))
    query, age, flat = query[order], age[order], flat.take(order)
    time, session, domain = flat["time"], flat["session"], flat["domain"]
    opens = np.ones(len(flat), bool)
    opens[1:] = (np.diff(query) != 0) | (np.diff(domain) != 0) | (np.diff(session) != 0)
    opens[1:] |= (session[1:] == 0) & (np.diff(time) > gap)
    first, last = np.flatnonzero(opens), np.flatnonzero(np.roll(opens, -1))
    items = Ragged.from_lengths(last + 1 - first, flat["item"].astype(np.int64))
    items = items.where(last[items.owners] - np.arange(len(flat)) < SESSION_ITEMS)
    by_end = np.lexsort((-age[last], query[last]))
    first, last = first[by_end], last[by_end]
    return Sessions(query[last], domain[last].astype(np.int64), time[first], time[last], items.take(by_end))
