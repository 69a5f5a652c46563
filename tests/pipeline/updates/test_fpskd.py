"""FPSKD's choice of exemplars and its distillation, against plain versions."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.updates.examples import Examples, TrainingData
from freshrec.pipeline.updates.fpskd import Fpskd
from freshrec.pipeline.updates.negatives import SamePeriod
from tests.pipeline.models.planted import START, random_model, timelines_of

USERS = 40


def training_data() -> TrainingData:
    """Each user has three old events, the last of them an exemplar, and two new ones."""
    rng = np.random.default_rng(1)
    users = [
        [
            {"item": item, "minute": n, "rating": rng.choice([1, 5])}
            for n, item in enumerate(rng.permutation(20)[:5] + 1)
        ]
        for _ in range(USERS)
    ]
    timelines, place = timelines_of(*users), np.arange(5 * USERS) % 5
    past = np.flatnonzero(place == 2)
    return TrainingData(timelines, np.flatnonzero(place > 2), past, START + DAY, SamePeriod())


def prepared(name: str = "comirec-sa", **changes) -> Fpskd:
    model = random_model(name, **{"stride": 8, "accurate_share": 0.5} | changes)
    if name == "kgpatls":
        model.has_ratings.fill_(True)
        model.least_liked.fill_(3)
    method = Fpskd(model, model.settings, np.random.default_rng(0))
    method.prepare(training_data())
    return method


@torch.no_grad()
def plain_chances(model, position: int, item: int, negatives) -> torch.Tensor:
    interests = model.encode(model.histories(training_data().timelines.at(np.array([position]))))
    if model.settings.model == "kgpatls":
        return model.logits(interests, torch.tensor([item]))[0, 0].sigmoid()
    own = model.score(interests, torch.tensor([item]))[0].exp()
    return own / (own + model.score(interests, negatives).exp().mean())


def by_distance(method: Fpskd, negatives) -> list[int]:
    given, distance = training_data(), {}
    for position in given.past:
        event = given.timelines.events.values[position]
        label = float(event["rating"] >= 3) if method.settings.model == "kgpatls" else 1
        distance[position] = abs(label - plain_chances(method.model, position, int(event["item"]), negatives)[-1])
    return sorted(distance, key=distance.get)


@pytest.mark.parametrize("name", ["comirec-sa", "kgpatls", "cdhrm"])
def test_replays_the_best_and_the_worst_predicted_and_distils_the_best(name) -> None:
    method = prepared(name)
    ranked = by_distance(method, method.teacher.negatives)
    assert method.replay(training_data()).tolist() == sorted(ranked[:5] + ranked[-5:])
    assert method.teacher.positions.tolist() == sorted(ranked[:5])


def test_the_papers_variants() -> None:
    whole = prepared()
    ranked = by_distance(whole, whole.teacher.negatives)
    sampling, accurate, inaccurate = (prepared(distillation=0), prepared(accurate_share=1), prepared(accurate_share=0))
    assert sampling.chosen.tolist() == whole.chosen.tolist()
    assert accurate.chosen.tolist() == accurate.teacher.positions.tolist() == sorted(ranked[:10])
    assert inaccurate.chosen.tolist() == sorted(ranked[-10:])
    assert sampling.teacher is inaccurate.teacher is None


def test_no_more_than_half_of_the_pool_is_replayed() -> None:
    assert len(prepared(stride=1).chosen) == len(training_data().past) // 2


def test_an_empty_pool_is_plain_fine_tuning() -> None:
    method = Fpskd(model := random_model("comirec-sa"), model.settings, np.random.default_rng(0))
    method.learn(replace(training_data(), past=np.zeros(0, np.int64)), 3)
    assert (len(method.chosen), method.teacher) == (0, None)


def test_the_weight_follows_old_items_and_exemplars() -> None:
    method = prepared()
    method.model.items.squares.write(np.arange(1, 6), 0)
    method.chosen = method.chosen[:4]
    assert method.distillation_weight(training_data()) == pytest.approx(0.8 * math.sqrt(15 / 20 * 4 / 10))


@pytest.mark.parametrize("name", ["comirec-sa", "kgpatls"])
@torch.no_grad()
def test_the_loss_adds_cross_entropy_against_the_previous_model(name) -> None:
    method, previous, given = prepared(name), prepared(name).model, training_data()
    model, teacher, wanted = method.model, method.teacher, 0
    model.items.vectors.data *= 0.5
    for position, items, weights in zip(teacher.positions, teacher.items, teacher.weights, strict=True):
        assert weights.tolist() == [1, 0, 0, 0] * 2  # The new events that follow an exemplar are not distilled.
        for item in items[weights > 0].tolist():
            p, q = (plain_chances(one, position, item, teacher.negatives) for one in (previous, model))
            wanted -= (p * q.log() + (1 - p) * (1 - q).log()).sum()
    positions = method.chosen[::-1].copy()
    batch = Examples(model, given, method.chosen, method.settings).batch(
        given.timelines.at(positions), positions, np.arange(1, 9), True
    )
    plain = method.task_loss(model.encode(batch.histories), batch)
    assert_close(method.loss(batch), plain + method.weight * wanted)
    assert_close(method.loss(replace(batch, replayed=False)), plain)
