"""What could replace some items: those of the same narrow category, and alike in content, vectors and co-visits."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, descending, top, unique
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries
from freshrec.pipeline.errors import NotFoundError
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.ranking.features.content import SIMILAR_CONTENT
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import TRENDING
from freshrec.pipeline.retrieval.profiles import Profiles
from freshrec.pipeline.retrieval.related import related_items
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.kinds.base import RelatedKind, taste
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.signals.covisits import Covisits

_CONTENT_WEIGHT, _KIN_WEIGHT, _TASTE = 0.7, 1.5, 0.05
_TREND = 0.02
"""The weight of log trend within the category. Elsewhere trend only breaks ties."""
_MOST_SEEDS, _MOST_KIN = 20, 2000
_LOG_ODDS_A_COSINE = 5
_REASONS = np.array([TRENDING, "suits the same taste", "goes with this item", SIMILAR_CONTENT], object)


class Similar(RelatedKind):
    def rank(self, ranker: Ranker, queries: Queries, search: Search, request: Request, length: int) -> Lists:
        signals, model, eligibility = ranker.signals, ranker.scorer.model, search.eligibility
        seeds = signals.items.find(list(dict.fromkeys(request.items))[-_MOST_SEEDS:])
        if not len(seeds := seeds[seeds > 0]):
            raise NotFoundError(f"Item {request.items[0]!r} has no event yet, and no content that this version uses.")
        kin = np.array(
            [signals.content.with_tag(one) for one in signals.content.rarest_categories(seeds).tolist()]
        )  # [seeds, items]
        vectors = None if model is None else model.tensor(model.items.vectors.data[None, seeds])
        blocked, members = eligibility.blocked(queries.recent(KEPT_ITEMS)), np.flatnonzero(kin.any(0))
        members = signals.trend.best(members[eligibility.for_anyone(members)], _MOST_KIN).items
        # The least that it asks for is the same for every page.
        rows = related_items(signals, search, seeds, vectors, search.size // 2 + int((blocked > 0).sum(1).max()))
        rows = unique(np.concatenate([rows, members]))
        parts = np.array(
            [_likeness(signals, model, rows, seed, own[rows]) for seed, own in zip(seeds.tolist(), kin, strict=True)]
        )
        parts = np.take_along_axis(parts, parts.sum(1, keepdims=True).argmax(0)[None], 0)[0]  # By its nearest seed.
        prior = signals.trend.log_prior(rows)
        scores = parts.sum(0) + 1e-5 * (prior + 30) + _TREND * kin[:, rows].any(0) * (prior.clip(-16) + 16)
        scores = scores + _TASTE * taste(ranker, queries, rows)
        if search.boost is not None:
            scores += search.boost[rows] / _LOG_ODDS_A_COSINE

        lists, eligible = Lists.empty(np.ones(len(queries), bool), length), eligibility.table(blocked, rows)
        best = top(-(descending(np.where(eligible, scores, -np.inf)) << 32 | rows), length)
        scores, eligible = (np.take_along_axis(one, best, 1) for one in (scores, eligible))
        best = np.take_along_axis(best, lists.keep_best(np.arange(len(queries)), rows[best], scores, eligible), 1)
        if request.explain:
            lists.reasons[:, : best.shape[1]] = _REASONS[parts.argmax(0)[best]]
        return lists


def _likeness(signals: Signals, model: Model | None, rows: Array, seed: int, kin: Array) -> Array:
    """[reasons, rows]: the parts of each item's likeness to the seed."""
    none = np.zeros(len(rows), np.float32)
    alike = none if model is None else _cosines(model.items.vectors.data, rows, seed)
    described = _CONTENT_WEIGHT * _alike_in_content(signals.content, rows, seed) + _KIN_WEIGHT * kin
    return np.array([none, alike, _together(signals.covisits, rows, seed), described], np.float32)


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
    cosines: Array = profile.by_field(rows[None])[:, 0, 0].mean(0)
    return cosines


def _together(covisits: Covisits, rows: Array, row: int) -> Array:
    """The cosine of each of the rows' co-visits with the item, scaled so that its best neighbour has 0.5."""
    neighbours, mass = covisits.neighbours.data[row], covisits.mass.data
    cosines = covisits.counts.data[row, 0] / np.sqrt((mass[row] + 10) * (mass[neighbours] + 10))
    _, places, theirs = np.intersect1d(rows, neighbours, return_indices=True)
    together = np.zeros(len(rows), np.float32)
    together[places] = 0.5 * cosines[theirs] / max(cosines.max(), 1e-9)
    return together
