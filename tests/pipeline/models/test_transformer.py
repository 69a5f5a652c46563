"""The transformer sees only the past, reads time gaps, and keeps a user's tastes apart."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from freshrec.pipeline.models import transformer
from freshrec.pipeline.models.base import Interests, Targets
from freshrec.pipeline.models.competition import compete
from tests.pipeline.models.planted import D, everyone, in_a_row, random_model, timelines_of

NEGATIVES = torch.arange(15, 21)


def run_losses(model, timelines, first):
    """The loss of each event from position `first` on, as one example."""
    events = timelines.events.values[None, first:]
    targets = Targets(torch.from_numpy(events["item"]).long(), torch.ones(events.shape), events, NEGATIVES)
    return model.loss(model.encode(model.histories(timelines.at(np.array([first])))), targets)[0]


@pytest.mark.parametrize("seed", range(5))
@torch.no_grad()
def test_training_predicts_each_target_as_serving_would_just_before_it(seed, monkeypatch):
    """Some events share a moment, and so must not see each other."""
    for name in ("_AHEAD", "_SLOT_LOSS"):
        monkeypatch.setattr(transformer, name, 0.0)
    rng, model = np.random.default_rng(seed), random_model("transformer", history=20)
    minutes = np.cumsum(np.r_[0, 1, 1, rng.choice([0, 1, 90, 5000], 9)])
    timelines = timelines_of([{"item": rng.integers(1, 15), "minute": minute} for minute in minutes])
    served = model.encode(model.histories(timelines.at(np.arange(2, 12)))).state[:, 0]
    own = (served * model.items(torch.from_numpy(timelines.item[2:]).long())).sum(1)
    expected = F.softplus((served @ model.items(NEGATIVES).T).logsumexp(1) - own)
    torch.testing.assert_close(run_losses(model, timelines, 2), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_no_targets_loss_depends_on_a_later_target():
    model = random_model("transformer")
    one, other = (run_losses(model, timelines_of(in_a_row(1, 2, 3, 4, 5, last, 7)), 2) for last in (6, 9))
    torch.testing.assert_close(one[:3], other[:3])
    assert not torch.isclose(one[3:], other[3:]).any()


@torch.no_grad()
def test_the_state_reads_order_gaps_ratings_and_the_pause():
    model, usual = random_model("transformer"), in_a_row(1, 2, 3)
    spread = [event | {"minute": 3000 * event["minute"] - 5998} for event in usual]
    timelines = timelines_of(usual, in_a_row(2, 1, 3), spread, [event | {"rating": 5} for event in usual])
    states = model.encode(everyone(model, timelines)).state[:, 0]
    later = model.encode(everyone(model, timelines, 500_000)).state[:1, 0]
    assert (torch.cat([states[1:], later]) - states[0]).norm(dim=1).min() > 0.01


def tastes(rng, counts):
    """A shuffled history with these numbers of items near each of the first axes, and each item's axis."""
    axes = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    embedded = torch.from_numpy(np.eye(D)[axes] + rng.normal(0, 0.1, (len(axes), D))).float()[None]
    return everyone(random_model("transformer"), timelines_of(in_a_row(*[1] * len(axes)))), embedded


def axes_of(found):
    return F.normalize(found.vectors[found.mask], dim=1).max(1)


@pytest.mark.parametrize("counts", [(30,), (25, 5), (12, 12, 4), (8, 8, 8, 8), (20, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_each_taste_gets_one_interest_and_a_stray_item_none(counts, seed):
    cosines, axes = axes_of(compete(*tastes(np.random.default_rng(seed), counts), 4))
    assert sorted(axes.tolist()) == [axis for axis, count in enumerate(counts) if count > 1]
    assert cosines.min() > 0.9


def test_a_stored_interest_keeps_its_slot_even_with_no_item_left_in_the_history():
    histories, embedded = tastes(np.random.default_rng(0), (10, 10))
    memory = Interests(torch.eye(D)[[5, 1]][None], torch.ones(1, 2, dtype=torch.bool))
    found = compete(replace(histories, memory=memory, new=~memory.mask), embedded, 4)
    assert axes_of(found)[1].tolist() == [5, 1, 0]
