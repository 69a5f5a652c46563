"""The pool's best items by the model, with trend in second place."""

import numpy as np

from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.retrieval.sources.pool import best_of_pool

_COUNT = 50
_WEIGHT = 1.1
"""The model's weight against log trend."""


def propose(context: Context, search: Search) -> Proposals:
    if context.encoding is None or search.only_pool:
        return Proposals(np.zeros((len(context.queries), 0), np.int64))
    return Proposals(
        best_of_pool(context, search, context.affinities(search.pool), _WEIGHT, _COUNT)[0], extra_places=10
    )
