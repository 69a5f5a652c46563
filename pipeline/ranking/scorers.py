"""The three ways to score a user's items, one of which the setting `ranker` chooses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from freshrec.pipeline.data.arrays import Array, top
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.ranking.blend import Blend
from freshrec.pipeline.ranking.columns import FeatureColumns
from freshrec.pipeline.ranking.features.base import FeatureInputs
from freshrec.pipeline.ranking.features.model import TASTE
from freshrec.pipeline.ranking.reasons import blend_reasons
from freshrec.pipeline.retrieval.candidates import find_candidates
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.retrieval.sources.base import CandidateSource
from freshrec.pipeline.updates.negatives import Negatives, SamePeriod, Uniform


@dataclass(frozen=True)
class Scored:
    items: Array  # [Q, C]
    scores: Array  # [Q, C]
    features: Array | None
    """[Q, C, F]: what a blend scored them by, and can be fitted to."""


class Scorer:
    word: ClassVar[str | None] = None
    """What chooses it in a recipe."""
    negatives: ClassVar[Negatives] = SamePeriod()
    """What the model is trained against."""

    def __init__(self, model: Model, blend: Blend, sources: Mapping[str, CandidateSource]) -> None:
        self.model: Model | None = model
        """None if the lists do not use the model, which is then not trained."""

    def widen(self, search: Search) -> Search:
        """The search that this scorer needs, given the request's."""
        return search

    def score(self, context: Context, search: Search) -> Scored:
        raise NotImplementedError

    def reasons(self, context: Context, scored: Scored, places: Array) -> Array:
        """[Q, k]: why the items at these places were listed."""
        raise NotImplementedError


class BlendScorer(Scorer):
    """Retrieves candidates, computes their features, and blends those."""

    def __init__(self, model: Model, blend: Blend, sources: Mapping[str, CandidateSource]) -> None:
        super().__init__(model, blend, sources)
        self._blend, self._columns, self._sources = blend, FeatureColumns(blend.features), sources

    def score(self, context: Context, search: Search) -> Scored:
        candidates = find_candidates(self._sources, context, search)
        features = self._columns.compute(FeatureInputs(context, candidates))
        return Scored(candidates.items, self._blend.score(features), features)

    def reasons(self, context: Context, scored: Scored, places: Array) -> Array:
        assert scored.features is not None
        return blend_reasons(self._blend, self._columns, context, scored.items, scored.features, places)


class SignalsScorer(BlendScorer):
    """The blend without a model."""

    word = "no-model"

    def __init__(self, model: Model, blend: Blend, sources: Mapping[str, CandidateSource]) -> None:
        super().__init__(model, blend, sources)
        self.model = None


class ModelScorer(Scorer):
    """The model alone, on every eligible item, as the papers measure it."""

    word = "alone"
    negatives = Uniform()

    def widen(self, search: Search) -> Search:
        return search if search.only_pool or search.shortlist else replace(search, pool=search.whole_catalogue())

    def score(self, context: Context, search: Search) -> Scored:
        assert context.encoding is not None
        model, pool = context.encoding.model, search.pool
        if search.shortlist:
            items = search.shortlist(context.history, search)
            return Scored(items, model.score(context.encoding.vectors, model.tensor(items)).cpu().numpy(), None)
        scores = model.score(context.encoding.vectors, model.tensor(pool.items)).cpu().numpy()
        # Trend only breaks ties. An item that was never trained goes last.
        scores = scores + 1e-5 * pool.log_prior - 100 * ~model.items.trained(pool.items)
        best = top(
            scores if search.boost is None else scores + search.boost[pool.items],
            search.size + int(context.queries.length.max()),
        )
        return Scored(pool.items[best], np.take_along_axis(scores, best, 1), None)

    def reasons(self, context: Context, scored: Scored, places: Array) -> Array:
        return np.full(places.shape, TASTE, object)


SCORERS: dict[str, type[Scorer]] = {"blend": BlendScorer, "model": ModelScorer, "signals": SignalsScorer}
