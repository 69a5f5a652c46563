"""The best items by trend and model together: of the trending pool, and of what the index finds beyond it."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.data.kernels import among, ints
from freshrec.pipeline.retrieval.context import Context, Encoding
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.retrieval.sources.pool import best_of_pool

# The model's weight against log trend. More would crowd out the trending items that the blend wants for a window.
_MODEL_WEIGHT = 0.35


def propose(context: Context, search: Search) -> Proposals:
    pool, encoding, eligibility = search.pool, context.encoding, search.eligibility
    if search.only_pool or not len(pool.items):
        return Proposals(np.broadcast_to(np.append(pool.items, 0), (len(context.queries), len(pool.items) + 1)))
    # Where seen items may come again, more places are left for the user's own history.
    count = search.size * (13 if eligibility.hides_history else 8) // 20
    picks, scores = best_of_pool(context, search, context.affinities(pool), _MODEL_WEIGHT, count)
    if encoding is None or not search.index:
        return Proposals(picks)
    tail, tail_scores = _from_index(context, encoding, search.index, eligibility, picks)
    scores = np.hstack([scores, tail_scores])
    return Proposals(np.take_along_axis(np.hstack([picks, tail]), top(scores, count), 1))


def _from_index(
    context: Context, encoding: Encoding, index: Index, eligibility: Eligibility, picks: Array
) -> tuple[Array, Array]:
    """[Q, n] items that are not among the picks, and their scores as in the pool; 0 and -inf for none."""
    tail = np.sort(index.nearest(encoding.model.probes(encoding.vectors)), 1)
    new = (np.diff(tail, prepend=0) > 0) & ~among(tail, ints(picks)) & eligibility.each(context.blocked, tail)
    scores = context.signals.trend.log_prior(tail.ravel()).reshape(tail.shape) + _MODEL_WEIGHT * encoding.affinities(
        tail
    )
    return tail * new, np.where(new, scores, -np.inf)
