"""Content profiles: weighted sums of some seed items' content, which other items are found and compared by."""

import numpy as np
import torch
import torch.nn.functional as F

from freshrec.pipeline.data.arrays import Array, Ragged, distinct, top
from freshrec.pipeline.signals.content import Content


class Profiles:
    """M profiles for each query of a batch. `seeds` are [Q, L], and their `weights` in each profile [Q, L, M]."""

    def __init__(self, content: Content, seeds: Array, weights: Array) -> None:
        self._content, self._seeds, self._weights, self._fields = content, seeds, weights, len(content.fields)
        own = content.weighted(seeds.ravel())
        terms, line = distinct(own.values["term"], len(content.terms))
        self._terms = np.concatenate([np.zeros(1, terms.dtype), terms])
        self._lines = np.zeros(len(content.terms), np.int64)  # Line 0 is for the terms of no seed.
        self._lines[terms] = np.arange(1, len(self._terms))
        seed, table = own.owners // self._fields, torch.zeros(len(self._terms) * len(seeds), weights.shape[2])
        values = weights.reshape(-1, weights.shape[2]).take(seed, 0) * own.values["weight"][:, None]
        table.index_add_(
            0, torch.from_numpy((line + 1) * len(seeds) + seed // seeds.shape[1]), torch.from_numpy(values)
        )
        self._table = table.numpy().reshape(len(self._terms), len(seeds), -1)  # [terms, Q, M]
        # Items are found by one more profile: the sum of the others, scaled so that it gives cosines.
        whole = self._table @ np.ones(weights.shape[2], np.float32)
        self._whole = whole / np.sqrt(self._fields * np.einsum("tq,tq->q", whole, whole) + np.float32(1e-12))

    def postings(self, count: int) -> Array:
        """[Q, n]: the items that were last given each query's `count` heaviest terms; 0 for none."""
        weights = self._whole.T
        best = top(weights + 1e-6 / (self._terms + 1), count)  # Ties break the same way in any batch.
        terms = self._terms[best] * (np.take_along_axis(weights, best, 1) > 0)
        posted: Array = self._content.postings.data.take(terms, 0)
        return posted.reshape(len(terms), -1)

    def of_pool(self, items: Array) -> Array:
        """[Q, n]: the cosine of each query's terms with those of the same items [n]."""
        theirs = self._content.of_pool(items)
        return _sums(self._whole, self._lines.take(theirs.values["term"]), theirs, self._fields).T

    def of_each(self, items: Array) -> Array:
        """[Q, n]: the cosine of each query's terms with those of its own items [Q, n]."""
        return _sums(self._whole.reshape(-1, 1), *self._cells(items), self._fields).reshape(items.shape)

    def by_field(self, items: Array) -> Array:
        """[Q, n, fields, M]: the weighted sums of the seeds' cosines with each query's own items [Q, n]."""
        width = self._table.shape[2]
        sums = _sums(self._table.reshape(-1, width), *self._cells(items), 1).reshape(*items.shape, self._fields, width)
        if self._content.fields[-1] == "buckets":  # The vectors themselves are more exact than their terms.
            rows, places = distinct(np.hstack([items, self._seeds]), len(self._content.items))
            theirs, own = np.split(self._content.vectors(rows).take(places, 0), [items.shape[1]], 1)
            sums[:, :, -1] = theirs @ (own.mT @ self._weights)
        return sums

    def _cells(self, items: Array) -> tuple[Array, Ragged]:
        """The items' terms, and for each one its place in a table [terms, Q]."""
        rows, places = distinct(items, len(self._content.items))
        theirs = self._content.weighted(rows).take((places[..., None] * self._fields + np.arange(self._fields)).ravel())
        query = np.repeat(np.arange(len(items)), np.diff(theirs.offsets[:: items.shape[1] * self._fields]))
        return self._lines.take(theirs.values["term"]) * len(items) + query, theirs


def _sums(table: Array, lines: Array, terms: Ragged, rows_a_sum: int) -> Array:
    """For each few rows of `terms`, the table's `lines` for those terms, summed with their weights."""
    arrays = lines, table, terms.offsets[:-1:rows_a_sum], terms.values["weight"]
    found, values, starts, weights = (torch.from_numpy(np.ascontiguousarray(array)) for array in arrays)
    return F.embedding_bag(found, values, starts, mode="sum", per_sample_weights=weights).numpy()
