"""Each item's audience: what kind of visit, and what kind of user, its events come from."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE

TRAITS = ("pause", "events", "tenure", "repeat", "rating", "cycle", "valued")
"""The last two are the log of the time since the user last had the item, and whether the event is a valued one."""
_HALF_LIFE = 120 * DAY
_DOUBT = 5
"""An item's means are pulled towards those of all items, as by this many events."""


class Audiences:
    """Decayed sums, for each item, of its events' traits."""

    def __init__(self, tables: Tables) -> None:
        self._sums = tables.rows("audiences.sums", (len(TRAITS), 2), np.float32)  # Each with its weight.
        self._stamps = tables.rows("audiences.stamps", (), np.int64)
        self._items, self._whole = tables.vocabulary("items"), tables.whole
        self._whole |= {
            "audiences.totals": np.zeros((len(TRAITS), 2)),
            "audiences.clock": np.zeros(1, np.int64),
            "audiences.since": np.zeros(1, np.int64),  # A migrated store has counted no earlier event.
        }

    def fold(self, timelines: Timelines, positions: Array, clock: int, valued: Array | None, sign: int = 1) -> None:
        """Count these events, or with a sign of -1 take them out again."""
        positions = positions[timelines.time[positions] >= self._whole["audiences.since"]]
        queries = Queries(timelines, timelines.owner[positions], positions, timelines.time[positions])
        ratings = timelines.events.values["rating"][positions]
        previous = timelines.previous[positions]
        cycle = np.where(previous >= 0, np.log1p((queries.now - timelines.time[previous]).clip(0) / HOUR), np.nan)
        types = timelines.events.values["type"][positions]
        is_valued = np.full(len(types), np.nan) if valued is None else np.isin(types, valued)
        traits = np.column_stack([visit_traits(queries), timelines.is_repeat(positions), ratings, cycle, is_valued])
        people = timelines.novelty(positions, np.array([DAY]))
        # A purchase just after a view adds no person, but must count as a purchase.
        people = np.where(np.arange(len(TRAITS)) == len(TRAITS) - 1, timelines.liked[positions, None], people)
        weights = sign * people * _decay(clock - queries.now)[:, None] * ~np.isnan(traits)
        terms = np.stack([np.nan_to_num(traits) * weights, weights], 2).reshape(len(positions), 2 * len(TRAITS))
        rows, inverse = distinct(timelines.item[positions], len(self._items))
        added = np.stack([np.bincount(inverse, column, len(rows)) for column in terms.T], 1).reshape(-1, len(TRAITS), 2)
        self._sums.write(rows, self._sums.data[rows] * _decay(clock - self._stamps.data[rows])[:, None, None] + added)
        self._stamps.write(rows, clock)
        totals = self._whole["audiences.totals"] * _decay(clock - self._whole["audiences.clock"]) + added.sum(0)
        self._whole |= {"audiences.totals": totals, "audiences.clock": np.array([clock])}

    @property
    def usual(self) -> Array:
        """[TRAITS]: the means over all events."""
        sums, weights = self._whole["audiences.totals"].T
        usual: Array = (sums / np.maximum(weights, 1)).astype(np.float32)
        return usual

    def leanings(self, items: Array) -> Array:
        """[n, TRAITS]: how far each item's means are from the usual ones."""
        sums = self._sums.data.take(items, 0)
        leanings: Array = (sums[..., 0] - self.usual * sums[..., 1]) / (np.maximum(sums[..., 1], 0) + _DOUBT)
        return leanings


def visit_traits(queries: Queries) -> Array:
    """[Q, 3]: the logs of the time since each user's last event, of their events, and of the time since their first."""
    time, known = queries.timelines.time, queries.length > 0
    since = (
        np.maximum(queries.now - time[np.array([queries.stop - 1, queries.stop - queries.length]) * known], 0) * known
    )
    traits: Array = np.log1p(np.stack([since[0] / MINUTE, queries.length, since[1] / MINUTE], 1), dtype=np.float32)
    return traits


def _decay(elapsed: Array) -> Array:
    decay: Array = np.exp2((-elapsed / _HALF_LIFE).clip(-60, 0))
    return decay
