"""The items that were in baskets with those of a cart."""

import numpy as np

from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals


def propose(context: Context, search: Search) -> Proposals:
    baskets, items = context.signals.baskets, context.recent["item"]
    if not search.is_cart:
        return Proposals(items[:, :0])
    counts, mass = baskets.counts.data.take(items, 0), baskets.mass.data.take(items)[..., None]
    close, plain = counts[:, :, 0], counts[:, :, 1]
    size = np.sqrt((items > 0).sum(1).clip(1))[:, None, None]
    evidence = {
        "share": plain / (mass / 3 + 10) / size,
        "close_share": close / (mass / 3 + 3) / size,
        "count": plain / 100,
        "partners": (plain > 0) / 50,
    }
    flat = {name: values.reshape(len(items), -1) for name, values in evidence.items()}
    return Proposals(baskets.neighbours.data.take(items, 0).reshape(len(items), -1), flat, ("share", "close_share"))
