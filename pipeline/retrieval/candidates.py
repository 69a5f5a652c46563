"""Merging the sources' proposals into a few hundred distinct, eligible candidates for each query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Flags1,
    Flags2,
    Floats2,
    Floats3,
    Ints2,
    Longs1,
    Out2,
    add_scaled,
    best_places,
    empty_set,
    fill_set,
    floats,
    kernel,
    slot_of,
)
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
    items, columns = _distinct(entries, context.blocked)
    names = [f"{name}.{kind}" for name, one in proposals.items() for kind in one.evidence]
    sums, sure = np.zeros((len(names), *items.shape), np.float32), np.zeros(entries.shape[1], bool)
    start, number, ranking = 0, 0, []
    for one in proposals.values():
        for kind, values in one.evidence.items():
            _add(sums[number], columns, start, floats(values))
            ranking += [number] * (kind in (one.ranked_by or ()))
            number += 1
        sure[start : (start := start + one.items.shape[1])] = one.ranked_by is None

    size = search.size + sum(one.extra_places for one in proposals.values())
    size = min(len(search.pool.items) + 1 if search.only_pool else size, items.shape[1])
    open_ = search.eligibility.of_proposals().for_anyone(items)
    priority = _priorities(columns, sure, sums, np.array(ranking, np.int64))
    if search.shortlist:
        open_ &= priority >= _SURE_OF_A_PLACE
    chosen, evidence = _chosen(items, open_, priority, sums, size)
    return Candidates(chosen, dict(zip(names, evidence, strict=True)))


@kernel
def _distinct(entries: Ints2, blocked: Ints2) -> tuple[Array, Array]:
    """Each query's distinct items [Q, U] that it does not block, and each entry's column there. Column 0 is no item."""
    (queries, count), width = entries.shape, 1
    items, columns = np.zeros((queries, count + 2), np.int32), np.empty((queries, count), np.int32)
    table = empty_set(count + blocked.shape[1])
    column = np.zeros(len(table), np.int32)
    for q in range(queries):
        fill_set(table, blocked[q])
        for item in blocked[q]:
            column[slot_of(table, item)] = 0
        used = 1
        for n in range(count):
            item = entries[q, n]
            slot = slot_of(table, item)
            new = table[slot] != item
            table[slot], column[slot], items[q, used] = item, used if new else column[slot], item * new
            columns[q, n] = column[slot] * (item != 0)
            used += new
        width = max(width, used)
    narrow = np.empty((queries, width), np.int32)
    for q in range(queries):
        for n in range(width):
            narrow[q, n] = items[q, n]
    return narrow, columns


@kernel
def _add(sums: Out2, columns: Ints2, start: int, values: Floats2) -> None:
    for q in range(len(sums)):
        own = columns[q, start:]
        for n in range(values.shape[1]):
            sums[q, np.uint32(own[n])] += values[q, n]


@kernel
def _priorities(columns: Ints2, sure: Flags1, sums: Floats3, ranking: Longs1) -> Array:
    priority = np.zeros((len(columns), sums.shape[2]), np.float32)
    for q in range(len(columns)):
        for n in range(len(sure)):
            if sure[n]:
                priority[q, columns[q, n]] += _SURE_OF_A_PLACE
        for kind in ranking:
            add_scaled(priority[q], np.float32(1), sums[kind, q])
    return priority


@kernel
def _chosen(items: Ints2, open_: Flags2, priority: Floats2, sums: Floats3, size: int) -> tuple[Array, Array]:
    """[Q, size]: the open items of the highest priority; and their evidence. Of equals, the first proposed stay."""
    chosen, evidence = np.zeros((len(items), size), np.int64), np.empty((len(sums), len(items), size), np.float32)
    scores = np.empty(items.shape[1], np.float32)
    for q in range(len(items)):
        for n in range(len(scores)):
            scores[n] = priority[q, n] if open_[q, n] else np.float32(-1)
        places = best_places(scores, size)
        for n in range(size):
            chosen[q, n] = items[q, places[n]] * open_[q, places[n]]
        for kind in range(len(sums)):
            for n in range(size):
                evidence[kind, q, n] = sums[kind, q, np.uint64(places[n])] * (chosen[q, n] != 0)
    return chosen, evidence
