"""Queries from baskets: half of a basket is the cart, and the other half its targets."""

from dataclasses import dataclass

import numpy as np

from freshrec.pipeline.data.arrays import Array, Ragged, draw, rank_in_run, unique
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.evaluation.metrics import hits
from freshrec.pipeline.ranking.blend import Outcomes
from freshrec.pipeline.ranking.carts import cart_queries, for_carts
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.scorers import Scored
from freshrec.pipeline.retrieval.baskets import Baskets

CART_K = 10
_BASKETS_A_USER = 20


@dataclass(frozen=True)
class Carts:
    given: Ragged
    targets: Ragged
    users: Array

    @classmethod
    def of(cls, timelines: Timelines, positions: Array, least: int, limit: int | None) -> Carts:
        """From the baskets of at least `least` items among these events, or from a stable sample of them."""
        positions = positions[timelines.liked[positions] & ~timelines.flooded[positions]]
        pairs = unique(timelines.basket_start[positions] << 32 | timelines.item[positions])
        starts, lengths = np.unique(pairs >> 32, return_counts=True)
        users, items = timelines.owner[starts], Ragged.from_lengths(lengths, pairs & 0xFFFFFFFF)
        luck, large = draw(1, timelines.user_hash[users], timelines.time[starts]), np.flatnonzero(lengths >= least)
        if limit is not None:
            large = large[rank_in_run(users[large]) < _BASKETS_A_USER]
            large = np.sort(large[np.argsort(luck[large])[:limit]])
        items = items.take(large)
        shuffled = np.lexsort((draw(items.values, timelines.time[starts[large]][items.owners]), items.owners))
        items = Ragged(items.offsets, items.values[shuffled])
        is_given = rank_in_run(items.owners) < items.lengths[items.owners] // 2
        return cls(items.where(is_given), items.where(~is_given), users[large])


def rank_carts(
    ranker: Ranker, given: Ragged, past: Timelines, until: int, targets: Ragged | None = None
) -> tuple[Array, list[Outcomes]]:
    """Each cart's list [Q, CART_K] for a visitor and, with its targets, the outcomes to fit the blend for carts to.

    The carts are compared with the baskets of the `past` before `until`.
    """
    signals, outcomes = ranker.signals, []
    queries = cart_queries(given, signals, past)
    search = for_carts(ranker.default_search(), Baskets(past, until, signals))

    def watch(places: Array, scored: Scored) -> None:
        if targets is not None and scored.features is not None:
            gain = hits(scored.items, own := targets.take(places)) / own.lengths[:, None]
            outcomes.append(Outcomes.of(scored.items, scored.scores, scored.features, gain))

    return ranker.rank(queries, search, CART_K, watch=watch).items, outcomes
