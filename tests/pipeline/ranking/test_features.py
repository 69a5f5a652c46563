"""What every feature group in the registry must do."""

import numpy as np
import pytest

from freshrec.pipeline.ranking.columns import FeatureColumns, registered_features
from freshrec.pipeline.ranking.features import FEATURE_GROUPS
from freshrec.pipeline.ranking.features.base import FeatureInputs
from freshrec.pipeline.retrieval.candidates import find_candidates
from freshrec.pipeline.retrieval.sources import SOURCES
from tests.shops import tensors_of

each_group = pytest.mark.parametrize("key", FEATURE_GROUPS)


def inputs_of(queried, *arguments, **options):
    context = queried.context(*arguments, search=queried.search(False), **options)
    return FeatureInputs(context, find_candidates(SOURCES, context, queried.search(False)))


def computed(key, inputs):
    return FeatureColumns([f"{key}.{name}" for name in FEATURE_GROUPS[key].names]).compute(inputs)


@each_group
def test_names_are_distinct_and_each_feature_varies(queried, key):
    group, inputs = FEATURE_GROUPS[key], inputs_of(queried)
    assert len(set(group.names)) == len(group.names)
    assert group.initial_weights.keys() <= set(group.names)
    spread = computed(key, inputs)[inputs.items > 0].std(0)
    assert [name for name, value in zip(group.names, spread, strict=True) if not value] == []


@each_group
@pytest.mark.parametrize("model", [True, False])
def test_values_fit_half_precision_also_for_padding_and_change_no_table(queried, key, model):
    before, inputs = tensors_of(queried.loaded), inputs_of(queried, model=model)
    assert (inputs.items == 0).any()
    assert np.abs(computed(key, inputs)).max() < np.finfo(np.float16).max
    assert tensors_of(queried.loaded) == before


@each_group
def test_a_query_gets_the_same_in_any_batch_and_sees_no_later_event(queried, key):
    inputs = inputs_of(queried)
    together = computed(key, inputs)
    for place, user in enumerate(queried.users):
        own = inputs_of(queried, np.array([user]), queried.with_future)
        _, here, there = np.intersect1d(own.items[0], inputs.items[place], return_indices=True)
        assert len(here) > 50
        np.testing.assert_allclose(computed(key, own)[0, here[1:]], together[place, there[1:]], atol=1e-4)


def test_a_blend_gets_the_features_that_it_names_in_its_own_order(queried):
    inputs, names = inputs_of(queried), list(registered_features())
    some = np.random.default_rng(0).permutation(len(names))[:20]
    found = FeatureColumns([names[column] for column in some]).compute(inputs)
    np.testing.assert_array_equal(found, FeatureColumns(names).compute(inputs)[..., some])
