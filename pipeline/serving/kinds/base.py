"""What a kind of list decides. The filters, the rules and the pages are the same for all."""

from typing import ClassVar

import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.signals.counts import Signals

_SESSION_STEP = 30 * SECOND


class ListKind:
    """By default a request's items are what the user has just seen."""

    lists_untouched: ClassVar[bool] = True
    """Whether an item that no one has liked can be in such a list."""
    needs_baskets: ClassVar[bool] = False

    def prepare(self, request: Request) -> Request:
        """The request with any rule of this kind added, before its filters are read."""
        return request

    def timelines(self, timelines: Timelines, request: Request, signals: Signals) -> Timelines:
        if not request.items:
            return timelines
        rows = signals.items.find(request.items)
        rows = rows[rows > 0]
        return timelines.with_items(rows, signals.domains.data[rows, 0], signals.trend.clock, _SESSION_STEP)

    def admits(self, query: Queries, signals: Signals, rows: Array) -> Array:
        """Whether each of these eligible items may be pinned in one user's list."""
        return np.ones(len(rows), bool)

    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        """A list of `length` eligible items for each query, or of all that there are."""
        raise NotImplementedError


class BesideItems(ListKind):
    """A list that is shown beside the request's items. They are never in it, and are no part of the user's history."""

    def prepare(self, request: Request) -> Request:
        return request.model_copy(update={"exclude": (*request.exclude, *request.items)})

    def timelines(self, timelines: Timelines, request: Request, signals: Signals) -> Timelines:
        return timelines


class RelatedKind(BesideItems):
    """A list about the request's items. A user's taste only adjusts its order."""

    def prepare(self, request: Request) -> Request:
        if not request.items:
            raise FreshrecError(f"The kind {request.kind} needs items: the product page, or the cart.")
        return super().prepare(request)


@torch.no_grad()
def taste(ranker: Ranker, queries: Queries, rows: Array) -> Array:
    """[Q, n]: how much more each user likes each of these items than an untrained one, in log odds."""
    model, found = ranker.scorer.model, np.zeros((len(queries), len(rows)), np.float32)
    if model is not None and (known := queries.length > 0).any():
        scores = model.score(model.encode(model.histories(queries[known])), model.tensor(np.pad(rows, (1, 0))))
        found[known] = (scores[:, 1:] - scores[:, :1]).cpu().numpy()
    return found
