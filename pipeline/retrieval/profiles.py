"""Content profiles: weighted sums of some seed items' content, which other items are found and compared by."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, distinct
from freshrec.pipeline.data.kernels import (
    Floats1,
    Floats2,
    Floats3,
    Ints1,
    Ints2,
    Longs1,
    Longs2,
    best_places,
    dot,
    empty_set,
    fill_set,
    kernel,
    slot_of,
)
from freshrec.pipeline.signals.content import Content


class Profiles:
    """M profiles for each query of a batch. `seeds` are [Q, L], and their `weights` in each profile [Q, M, L]."""

    def __init__(self, content: Content, seeds: Array, weights: Array) -> None:
        self._content, self._seeds, self._weights, self._fields = content, seeds, weights, len(content.fields)
        # Query q has the terms from `offsets[q]` on, each with a value in its M profiles and in one more, the
        # whole. Items are found by that one: the sum of the others, scaled so that it gives cosines.
        found = _summed(*content.weighted(seeds.ravel()), weights, self._fields)
        self._offsets, self._terms, self._values, self._whole = found

    def postings(self, count: int) -> Array:
        """[Q, n]: the items that were last given each query's `count` heaviest terms; 0 for none."""
        return _posted(self._offsets, self._terms, self._whole, self._content.postings.data, count)

    def of_pool(self, items: Array) -> Array:
        """[Q, n]: the cosine of each query's terms with those of the same items [n]."""
        return _by_term(self._offsets, self._terms, self._whole, *self._content.inverted(items), len(items))

    def of_each(self, items: Array) -> Array:
        """[Q, n]: the cosine of each query's terms with those of its own items [Q, n]."""
        cosines: Array = self._products(self._whole.reshape(-1, 1), items).sum((0, 1))
        return cosines

    def by_field(self, items: Array) -> Array:
        """[fields, M, Q, n]: the weighted sums of the seeds' cosines with each query's own items [Q, n]."""
        sums = self._products(self._values, items)
        if self._content.fields[-1] == "buckets":  # The vectors themselves are more exact than their terms.
            rows, places = distinct(np.hstack([items, self._seeds]), len(self._content.items))
            theirs, own = np.split(self._content.vectors(rows).take(places, 0), [items.shape[1]], 1)
            sums[-1] = (self._weights @ own @ theirs.mT).swapaxes(0, 1)
        return sums

    def _products(self, values: Array, items: Array) -> Array:
        rows, places = distinct(items, len(self._content.items))
        return _by_item(self._offsets, self._terms, values, *self._content.weighted(rows), places, self._fields)


@kernel
def _summed(
    seed_offsets: Longs1, seed_terms: Ints1, seed_weights: Floats1, weights: Floats3, fields: int
) -> tuple[Array, Array, Array, Array]:
    queries, profiles, seeds = weights.shape
    offsets, terms = np.zeros(queries + 1, np.int64), np.empty(len(seed_terms), np.int32)
    values, whole = np.zeros((len(terms), profiles), np.float32), np.zeros(len(terms), np.float32)
    count = 0
    for q in range(queries):
        table = empty_set(seed_offsets[(q + 1) * seeds * fields] - seed_offsets[q * seeds * fields])
        lines = np.empty(len(table), np.int32)
        for seed in range(seeds):
            first = (q * seeds + seed) * fields
            for n in range(seed_offsets[first], seed_offsets[first + fields]):
                slot = slot_of(table, seed_terms[n])
                if not table[slot]:
                    table[slot], lines[slot], terms[count] = seed_terms[n], count, seed_terms[n]
                    count += 1
                for m in range(profiles):
                    values[lines[slot], m] += weights[q, m, seed] * seed_weights[n]
                    whole[lines[slot]] += weights[q, m, seed] * seed_weights[n]
        offsets[q + 1], own = count, whole[offsets[q] : count]
        length = np.sqrt(fields * dot(own, own) + 1e-12)
        for n in range(len(own)):
            own[n] /= length
    return offsets, terms[:count], values[:count], whole[:count]


@kernel
def _posted(offsets: Longs1, terms: Ints1, whole: Floats1, postings: Ints2, count: int) -> Array:
    width = postings.shape[1]
    items = np.zeros((len(offsets) - 1, count * width), np.int64)
    for q in range(len(items)):
        weights = np.empty(offsets[q + 1] - offsets[q], np.float32)
        for n in range(len(weights)):  # Of terms that weigh the same, the oldest are followed.
            weights[n] = whole[offsets[q] + n] + 1e-6 / (terms[offsets[q] + n] + 1)
        for number, place in enumerate(best_places(weights, count)):
            if whole[offsets[q] + place] > 0:
                for n in range(width):
                    items[q, number * width + n] = postings[terms[offsets[q] + place], n]
    return items


@kernel
def _by_term(
    offsets: Longs1,
    terms: Ints1,
    whole: Floats1,
    their_terms: Ints1,
    their_offsets: Longs1,
    places: Ints1,
    weights: Floats1,
    count: int,
) -> Array:
    cosines = np.zeros((len(offsets) - 1, count), np.float32)
    for q in range(len(cosines)):
        for n in range(offsets[q], offsets[q + 1]):
            low, high, value = 0, len(their_terms), whole[n]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if their_terms[middle] < terms[n] else (low, middle)
            if low < len(their_terms) and their_terms[low] == terms[n]:
                for one in range(np.uint64(their_offsets[low]), np.uint64(their_offsets[low + 1])):
                    cosines[q, np.uint32(places[one])] += value * weights[one]
    return cosines


@kernel
def _by_item(
    offsets: Longs1,
    terms: Ints1,
    values: Floats2,
    their_offsets: Longs1,
    their_terms: Ints1,
    weights: Floats1,
    places: Longs2,
    fields: int,
) -> Array:
    sums = np.zeros((fields, values.shape[1], len(places), places.shape[1]), np.float32)
    for q in range(len(places)):
        table = empty_set(4 * (offsets[q + 1] - offsets[q]))  # Most terms are not in it, and a sparse one says so fast.
        fill_set(table, terms[offsets[q] : offsets[q + 1]])
        lines = np.empty(len(table), np.int32)
        for n in range(offsets[q], offsets[q + 1]):
            lines[slot_of(table, terms[n])] = n
        for c in range(places.shape[1]):
            for field in range(fields):
                row = places[q, c] * fields + field
                for one in range(their_offsets[row], their_offsets[row + 1]):
                    slot = slot_of(table, their_terms[one])
                    if table[slot]:
                        for m in range(values.shape[1]):
                            sums[field, m, q, c] += values[lines[slot], m] * weights[one]
    return sums
