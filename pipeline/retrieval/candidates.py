"""Merging the sources' proposals into a few hundred distinct, eligible candidates for each query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct, representatives, top
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import CandidateSource, Proposals

_SURE_OF_A_PLACE = 1e6


@dataclass(frozen=True)
class Candidates:
    items: Array
    """[Q, C], in no order. 0 is an empty place."""
    evidence: Mapping[str, Array]
    """[Q, C] sums of what the sources gave with each candidate, named as in `covisits.after`."""


def find_candidates(sources: Mapping[str, CandidateSource], context: Context, search: Search) -> Candidates:
    proposals = {name: propose(context, search) for name, propose in sources.items()}
    if search.shortlist:  # The other sources then only give evidence.
        proposals = {name: replace(one, ranked_by=(), extra_places=0) for name, one in proposals.items()}
        proposals["shortlist"] = Proposals(search.shortlist(context.history, search))
    entries = np.concatenate([one.items for one in proposals.values()], 1, dtype=np.int32)  # [Q, E]
    rows = np.arange(len(entries))[:, None]

    # Of a query's entries for the same item, one stands for all. `place` is that one's index in the flat entries.
    columns, column = distinct(entries, len(context.signals.items))
    cells = (rows * len(columns) + column).ravel()
    place, numbers = representatives(cells, len(entries) * len(columns)), np.arange(entries.size, dtype=np.int32)
    open_ = (place == numbers) & search.eligibility.of_proposals().table(context.blocked, columns).take(cells)

    sums, priority, start = {}, np.full(entries.size, 1e-9), 0
    for name, one in proposals.items():
        places = place.reshape(entries.shape)[:, start : (start := start + one.items.shape[1])].astype(np.intp).ravel()
        for kind, values in one.evidence.items():
            sums[f"{name}.{kind}"] = np.bincount(places, values.ravel(), entries.size)
        if one.ranked_by is None:
            priority[places] += _SURE_OF_A_PLACE
        for kind in one.ranked_by or ():
            priority += sums[f"{name}.{kind}"]

    if search.shortlist:
        open_ &= priority >= _SURE_OF_A_PLACE

    # The other entries get distinct priorities, because a partition of many equal values is slow.
    priority = np.where(open_, priority.astype(np.float32), -numbers.astype(np.float32)).reshape(entries.shape)
    size = search.size + sum(one.extra_places for one in proposals.values())
    chosen = top(priority, len(search.pool.items) + 1 if search.only_pool else size) + rows * entries.shape[1]
    items = (entries.take(chosen) * open_[chosen]).astype(np.int64)
    return Candidates(items, {name: summed.take(chosen) for name, summed in sums.items()})
