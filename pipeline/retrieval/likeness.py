"""How like some seed items other items are in their content, for a batch of queries."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from freshrec.pipeline.data.arrays import Array, Ragged, distinct, top
from freshrec.pipeline.signals.content import Content


def likeness(content: Content, field: str, seeds: Array, weights: Array, items: Array) -> Array:
    """[Q, C, M]: the cosines of `items` [Q, C] with `seeds` [Q, L] in one field, summed with `weights` [Q, L, M]."""
    if field != "buckets":
        return Profiles(content, [field], seeds, weights).of_each(items)
    rows, places = distinct(np.hstack([items, seeds]), int(max(items.max(initial=0), seeds.max())) + 1)
    theirs, own = np.split(content.vectors(rows).take(places, 0), [items.shape[1]], 1)
    cosines: Array = theirs @ (own.mT @ weights)
    return cosines


class Profiles:
    """For each query, M sums of its seeds' TF-IDF vectors. `seeds` are [Q, L] and their `weights` [Q, L, M]."""

    def __init__(self, content: Content, fields: Sequence[str], seeds: Array, weights: Array) -> None:
        self._content, self._fields = content, fields
        own = self._weighted(seeds)
        terms, line = distinct(own.values["term"], len(content.terms))
        self._terms = np.pad(terms, (1, 0))
        self._lines = np.zeros(len(content.terms), np.int32)  # Line 0 is for the terms of no seed.
        self._lines[self._terms] = np.arange(len(self._terms))
        seed, table = own.owners, torch.zeros(len(self._terms) * len(seeds), weights.shape[2])
        values = weights.reshape(-1, weights.shape[2]).take(seed, 0) * own.values["weight"][:, None]
        cells = (line + 1) * len(seeds) + seed // seeds.shape[1]
        table.index_add_(0, torch.from_numpy(cells), torch.from_numpy(values.astype(np.float32)))
        self._table = table.numpy().reshape(len(self._terms), len(seeds), -1)  # [terms, Q, M]

    def lengths(self) -> Array:
        """[Q, M]: each profile's length, which is never 0."""
        lengths: Array = np.sqrt(np.einsum("tqm,tqm->qm", self._table, self._table) + np.float32(1e-12))
        return lengths

    def postings(self, count: int) -> Array:
        """[Q, n]: the items that were last given the `count` heaviest terms of each first profile; 0 for none."""
        weights = self._table[..., 0].T
        best = top(weights + 1e-6 / (self._terms + 1), count)  # Ties break the same way in any batch.
        terms = self._terms[best] * (np.take_along_axis(weights, best, 1) > 0)
        return self._content.postings.data.take(terms, 0).reshape(len(terms), -1)

    def of_all(self, items: Ragged) -> Array:
        """[n, Q, M]: the dot products with these rows of `Content.weighted`."""
        sums = _sums(self._table.reshape(len(self._terms), -1), self._lines.take(items.values["term"]), items)
        return sums.reshape(len(items), *self._table.shape[1:])

    def of_each(self, items: Array) -> Array:
        """[Q, n, M]: each query's dot products with its own items [Q, n]."""
        theirs, (_, queries, width) = self._weighted(items), self._table.shape
        query = np.repeat(np.arange(queries), np.diff(theirs.offsets[:: items.shape[1]]))
        cells = self._lines.take(theirs.values["term"]) * queries + query
        return _sums(self._table.reshape(-1, width), cells, theirs).reshape(*items.shape, width)

    def _weighted(self, items: Array) -> Ragged:
        rows, places = distinct(items, int(items.max(initial=0)) + 1)
        return self._content.weighted(self._fields, rows).take(places.ravel())


def _sums(table: Array, lines: Array, items: Ragged) -> Array:
    """[items, width]: for each item, the table's `lines` for its terms, summed with their weights."""
    arrays = lines.astype(np.int64), table, items.offsets[:-1]
    weights = torch.from_numpy(np.ascontiguousarray(items.values["weight"]))
    return F.embedding_bag(*map(torch.from_numpy, arrays), mode="sum", per_sample_weights=weights).numpy()
