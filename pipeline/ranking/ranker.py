"""From queries to ranked lists. Scoring a window and answering a request both come through here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array, member
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.reasons import TRENDING
from freshrec.pipeline.ranking.scorers import Scored, Scorer
from freshrec.pipeline.retrieval.baskets import Baskets
from freshrec.pipeline.retrieval.context import RECENT, Context
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.signals.trend import Pool

_QUERIES_AT_ONCE = 256
_ENTRIES_AT_ONCE = 100_000

type Watcher = Callable[[Array, Scored], None]
"""Is called with the places of some of the queries, and their scored candidates."""


@dataclass(frozen=True)
class Ranker:
    signals: Signals
    scorer: Scorer
    index: Index
    cart_scorer: Scorer
    baskets: Baskets | None = None
    """What `together` compares a cart with. Only a view gives it."""

    def default_search(self) -> Search:
        signals = self.signals
        eligibility = Eligibility(signals, signals.excludes_seen, seen_types=signals.seen_types(None))
        return Search(signals.trend.pool, eligibility, self.index)

    def trending(self, queries: Queries, search: Search, k: int, *, explain: bool = False) -> Lists:
        """What is trending, less what each history blocks."""
        return _completed(Lists.empty(np.zeros(len(queries), bool), k, TRENDING if explain else None), queries, search)

    @torch.inference_mode()
    def rank(
        self, queries: Queries, search: Search, k: int, *, explain: bool = False, watch: Watcher | None = None
    ) -> Lists:
        """Personal lists for the users with a history, and what is trending for the others."""
        scorer = self.cart_scorer if search.baskets else self.scorer
        model, lists = scorer.model, Lists.empty(queries.length > 0, k, TRENDING if explain else None)
        if lists.personal.any():
            search = scorer.widen(replace(search, size=max(search.size, 2 * k)))
        informed = np.zeros(len(queries), bool)
        wide = lists.personal & (model is not None and model.wide(queries))
        for places in chain(*(_chunks(queries, np.flatnonzero(which)) for which in (lists.personal & ~wide, wide))):
            context = Context.of(queries[places], search.eligibility, model)
            scored = scorer.score(context, search)
            eligible = search.eligibility.of_proposals().each(context.blocked, scored.items)
            scores = scored.scores if search.boost is None else scored.scores + search.boost[scored.items]
            best = lists.keep_best(places, scored.items, scores, eligible)
            informed[places] = _is_informed(context, lists.items[places])
            if explain:
                reasons = scorer.reasons(context, scored, best)
                listed = lists.items[places, : best.shape[1]] > 0
                lists.reasons[places, : best.shape[1]] = np.where(listed, reasons, TRENDING)
            if watch:
                watch(places, scored)
        return replace(_completed(lists, queries, search), personal=informed)


def _is_informed(context: Context, listed: Array) -> Array:
    """[Q]: whether anything that the user liked had a say in their list [Q, k].

    An item has a say through its vector, its co-visits or its content, or by being listed again.
    """
    liked = context.history["item"] * (context.history["weight"] > 0)
    informed: Array = (context.signals.covisits.neighbours.data[liked[:, :RECENT], 0] > 0).any(1)
    if not informed.all():
        informed |= (member(listed, liked) & (listed > 0)).any(1)
        informed |= context.signals.content.describes(liked[:, :RECENT]).any(1)
        if context.encoding is not None:
            informed |= context.encoding.histories.mask.any(1).cpu().numpy()
    return informed


def _completed(lists: Lists, queries: Queries, search: Search) -> Lists:
    """Give the pool's best to users with no personal list. Then fill any short list from the whole catalogue."""
    if search.shortlist:
        for places in _chunks(queries, np.flatnonzero(~lists.personal)):
            items = search.shortlist(history := queries[places].recent(KEPT_ITEMS), search)
            scores = search.eligibility.signals.trend.log_prior(items.ravel()).reshape(items.shape).clip(-16)
            eligible = search.eligibility.each(search.eligibility.blocked(history), items)
            lists.keep_best(places, items, scores if search.boost is None else scores + search.boost[items], eligible)
        return lists
    for places in _chunks(queries, np.flatnonzero(~lists.personal)):
        _fill(lists, places, queries[places], search.eligibility, search.pool)
    if not search.only_pool and len(short := np.flatnonzero(lists.items[:, -1] == 0)):
        everything = search.whole_catalogue()
        for places in _chunks(queries, short):
            _fill(lists, places, queries[places], search.eligibility, everything)
    return lists


def _fill(lists: Lists, places: Array, queries: Queries, eligibility: Eligibility, pool: Pool) -> None:
    """Append the pool's best to these lists, with scores under those that they have."""
    have, scores = lists.items[places], lists.scores[places]
    depth = 2 * have.shape[1] + int(queries.length.max())
    extra = np.tile(pool.items[:depth], (len(places), 1))
    extra[member(extra, have)] = 0
    extra_scores = np.broadcast_to(pool.log_prior[:depth], extra.shape)
    if extra.size:
        lowest = np.where(have > 0, scores, np.inf).min(1, keepdims=True)
        extra_scores = extra_scores + np.minimum(lowest - 1 - extra_scores[:, :1], 0)
    items = np.hstack([have, extra])
    eligible = eligibility.each(eligibility.blocked(queries.recent(KEPT_ITEMS)), items)
    lists.keep_best(places, items, np.hstack([scores, extra_scores]), eligible)


def _chunks(queries: Queries, places: Array) -> Iterator[Array]:
    """Groups of queries with histories of like length, small enough to stay in the processor's cache."""
    if not len(places):
        return
    places = places[np.argsort(queries.length[places], kind="stable")]
    lengths = np.minimum(queries.length[places], KEPT_ITEMS)
    start = 0
    while start < len(places):
        window = lengths[start : start + _QUERIES_AT_ONCE]
        count = max(1, int((window * np.arange(1, len(window) + 1) <= _ENTRIES_AT_ONCE).sum()))
        yield places[start : start + count]
        start += count
