"""ComiRec and MIND against their formulas, one user and one interest at a time."""

import math

import pytest
import torch
from torch.testing import assert_close

from freshrec.pipeline.models.base import Targets
from tests.pipeline.models.planted import everyone, in_a_row, random_model, timelines_of, vector

HISTORIES = [(3, 1, 4, 15, 9, 2, 6, 5, 8), (7, 12)]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def encoded(model, histories=HISTORIES):
    return model.encode(everyone(model, timelines_of(*(in_a_row(*items) for items in histories))))


def recency(model, k: int, rank: int) -> torch.Tensor:
    """The events are a minute apart, so an event's rank is also its age."""
    return model.by_rank[k, rank] + model.by_time[k] * math.log1p(rank)


def test_self_attention() -> None:
    model = random_model("comirec-sa")
    first, _, second = model.attention
    for items, found in zip(HISTORIES, encoded(model).vectors, strict=True):
        e = [vector(model.items, item) for item in reversed(items)]
        for k in range(model.settings.interests):
            logits = [second(first(one).tanh())[k] + recency(model, k, n) for n, one in enumerate(e)]
            a = torch.stack(logits).softmax(0)
            assert_close(found[k], sum(a[n] * one for n, one in enumerate(e)))


def plain_routing(model, items, capsules: int) -> list[torch.Tensor]:
    x = [vector(model.items, item) @ model.map for item in reversed(items)]
    b = model.first_logits[:capsules, : len(x)].clone()
    for _ in range(3):
        c, v = b.softmax(0), []
        for j in range(capsules):
            # The sum over items is a mean, weighted by recency too, so that its length does not follow n.
            shares = [c[j, i] * recency(model, j, i).exp() for i in range(len(x))]
            s = sum(share * one for share, one in zip(shares, x, strict=True)) / sum(shares)
            v.append(s * s.norm() / (1 + s.norm() ** 2))
            b[j] += torch.stack([v[j] @ one for one in x])
    return [model.scale * one for one in v]


def test_dynamic_routing() -> None:
    model = random_model("comirec-dr")
    for items, found in zip(HISTORIES, encoded(model).vectors, strict=True):
        assert_close(found, torch.stack(plain_routing(model, items, model.settings.interests)))


def test_mind_routes_among_its_own_capsules_only() -> None:
    model = random_model("mind")
    found = encoded(model)
    assert_close(found.vectors[0][found.mask[0]], torch.stack(plain_routing(model, HISTORIES[0], 3)))


def test_mind_has_log2_n_capsules_from_one_to_k() -> None:
    lengths = [1, 2, 3, 4, 7, 8, 16, 20]
    found = encoded(random_model("mind", interests=3), [range(1, n + 1) for n in lengths])
    assert found.mask.sum(1).tolist() == [1, 1, 1, 2, 2, 3, 3, 3]


def test_sampled_softmax_over_the_interests_that_a_user_has() -> None:
    model = random_model("mind")
    interests, negatives = encoded(model), [10, 11, 13]
    targets = Targets(torch.tensor([[17], [18]]), torch.ones(2, 1), None, torch.tensor(negatives))
    for user, target in enumerate((17, 18)):
        own = interests.vectors[user][interests.mask[user]]
        odds = [(own @ vector(model.items, item)).exp().sum() for item in (target, *negatives)]
        assert_close(model.loss(interests, targets)[user, 0], -(odds[0] / sum(odds)).log())
