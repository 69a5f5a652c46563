"""What every candidate source in the registry must do, and how their proposals are merged."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from freshrec.pipeline.retrieval.candidates import find_candidates
from freshrec.pipeline.retrieval.sources import SOURCES
from freshrec.pipeline.retrieval.sources.base import Proposals
from freshrec.pipeline.signals.trend import Pool
from tests.shops import END, tensors_of

each_source = pytest.mark.parametrize("name", SOURCES)
each_rule = pytest.mark.parametrize("exclude_seen", [True, False])


def by_item(proposals, query):
    """One query's proposals, without the padding that its batch gave it."""
    items, sums = proposals.items[query], Counter()
    for kind, values in proposals.evidence.items():
        for item, value in zip(items[items > 0], values[query][items > 0], strict=True):
            sums[kind, item] += value
    return set(items) - {0}, dict(sums)


@each_source
@each_rule
@pytest.mark.parametrize("model", [True, False])
def test_a_source_proposes_item_rows_with_finite_evidence(queried, name, exclude_seen, model):
    before = tensors_of(queried.loaded)
    search = queried.search(exclude_seen)
    found = SOURCES[name](queried.context(model=model, search=search), search)
    assert (len(found.items), found.items.dtype.kind) == (len(queried.users), "i")
    assert found.items.any() or (name, model) == ("model", False)
    assert ((found.items >= 0) & (found.items < len(queried.loaded.vocabularies.items))).all()
    assert set(found.ranked_by or ()) <= found.evidence.keys()
    for values in found.evidence.values():
        assert values.shape == found.items.shape
        assert (np.isfinite(values) & (values >= 0)).all()
    assert tensors_of(queried.loaded) == before


@each_source
@each_rule
def test_a_query_gets_the_same_in_any_batch_and_sees_no_later_event(queried, name, exclude_seen):
    search = queried.search(exclude_seen)
    together = SOURCES[name](queried.context(search=search), search)
    for place, user in enumerate(queried.users):
        alone = SOURCES[name](queried.context(np.array([user]), queried.with_future, search=search), search)
        (items, sums), (expected_items, expected_sums) = by_item(alone, 0), by_item(together, place)
        assert items == expected_items
        assert sums == pytest.approx(expected_sums, rel=1e-4)


@each_source
def test_a_source_copes_with_an_empty_pool(queried, name):
    search = replace(queried.search(True), pool=Pool(np.zeros(0, np.int64), np.zeros(0, np.float32)))
    assert len(SOURCES[name](queried.context(), search).items) == len(queried.users)


@each_rule
@pytest.mark.parametrize("seed", range(3))
def test_candidates_are_the_sure_proposals_then_the_best_by_their_summed_evidence(queried, exclude_seen, seed):
    context = queried.context(search=queried.search(exclude_seen))
    rng, count = np.random.default_rng(seed), len(queried.loaded.vocabularies.items)
    sure, rest = (rng.integers(count, size=(len(queried.users), n)) for n in (5, 150))
    values, allowed = rng.random(rest.shape), rng.random(count) < 0.7
    sources = {"a": lambda *_: Proposals(sure), "b": lambda *_: Proposals(rest, {"x": values}, ("x",))}
    search = queried.search(exclude_seen)
    search = replace(search, size=12, eligibility=replace(search.eligibility, allowed=allowed))
    found, signals = find_candidates(sources, context, search), queried.loaded.signals
    known = signals.trend.known() | signals.content.offered(np.arange(count), END)
    for query, history in enumerate(context.history["item"]):
        disliked = history[context.history["weight"][query] == 0]
        eligible = set(np.flatnonzero(allowed & known)) - set(history if exclude_seen else disliked)
        sums = np.bincount(rest[query], values[query], count)
        ranked = sorted(
            eligible & {*sure[query], *rest[query]}, key=lambda item: (item not in sure[query], -sums[item])
        )
        items = found.items[query]
        assert sorted(items[items > 0]) == sorted(ranked[:12])
        assert found.evidence["b.x"][query][items > 0] == pytest.approx(sums[items[items > 0]])
