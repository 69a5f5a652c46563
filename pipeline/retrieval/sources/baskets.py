"""The items of the baskets, and of the shoppers, that are most like a cart."""

import numpy as np

from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.retrieval.baskets import EVIDENCE
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import Proposals

_PRIORITY = 100
"""Puts these items ahead of the co-visited ones."""


def propose(context: Context, search: Search) -> Proposals:
    if search.baskets is None:
        return Proposals(context.history["item"][:, :0])
    found = [search.baskets.compare(cart) for cart in context.history["item"]]
    lengths, queries = np.array([len(items) for items, _ in found]), np.arange(len(found))
    items, values = (np.concatenate(part) for part in zip(*found, strict=True))
    rows, *columns = (Ragged.from_lengths(lengths, one).padded(queries)[0] for one in (items, *values.T))
    evidence = dict(zip(EVIDENCE, columns, strict=True)) | {"priority": _PRIORITY * np.sum(columns[:-1], 0)}
    return Proposals(rows, evidence, ("priority",), extra_places=50)
