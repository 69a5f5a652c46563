"""The one decision of which items may be in a list. Sources, the final filter and every kind of list ask here."""

from dataclasses import dataclass, replace

import numpy as np

from freshrec.pipeline.data.arrays import Array, rank_in_run
from freshrec.pipeline.data.kernels import among, ints, longs
from freshrec.pipeline.signals.counts import Signals


@dataclass(frozen=True)
class Eligibility:
    """An item is eligible if it is liked or on offer, the request allows it, and the history does not block it."""

    signals: Signals
    exclude_seen: bool
    allowed: Array | None = None
    """By item row, what the catalogue and the request's filters allow. None allows all."""
    moment: int | None = None
    """The present, at which an item that no one has liked must be on offer. None where past queries are scored."""
    seen_types: Array | None = None
    """The codes of the event types that make an item seen. None for all. An event of no known type always does."""
    any_item: bool = False
    """Whether an item need not be liked or on offer."""

    def of_proposals(self) -> Eligibility:
        """For what the sources have proposed.

        In scoring, the signals lag behind a user's own history, so its newest item may be unknown to them. A server
        would have counted that item, and no other source proposes an unknown one.
        """
        return replace(self, any_item=True) if self.moment is None else self

    @property
    def hides_history(self) -> bool:
        return self.exclude_seen and self.seen_types is None

    def for_anyone(self, items: Array) -> Array:
        """Whether each of these item rows, in any shape, is eligible for a user with no history."""
        trend, content = self.signals.trend, self.signals.content
        known = items > 0 if self.any_item else trend.known(items)
        if content.revision > 0 and not known.all():
            new = items[~known]
            known[~known] = (
                content.was_offered(new, trend.clock) if self.moment is None else content.offered(new, self.moment)
            )
        return known if self.allowed is None else known & self.allowed[items]

    def all_items(self) -> Array:
        """The rows that are eligible for a user with no history."""
        return np.flatnonzero(self.for_anyone(np.arange(len(self.signals.items))))

    def blocked(self, history: Array) -> Array:
        """[Q, n]: the items that each history [Q, m] keeps out of its own list, padded with zeros.

        Those are the seen ones, if they are left out, and those rejected with no interest shown since.
        """
        items = ints(history["item"])
        if self.hides_history:
            return items
        if not self.exclude_seen:
            return self._rejected(history)
        return np.hstack([items * had(history, self.seen_types), self._rejected(history)])

    def _rejected(self, history: Array) -> Array:
        items: Array = history["item"]
        query, place = np.nonzero((history["weight"] == 0) & (items > 0))
        if not len(query):
            return np.zeros((len(items), 0), np.int32)
        pairs, pair = np.unique(query << 32 | items[query, place], return_inverse=True)
        # Only the few events of an item that someone here has rejected can lift a rejection.
        rejected = np.zeros(len(self.signals.items), bool)
        rejected[items[query, place]] = True
        liked = np.nonzero(rejected[items] & (history["weight"] > 0))
        keys = liked[0] << 32 | items[liked]
        found = np.searchsorted(pairs, keys).clip(max=len(pairs) - 1)
        same = pairs[found] == keys
        last_liked = np.full(len(pairs), np.iinfo(np.int64).min)
        np.maximum.at(last_liked, found[same], history["time"][liked][same])
        column = rank_in_run(query)
        blocked = np.zeros((len(items), column.max() + 1), items.dtype)
        blocked[query, column] = items[query, place] * (history["time"][query, place] >= last_liked[pair])
        return blocked

    def each(self, blocked: Array, items: Array) -> Array:
        """[Q, n]: whether each query, with what it has `blocked`, may get its own items [Q, n]."""
        eligible = self.for_anyone(items)
        return eligible & ~among(longs(items), blocked) if blocked.size else eligible

    def table(self, blocked: Array, items: Array) -> Array:
        """[Q, n]: whether each query may get each of the same distinct items [n]. Faster than `each` for many."""
        table = np.empty((len(blocked), len(items)), bool)
        table[:] = self.for_anyone(items)
        if blocked.size:
            column = np.empty(len(self.signals.items), np.int32)
            column[blocked], column[items] = -1, np.arange(len(items))
            columns = column[blocked]
            listed = columns >= 0
            table[listed.nonzero()[0], columns[listed]] = False
        return table


def had(history: Array, types: Array | None) -> Array:
    """Whether each event shows interest, and is of one of these types or of no known type. None takes all."""
    liked: Array = history["weight"] > 0
    return liked if types is None else liked & (np.isin(history["type"], types) | (history["type"] == 0))
