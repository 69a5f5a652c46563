"""Recent baskets and their shoppers, to compare a cart with.

It is made in memory from users' timelines, and is in no checkpoint, so `forget` erases a user from it too.
"""

import numpy as np
lazy from scipy import sparse

from freshrec.pipeline.data.arrays import Array, top, unique
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.signals.counts import Signals

MOST_EVENTS = 600_000
EVIDENCE = ("pairs", "near_baskets", "nearest_baskets", "shoppers", "category_pairs")
_HALF_LIFE = 120 * DAY
_NEAR_BASKETS, _NEAR_SHOPPERS = 100, 20
_PROPOSED = 250


class Baskets:
    def __init__(self, timelines: Timelines, until: int, signals: Signals) -> None:
        """From the newest liked events before `until`; only valued ones, where there are such."""
        positions = timelines.of_types(np.flatnonzero(timelines.liked & (timelines.time < until)), signals.valued)
        positions = positions[~timelines.flooded[positions]]
        positions = positions[top(timelines.time[positions], MOST_EVENTS)]
        pairs = unique(timelines.basket_start[positions] << 32 | timelines.item[positions])
        starts, basket = np.unique(pairs >> 32, return_inverse=True)
        self._items, column = np.unique(pairs & 0xFFFFFFFF, return_inverse=True)
        self._baskets = _counted(basket, column, len(starts), len(self._items))
        self._by_item, self._sales = self._baskets.T.tocsr(), np.bincount(column)
        self._sizes, times = np.bincount(basket), timelines.time[starts]
        self._recency = np.exp2(np.maximum((times - times.max(initial=0)) / _HALF_LIFE, -30))

        shoppers = _counted(timelines.owner[starts][basket], column, len(timelines.users), len(self._items))
        totals, own = shoppers.sum(1), shoppers.tocoo()
        self._habits = (sparse.diags_array(1 / np.maximum(totals, 1)) @ shoppers).tocsr()
        # The log of how much likelier a shopper is than anyone to buy each item.
        lift = own.data / (totals[own.row] + 300) * len(pairs) / self._sales[own.col]
        self._by_habit = sparse.csr_array((np.log1p(lift), (own.col, own.row)), shoppers.shape[::-1])

        self._category = np.unique(signals.content.rarest_categories(self._items), return_inverse=True)[1]
        self._categories = _counted(basket, self._category[column], len(starts), int(self._category.max(initial=0)) + 1)
        self._categories.data[:] = 1
        self._by_category = self._categories.T.tocsr()

    def compare(self, cart: Array) -> tuple[Array, Array]:
        """The items [n] that best go with these item rows, and the EVIDENCE [n, 5] for each."""
        _, own, _ = np.intersect1d(self._items, cart, return_indices=True)
        if not len(own):
            return np.zeros(0, np.int64), np.zeros((0, len(EVIDENCE)))
        had, sales = self._by_item[own].T, self._sales[own]
        overlap = had @ np.log((len(self._sizes) + 1) / sales)
        likeness = self._by_habit[own].sum(0)
        weights = (
            had @ (1 / (sales + 3)) * self._recency / (self._sizes + 4),
            overlap**2 * self._recency / np.sqrt(self._sizes + 4),
            overlap**4 * self._recency / (self._sizes + 4),
            np.exp(0.7 * (likeness - likeness.max())) * (likeness > 0),
        )
        tables = self._baskets, self._baskets, self._baskets, self._habits
        limits = len(self._sizes), _NEAR_BASKETS, _NEAR_BASKETS, _NEAR_SHOPPERS
        shares = np.array([_shares(*one, own) for one in zip(weights, tables, limits, strict=True)])
        total = shares.sum(0)
        best = (found := np.flatnonzero(total))[top(total[found], _PROPOSED)]
        return self._items[best], np.vstack([shares[:, best], self._category_lift(own, best) / 5000]).T

    def _category_lift(self, own: Array, others: Array) -> Array:
        """How much oftener than by chance each other item's category is in a basket with the cart's categories."""
        mine, counts = unique(self._category[own]), np.diff(self._by_category.indptr)
        theirs = self._category[others]
        together = (self._by_category[mine] @ self._categories).toarray()[:, theirs]
        expected = 3 * np.outer(counts[mine], counts[theirs]) / len(self._sizes)
        lift: Array = 10 * np.exp(np.log((together + 2) / (expected + 2)).mean(0))
        return lift


def _counted(rows: Array, columns: Array, *shape: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _shares(weights: Array, table: sparse.csr_array, limit: int, without: Array) -> Array:
    """The weighted sum of the `limit` heaviest rows, without some columns, scaled to add up to 1."""
    rows = (found := np.flatnonzero(weights))[top(weights[found], limit)]
    sums: Array = weights[rows] @ table[rows]
    sums[without] = 0
    sums /= sums.sum() + 1e-30
    return sums
