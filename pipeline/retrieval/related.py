"""The items worth comparing with a few vectors, without reading the whole of a large catalogue."""

import numpy as np
from torch import Tensor

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.signals.counts import Signals

_LARGE = 20_000
_NEIGHBOURS_FOLLOWED = 300


def related_items(signals: Signals, search: Search, seeds: Array, vectors: Tensor | None, least: int) -> Array:
    """Eligible item rows: all of them, or in a large catalogue at least `least` that trend or are near.

    Near means within two co-visits of the seeds, in their terms' postings, or found by the index for `vectors`.
    """
    if len(signals.items) > _LARGE:
        neighbours = signals.covisits.neighbours.data
        near = unique(neighbours[seeds])
        further = neighbours[near[:_NEIGHBOURS_FOLLOWED]].ravel()
        found = search.index.nearest(vectors).ravel() if search.index and vectors is not None else seeds
        content = signals.content
        posted = content.postings.data[content.weighted(seeds).terms].ravel()
        rows = unique(np.concatenate([seeds, near, further, found, search.pool.items, posted]))
        if len(rows := rows.compress(search.eligibility.for_anyone(rows))) >= least:
            return rows
    return search.eligibility.all_items()
