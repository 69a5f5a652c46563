"""The best items by trend and model together: of the trending pool, and of what the index finds beyond it."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, member, top
from freshrec.pipeline.retrieval.context import Context, Encoding
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals

# The model's weight against log trend. More would crowd out the trending items that the blend wants for a window.
_MODEL_WEIGHT = 0.35


def propose(context: Context, search: Search) -> Proposals:
    pool, encoding, eligibility = search.pool, context.encoding, search.eligibility
    if search.only_pool or not len(pool.items):
        return Proposals(np.broadcast_to(np.append(pool.items, 0), (len(context.queries), len(pool.items) + 1)))
    scores = np.zeros((len(context.queries), len(pool.items)), np.float32)
    if encoding is not None:
        scores = _affinity(encoding, pool.items)
    scores += pool.log_prior
    np.putmask(scores, ~eligibility.table(context.blocked, pool.items), -np.inf)
    # Where seen items may come again, more places are left for the user's own history.
    count = search.size * (13 if eligibility.exclude_seen else 8) // 20
    best = _top_of_pool(scores, count)
    picks = pool.items.take(best)
    if encoding is None or not search.index:
        return Proposals(picks)
    tail, tail_scores = _from_index(context, encoding, search.index, eligibility, picks)
    scores = np.hstack([np.take_along_axis(scores, best, 1), tail_scores])
    return Proposals(np.take_along_axis(np.hstack([picks, tail]), top(scores, count), 1))


def _affinity(encoding: Encoding, items: Array) -> Array:
    model = encoding.model
    affinity: Array = _MODEL_WEIGHT * model.retrieve(encoding.vectors, model.tensor(items)).cpu().numpy()
    return affinity


def _from_index(
    context: Context, encoding: Encoding, index: Index, eligibility: Eligibility, picks: Array
) -> tuple[Array, Array]:
    """[Q, n] items that are not among the picks, and their scores as in the pool; 0 and -inf for none."""
    interests = encoding.interests
    tail = np.sort(index.nearest(interests.vectors * interests.mask[..., None]), 1)
    new = (np.diff(tail, prepend=0) > 0) & ~member(tail, picks) & eligibility.each(context.blocked, tail)
    scores = context.signals.trend.log_prior(tail.ravel()).reshape(tail.shape) + _affinity(encoding, tail)
    return tail * new, np.where(new, scores, -np.inf)


def _top_of_pool(scores: Array, count: int) -> Array:
    """A faster `top`. The pool's first items set a bar, and columns that clear it for no query are skipped."""
    if scores.shape[1] < 8 * count:
        return top(scores, count)
    bar = np.partition(scores[:, : 3 * count], 2 * count, axis=1)[:, 2 * count, None]
    columns = np.flatnonzero(~(scores < bar).all(0))
    return columns.take(top(scores.take(columns, 1), count))
