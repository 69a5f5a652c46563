"""The items most like one item, by the cosines of their vectors, their co-visits and their content together."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, descending, top
from freshrec.pipeline.data.timelines import Queries
from freshrec.pipeline.errors import NotFoundError
from freshrec.pipeline.ranking.features.content import SIMILAR_CONTENT
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import TRENDING
from freshrec.pipeline.retrieval.profiles import Profiles
from freshrec.pipeline.retrieval.related import related_items
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import ListKind
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.signals.covisits import Covisits

_CONTENT_WEIGHT = 0.7
_LOG_ODDS_A_COSINE = 5
_REASONS = np.array([TRENDING, "suits the same taste", "goes with this item", SIMILAR_CONTENT], object)


class Similar(ListKind):
    def prepare(self, request: Request) -> Request:
        return request.model_copy(update={"exclude": (*request.exclude, *request.items)})

    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        signals, model = ranker.signals, ranker.scorer.model
        seeds = signals.items.find(request.items)
        if not (row := int(seeds[0])):
            raise NotFoundError(f"Item {request.items[0]!r} has no event yet, and no content that this version uses.")
        vector = None if model is None else model.tensor(model.items.vectors.data[None, None, row])
        rows = related_items(signals, search, seeds, vector, search.size // 2)  # The same for every page.
        alike = np.zeros(len(rows), np.float32) if model is None else _cosines(model.items.vectors.data, rows, row)
        together = _together(signals.covisits, rows, row)
        described = _CONTENT_WEIGHT * _alike_in_content(signals.content, rows, row)
        scores = alike + 1e-5 * (signals.trend.log_prior(rows) + 30) + together + described  # Trend only breaks ties.
        if search.boost is not None:
            scores = scores + search.boost[rows] / _LOG_ODDS_A_COSINE

        lists, best = Lists.empty(np.ones(1, bool), length), top(-(descending(scores) << 32 | rows), length)
        best = best[lists.keep_best(np.zeros(1, int), rows[None, best], scores[None, best], rows[None, best] > 0)[0]]
        if request.explain:
            lists.reasons[0, : len(best)] = _REASONS[
                np.argmax(np.array([0 * alike, alike, together, described])[:, best], 0)
            ]
        return lists


def _cosines(table: Array, rows: Array, row: int) -> Array:
    vectors, vector = table[rows], table[row]
    # The added constant holds back barely trained items, whose short vectors point anywhere.
    lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors) + 0.25)
    cosines: Array = vectors @ vector / (lengths * np.sqrt(vector @ vector + 0.25))
    return cosines


def _alike_in_content(content: Content, rows: Array, row: int) -> Array:
    """The mean cosine over the fields."""
    if not content or not len(rows):
        return np.zeros(len(rows), np.float32)
    profile = Profiles(content, np.array([[row]]), np.ones((1, 1, 1), np.float32))
    cosines: Array = profile.by_field(rows[None])[0, :, :, 0].mean(1)
    return cosines


def _together(covisits: Covisits, rows: Array, row: int) -> Array:
    """The cosine of each of the rows' co-visits with the item, scaled so that its best neighbour has 0.5."""
    neighbours, mass = covisits.neighbours.data[row], covisits.mass.data
    cosines = covisits.counts.data[row, 0] / np.sqrt((mass[row] + 10) * (mass[neighbours] + 10))
    _, places, theirs = np.intersect1d(rows, neighbours, return_indices=True)
    together = np.zeros(len(rows), np.float32)
    together[places] = 0.5 * cosines[theirs] / max(cosines.max(), 1e-9)
    return together
