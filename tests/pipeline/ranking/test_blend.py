"""The blend's sample of candidates is unbiased, and its fit finds what matters among features that do not."""

import numpy as np
import pytest

from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.ranking.blend import Blend, Outcomes


@pytest.mark.parametrize("targets", [1, 80])
@pytest.mark.parametrize("candidates", [100, 250])
def test_a_sample_stands_for_all_candidates_and_all_targets(targets, candidates):
    rng = np.random.default_rng(0)
    items = np.pad(rng.integers(1, 10**6, (2000, candidates)), ((0, 0), (0, 5)))
    scores, values = rng.normal(0, 2, (2, *items.shape)).astype(np.float32)
    gain = (np.arange(items.shape[1]) < targets) * np.ones((len(items), 1)) / targets
    sample = Outcomes.of(items, scores, values[..., None], gain)
    assert sample.gain.shape[1] < candidates
    assert sample.gain.any(1).all()
    assert sample.gain.sum(1).mean() == pytest.approx(1, rel=0.02)
    estimate = (np.exp(sample.log_weight) * sample.features[..., 0].astype(float) ** 2).sum(1).mean()
    assert estimate == pytest.approx((values**2 * (items > 0)).sum(1).mean(), rel=0.03)


def test_a_fit_to_few_queries_learns_the_one_feature_that_matters_and_holds_on_others():
    rng = np.random.default_rng(0)
    blend = Blend(Tables(), rng)
    features = rng.normal(size=(1200, 100, len(blend.features))).astype(np.float32)
    truth = 2 * features[..., blend.features.index("audience.pause_fit")]
    gain = np.eye(100)[(truth + rng.gumbel(size=truth.shape)).argmax(1)]
    seen, items = slice(600), rng.integers(1, 10**6, truth.shape)
    for _ in range(4):
        blend.fit([Outcomes.of(items[seen], blend.score(features[seen]), features[seen], gain[seen])], rng)
    assert np.corrcoef(blend.score(features[600:]).ravel(), truth[600:].ravel())[0, 1] > 0.5


def test_a_feature_that_never_varied_keeps_its_initial_weight():
    """So a catalogue that comes late counts at once."""
    rng = np.random.default_rng(0)
    blend = Blend(Tables(), rng)
    features, column = rng.normal(size=(300, 20, len(blend.features))).astype(np.float32), "content.words_short"
    features[..., blend.features.index(column)] = 0
    blend.fit([Outcomes.of(np.ones((300, 20), int), features[..., 0], features, np.eye(20)[[0] * 300])], rng)
    raised = features + np.array([name == column for name in blend.features], np.float32)
    np.testing.assert_allclose(blend.score(raised) - blend.score(features), 0.5, atol=1e-3)
