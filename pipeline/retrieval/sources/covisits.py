"""The items that are visited together with the user's recent ones."""

import numpy as np

from freshrec.pipeline.retrieval.context import RECENCY, Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.settings.units import HOUR


def propose(context: Context, search: Search) -> Proposals:
    covisits, recent = context.signals.covisits, context.recent
    items = recent["item"]  # [Q, L]
    counts, mass = covisits.counts.data.take(items, 0), covisits.mass.data.take(items)
    near, after, age = counts[:, :, 0], counts[:, :, 1], RECENCY[: items.shape[1]]
    liked = np.minimum(recent["weight"], 1)
    since_last = (recent["time"][:, :1] - recent["time"]).astype(np.float32)
    # Four ways to weigh the recent items. Dividing by an item's mass keeps a bestseller from outvoting the others.
    weighted = {
        "after": (after, 0.4**age * 4 / (mass + 20)),
        "near": (near, 0.9**age * 0.3 / (mass + 20)),
        "near_newest": (near, 0.6**age * 0.03 / np.sqrt(mass + 5)),
        "near_in_time": (near, 0.97**age * 0.01 / np.sqrt(mass + 5) / (1 + np.log1p(since_last / HOUR))),
    }
    evidence = {
        name: (count * (weight * liked)[..., None]).reshape(len(items), -1)
        for name, (count, weight) in weighted.items()
    }
    return Proposals(covisits.neighbours.data.take(items, 0).reshape(len(items), -1), evidence, ("after", "near"))
