"""Where one request looks for candidates."""

from dataclasses import dataclass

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

    def whole_catalogue(self) -> Pool:
        """Every item that is eligible for anyone, in order of trend."""
        items = self.eligibility.all_items()
        return self.eligibility.signals.trend.best(items, len(items))
