"""A cart as a query. Fitting the blend for carts and answering `together` both make it here."""

from dataclasses import replace

import numpy as np

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.timelines import Queries, Timelines, unnamed_events
from freshrec.pipeline.retrieval.baskets import Baskets
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.signals.counts import Signals


def cart_queries(carts: Ragged, signals: Signals, like: Timelines) -> Queries:
    """A visitor for each row of items, who chose them all a moment ago. `like` gives the memories' type."""
    clock, count = signals.trend.clock, len(carts)
    events = unnamed_events(carts.values, signals.domains.data[carts.values, 0], clock - 1)
    memories = Ragged.from_lengths(np.zeros(count, np.int64), like.memories.values[:0])
    return Timelines([""] * count, Ragged(carts.offsets, events), memories).latest(np.arange(count), clock)


def for_carts(search: Search, baskets: Baskets | None) -> Search:
    """A cart's own items are never listed."""
    return replace(search, baskets=baskets, eligibility=replace(search.eligibility, exclude_seen=True, seen_types=None))
