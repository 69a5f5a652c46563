"""The items that are visited together with the user's recent ones."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Events2, Floats1, Floats3, Ints2, add_scaled, kernel, records
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.settings.units import HOUR

_EVIDENCE = ("after", "near", "near_newest", "near_in_time")


def propose(context: Context, search: Search) -> Proposals:
    covisits = context.signals.covisits
    items, evidence = _neighbours(
        records(context.recent), covisits.neighbours.data, covisits.counts.data, covisits.mass.data
    )
    return Proposals(items, dict(zip(_EVIDENCE, evidence, strict=True)), ("after", "near"))


@kernel
def _neighbours(recent: Events2, neighbours: Ints2, counts: Floats3, masses: Floats1) -> tuple[Array, Array]:
    (queries, length), width = recent.shape, neighbours.shape[1]
    items = np.empty((queries, length * width), np.int32)
    evidence = np.zeros((len(_EVIDENCE), queries, length * width), np.float32)
    for q in range(queries):
        for age in range(length):
            item, liked = recent[q, age]["item"], min(recent[q, age]["weight"], 1)
            mass, hours = masses[item], (recent[q, 0]["time"] - recent[q, age]["time"]) / HOUR
            # Four ways to weigh the recent items. Dividing by an item's mass keeps a bestseller from outvoting others.
            weights = (
                0.4**age * 4 / (mass + 20),
                0.9**age * 0.3 / (mass + 20),
                0.6**age * 0.03 / np.sqrt(mass + 5),
                0.97**age * 0.01 / np.sqrt(mass + 5) / (1 + np.log1p(hours)),
            )
            own = items[q, age * width : (age + 1) * width]
            for n in range(width):
                own[n] = neighbours[item, n]
            for kind in range(len(weights)):
                count = counts[item, 1 if kind == 0 else 0]
                add_scaled(evidence[kind, q, age * width : (age + 1) * width], np.float32(weights[kind] * liked), count)
    return items, evidence
