"""What the model says of each candidate, and how near its vector is to those of the user's recent items."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Floats2,
    Floats3,
    Ints2,
    Longs1,
    Longs2,
    Out3,
    add_scaled,
    add_unit,
    dot,
    dot_rows,
    fading,
    floats,
    kernel,
    longs,
)
from freshrec.pipeline.models.embedding import products
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.retrieval.context import Context

TASTE = "your taste"
_NEIGHBOURS_BORROWED = 16
_LAST_ITEMS = 10
_TASTE_DECAYS = np.array([0.2, 0.75, 0.97], np.float32)


class ModelFeatures(FeatureGroup):
    names = (
        *("score", "vector_length", "cosine_last", "cosine_best"),
        *("interest_1", "interest_2", "interest_3", "interest_4"),
        *("taste_short", "taste_medium", "taste_long"),
    )
    initial_weights = frozendict(score=0.4)
    reason = TASTE

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        if (encoding := inputs.context.encoding) is None:
            return
        model, context, items = encoding.model, inputs.context, inputs.items
        vectors, covisits, interests = model.items.vectors.data, context.signals.covisits, encoding.interests
        # Row 0 stands for an untrained item, whose score is the zero of the others.
        scores = model.score(encoding.vectors, model.tensor(np.hstack([items[:, :1] * 0, items]))).cpu().numpy()
        np.subtract(scores[:, 1:], scores[:, :1], out=out[0])
        rows = longs(inputs.rows)
        _nearness(vectors, rows, inputs.places, items, encoding.histories.items.cpu().numpy(), out[1:4])
        first = floats((interests.vectors.cpu().numpy() * interests.mask.cpu().numpy()[..., None])[:, :4])
        out[4 : 4 + first.shape[1]] = products(vectors, items, first).swapaxes(0, 1)
        borrowed = _borrowed(vectors, rows, covisits.neighbours.data, covisits.counts.data)
        _tastes(borrowed, inputs.places, fading(context.liked, _TASTE_DECAYS), out[8:])

    def reasons(self, context: Context, items: Array) -> Array:
        """The nearest interest, numbered from 1 as `interests` lists them, if the model has any."""
        encoding = context.encoding
        if encoding is None or not (count := encoding.interests.mask.shape[1]):
            return super().reasons(context, items)
        nearest = encoding.model.nearest_interest(encoding.interests, encoding.model.tensor(items))
        labels: Array = np.array([f"interest {slot + 1}" for slot in range(count)], object)[nearest - 1]
        return labels


@kernel
def _nearness(vectors: Floats2, rows: Longs1, places: Longs2, items: Longs2, history: Longs2, out: Out3) -> None:
    """Each candidate's length, and its cosine with the last item and with the nearest of the last few."""
    count, lengths = min(history.shape[1], _LAST_ITEMS), np.empty(len(rows), np.float32)
    own, found = np.empty((count, vectors.shape[1]), np.float32), np.empty((count, items.shape[1]), np.float32)
    for u, row in enumerate(rows):
        lengths[u] = np.sqrt(dot(vectors[row], vectors[row]))
    for q in range(len(items)):
        length, last, best = out[0, q], out[1, q], out[2, q]
        for c in range(len(length)):
            length[c] = lengths[np.uint64(places[q, c])]
        for n in range(count):
            for i in range(own.shape[1]):
                own[n, i] = vectors[history[q, n], i]
        dot_rows(own, vectors, items[q], found)
        for n in range(count):
            own_length, cosines = np.sqrt(dot(own[n], own[n])), found[n]
            if own_length != 0:
                for c in range(len(cosines)):
                    cosines[c] /= max(own_length, np.float32(1e-12)) * max(length[c], np.float32(1e-6))
                    best[c] = max(best[c], cosines[c])
                if not n:
                    add_scaled(last, np.float32(1), cosines)


@kernel
def _borrowed(vectors: Floats2, rows: Longs1, neighbours: Ints2, counts: Floats3) -> Array:
    """[U, d] of length 1. A new or rare item's own vector is barely trained, so it borrows its co-visited items'."""
    found, width = np.zeros((len(rows), vectors.shape[1]), np.float32), min(neighbours.shape[1], _NEIGHBOURS_BORROWED)
    mixed = np.empty(vectors.shape[1], np.float32)
    for u, row in enumerate(rows):
        total = np.float32(1)
        for n in range(width):
            total += counts[row, 0, n]
        for i in range(len(mixed)):
            mixed[i] = vectors[row, i]
        for n in range(width):
            if neighbours[row, n]:
                add_scaled(mixed, counts[row, 0, n] / total, vectors[neighbours[row, n]])
        add_unit(found[u], mixed)
    return found


@kernel
def _tastes(borrowed: Floats2, places: Longs2, weights: Floats3, out: Out3) -> None:
    """Each candidate's cosine with three means of the recent items, from short-term to long-term."""
    count = out.shape[2]
    for q in range(len(places)):
        sums = np.zeros((len(out), borrowed.shape[1]), np.float32)
        means, cosines = np.zeros(sums.shape, np.float32), np.zeros((len(out), count), np.float32)
        for m in range(len(out)):
            for n in range(weights.shape[2]):
                add_scaled(sums[m], weights[q, m, n], borrowed[places[q, count + n]])
            add_unit(means[m], sums[m])
        dot_rows(means, borrowed, places[q, :count], cosines)
        for m in range(len(out)):
            add_scaled(out[m, q], np.float32(1), cosines[m])
