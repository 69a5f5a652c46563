"""What a candidate source takes and gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search


@dataclass(frozen=True)
class Proposals:
    items: Array
    """[Q, n] item rows, with 0 for none. An item may come twice, and need not be eligible."""
    evidence: Mapping[str, Array] = frozendict()
    """Named values [Q, n]. Each is summed over a query's proposals of the same item, for feature groups to read."""
    ranked_by: tuple[str, ...] | None = None
    """The evidence by which these items compete for the places that are left. With None, each is sure of a place."""
    extra_places: int = 0
    """The candidates that each query gets beyond the search's size, so that these crowd out no others."""


type CandidateSource = Callable[[Context, Search], Proposals]
