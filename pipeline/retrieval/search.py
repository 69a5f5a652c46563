"""Where one request looks for candidates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.retrieval.baskets import Baskets
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.signals.trend import Pool

CANDIDATES = 200


@dataclass(frozen=True)
class Search:
    pool: Pool
    eligibility: Eligibility
    index: Index | None
    size: int = CANDIDATES
    """How many candidates each query gets."""
    only_pool: bool = False
    """Whether the pool is the caller's own list of items, all of which are to be ranked."""
    boost: Array | None = None
    """By item row, what to add to a log of the odds. The pool's priors have it already."""
    shortlist: Callable[[Array, Search], Array] | None = None
    """From histories [Q, m], the only items [Q, n] that each query may be given, with 0 for none."""
    baskets: Baskets | None = None
    """Given if each history is a cart, whose items were chosen together."""

    def boosted(self, pool: Pool) -> Pool:
        if self.boost is None:
            return pool
        log_prior = pool.log_prior + self.boost[pool.items]
        order = np.lexsort((pool.items, -log_prior))
        return Pool(pool.items[order], log_prior[order])

    def within(self, allowed: Array) -> Search:
        """The same search with only those of its items that are in this mask over the rows."""
        allowed = allowed if self.eligibility.allowed is None else allowed & self.eligibility.allowed
        pool = Pool(self.pool.items[kept := allowed[self.pool.items]], self.pool.log_prior[kept])
        return replace(self, pool=pool, eligibility=replace(self.eligibility, allowed=allowed))

    def whole_catalogue(self) -> Pool:
        """Every item that is eligible for anyone, in order of trend."""
        items = self.eligibility.all_items()
        return self.boosted(self.eligibility.signals.trend.best(items, len(items)))
