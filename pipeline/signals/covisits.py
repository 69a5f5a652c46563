"""Co-visitation: decayed counts of items within five events of each other, pruned for each item."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, descending
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines

REACH = 5
_PAIR = np.dtype([("item", "<i4"), ("counts", "<f4", (2,))])
_PAIRS_AT_ONCE = 16_384


class Covisits:
    """For item a and each kept neighbour b, two counts: b near a, and b after a."""

    def __init__(self, tables: Tables, width: int) -> None:
        self.neighbours = tables.rows("covisits.neighbours", (width,), np.int32)
        self.counts = tables.rows("covisits.counts", (2, width), np.float32)
        self.mass = tables.rows("covisits.mass", (), np.float32)  # The sum of "near", with what was pruned.
        self._stamps = tables.rows("covisits.stamps", (), np.int64)
        self._width = width

    def fold(self, timelines: Timelines, positions: Array, clock: int, half_life: int) -> None:
        self._add(*_pairs(timelines, positions, clock, half_life), clock, half_life)

    def correct(self, before: Timelines, after: Timelines, positions: Array, clock: int, half_life: int) -> None:
        """Count these events as `after` has them, where they were counted as `before` has them."""
        (*_, old_near, old_after), (a, b, near, follows) = (
            _pairs(one, positions, clock, half_life) for one in (before, after)
        )
        self._add(a, b, near - old_near, follows - old_after, clock, half_life)

    def _add(self, a: Array, b: Array, near: Array, after: Array, clock: int, half_life: int) -> None:
        if not (kept := near != 0).any():
            return
        a, b, near, after = a[kept], b[kept], near[kept], after[kept]
        keys, inverse = np.unique(a.astype(np.int64) << 32 | b, return_inverse=True)
        new = np.empty(len(keys), _PAIR)
        new["item"], new["counts"] = keys & 0xFFFFFFFF, np.stack([np.bincount(inverse, c) for c in (near, after)], 1)
        rows, lengths = np.unique(keys >> 32, return_counts=True)
        pairs = Ragged.from_lengths(lengths, new)
        decay = np.exp2(np.maximum((self._stamps.data[rows] - clock) / half_life, -60)).astype(np.float32)
        self.mass.write(rows, (self.mass.data[rows] * decay + np.bincount(pairs.owners, new["counts"][:, 0])).clip(0))
        self._stamps.write(rows, clock)
        # Rows with about as many new pairs are merged together, as one matrix that fits the processor's cache.
        sizes = np.ceil(np.log2(np.maximum(lengths, 16)))
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            for part in np.array_split(alike, min(len(alike), 1 + int(len(alike) * 2**size) // _PAIRS_AT_ONCE)):
                self._merge(rows[part], decay[part], pairs.padded(part)[0])

    def _merge(self, rows: Array, decay: Array, new: Array) -> None:
        """Add each row's new pairs [R, m], and keep its best neighbours, best first."""
        old, counts = self.neighbours.data.take(rows, 0), self.counts.data.take(rows, 0) * decay[:, None, None]
        known = np.flatnonzero(np.where(new["item"] > 0, new["item"], -1)[..., None] == old[:, None])
        row, pair, column = np.unravel_index(known, (*new.shape, self._width))
        counts[row, :, column] += new["counts"][row, pair]
        new[row, pair] = 0
        items, counts = np.hstack([old, new["item"]]), np.concatenate([counts, new["counts"].swapaxes(1, 2)], 2)
        counts.clip(0, out=counts)  # A correction may take away more than pruning has left.
        # Dividing by the neighbour's own mass stops the bestsellers from filling every row.
        worth = (counts[:, 0] + counts[:, 1]) / np.sqrt(np.sqrt(self.mass.data.take(items) + 10))
        best = np.argsort(descending(worth) << 32 | items)[:, : self._width]
        starts = np.arange(0, counts.size, items.shape[1]).reshape(-1, 2, 1)
        self.neighbours.write(rows, items.take(best + starts[:, 0] // 2))
        self.counts.write(rows, counts.take(best[:, None] + starts))

    def drop(self, items: Array) -> None:
        """Take these items out of every row. It reads the whole table, so do it for many at once."""
        rows = np.flatnonzero((gone := np.isin(self.neighbours.data, items)).any(1))
        self.neighbours.write(rows, self.neighbours.data[rows] * ~gone[rows])
        self.counts.write(rows, self.counts.data[rows] * ~gone[rows, None])


def _pairs(timelines: Timelines, positions: Array, clock: int, half_life: int) -> tuple[Array, Array, Array, Array]:
    """Items a and b, and the two counts, for each of these events with each of the few before it, both ways round."""
    lag = np.arange(1, REACH + 1)
    later, earlier = np.broadcast_arrays(positions[:, None], positions[:, None] - lag)
    real = earlier >= timelines.events.offsets[timelines.owner[positions]][:, None]
    later, earlier, lag = later[real], earlier[real], np.broadcast_to(lag, real.shape)[real]
    a, b, time = timelines.item[earlier], timelines.item[later], timelines.time[later]
    weight = np.minimum(timelines.influence[earlier], timelines.influence[later]) * (a != b)
    # A user who has had both items before has probably been counted for this pair already.
    novel = [timelines.novelty(one, np.array([half_life]))[:, 0] for one in (earlier, later)]
    weight = np.minimum(weight, np.maximum(*novel)) * np.exp2(np.maximum(np.minimum(time - clock, 0) / half_life, -60))
    # Events of one moment have no order, so each follows the other by half.
    forward = np.where(timelines.time[earlier] < time, 1.0, 0.5)
    after = np.concatenate([weight * forward / lag, weight * (1 - forward) / lag])
    return np.concatenate([a, b]), np.concatenate([b, a]), np.tile(weight, 2), after
