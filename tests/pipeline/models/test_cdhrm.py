"""CDHRM against its formulas, a session and an item at a time."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from freshrec.pipeline.models.base import Targets
from freshrec.pipeline.models.cdhrm import FUSIONS
from freshrec.pipeline.models.sessions import SESSION_ITEMS, cut_sessions
from freshrec.pipeline.settings.units import MINUTE
from freshrec.pipeline.updates.base import Finetune
from freshrec.pipeline.updates.examples import TrainingData
from freshrec.pipeline.updates.negatives import SamePeriod
from tests.pipeline.models.planted import START, D, everyone, in_a_row, random_model, timelines_of, vector

THETA = {
    "concat": lambda a, b: torch.cat([a, b]),
    "product": lambda a, b: a * b,
    "mixed": lambda a, b: torch.cat([a, a * b]),
    "all": lambda a, b: torch.cat([a, b, a * b]),
}
# Sessions as (domain, {minute: item}). Odd items are books (1) and even ones films (2).
OVERLAPPING = [(1, {0: 1, 5: 3}), (2, {100: 2, 110: 4, 125: 6}), (1, {105: 5, 108: 7}), (1, {200: 9, 210: 11})]
IN_TURN = [(1, {0: 1, 5: 3}), (2, {100: 2}), (1, {200: 5, 210: 7, 220: 9}), (2, {300: 4, 310: 6})]


def events_of(sessions, until: int = 10_000):
    events = [{"domain": d, "minute": m, "item": i} for d, items in sessions for m, i in items.items()]
    return sorted((event for event in events if event["minute"] < until), key=lambda event: event["minute"])


def two_domains(**changes):
    model = random_model("cdhrm", **changes)
    model.item_domains.write(np.arange(1, 21), 2 - np.arange(1, 21) % 2)
    return model


def linear(layer, domain: int, x):
    weight, bias = layer(torch.tensor([domain]))
    return weight[0] @ x + bias[0]


def plain_gru(from_input, from_state, state):
    reset, keep, _ = (from_input + from_state).sigmoid().chunk(3)
    return keep * state + (1 - keep) * (from_input[2 * D :] + reset * from_state[2 * D :]).tanh()


def plain_scores(model, sessions, now: int) -> torch.Tensor:
    after, going, gru = {-1: torch.zeros(D)}, {}, model.user_gru
    for domain, items in sorted(sessions, key=lambda session: max(session[1])):
        before, b = after[max(end for end in after if end < min(items))], after[max(after)]
        a = linear(model.opening, domain, before).tanh()
        for item in items.values():
            x = linear(model.entry, domain, torch.cat([vector(model.items, item), before]))
            x = (x + 1).relu() - 1
            a = plain_gru(linear(model.gru_input, domain, x), linear(model.gru_state, domain, a), a)
        x = (model.fuse(THETA[model.settings.fusion](a, b)) + 1).relu() - 1
        after[max(items)] = plain_gru(gru.weight_ih @ x + gru.bias_ih, gru.weight_hh @ b + gru.bias_hh, b)
        if now - max(items) <= 30:
            going[domain] = a, before
    b = after[max(after)]
    states = {d: going.get(d, (linear(model.opening, d, b).tanh(), b)) for d in (1, 2)}
    return torch.stack(
        [model.output(torch.cat(states[2 - item % 2])) @ vector(model.items, item) for item in range(1, 21)]
    )


@torch.no_grad()
def scores(model, timelines, minute: int) -> torch.Tensor:
    return model.score(model.encode(everyone(model, timelines, minute)), torch.arange(1, 21))


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize("now", [320, 500])
def test_scores_follow_the_formulas(fusion, now) -> None:
    model = two_domains(fusion=fusion)
    users = [OVERLAPPING, IN_TURN, [(2, {295: 8, 315: 2}), (1, {300: 1})]]
    found = scores(model, timelines_of(*map(events_of, users)), now)
    assert_close(found, torch.stack([plain_scores(model, sessions, now) for sessions in users]))


def test_only_the_newest_sessions_are_read() -> None:
    model = two_domains(sessions=2)
    assert_close(scores(model, timelines_of(events_of(IN_TURN)), 320)[0], plain_scores(model, IN_TURN[2:], 320))


@pytest.mark.parametrize("edges", [[150], [215], [3, 205, 215, 305]], ids=str)
def test_the_memory_carries_the_state_over_window_edges_even_inside_a_session(edges) -> None:
    model, timelines = two_domains(), timelines_of(events_of(IN_TURN))
    for edge in edges:
        data = TrainingData(timelines, np.zeros(1, int), np.zeros(0, int), START + edge * MINUTE, SamePeriod())
        timelines = Finetune(model, model.settings, np.random.default_rng(0)).remember(data)
    # With the first session gone from the timeline, only the memory can know of it.
    found = scores(model, timelines.without(np.array([1, 3])), 320)[0]
    assert_close(found, plain_scores(model, IN_TURN, 320), atol=3e-3, rtol=0)
    assert (found - plain_scores(model, IN_TURN[1:], 320)).abs().max() > 0.02


def sessions_of(events) -> list[list[int]]:
    recent = timelines_of(events).latest(np.zeros(1, int), 0).recent(50)
    items = cut_sessions(recent, recent["weight"] > 0, 30 * MINUTE).items
    return [one.tolist() for one in np.split(items.values, items.offsets[1:-1])]


def test_a_session_with_no_id_ends_after_the_gap() -> None:
    assert sessions_of(events_of([(1, {0: 1, 30: 2, 61: 3})])) == [[1, 2], [3]]


def test_an_id_holds_a_session_together_and_sessions_come_as_they_end() -> None:
    rows = [(0, 1, 7), (1, 2, 9), (2, 3, 7), (3, 4, 9), (500, 5, 7)]
    assert sessions_of([{"minute": m, "item": i, "session": s} for m, i, s in rows]) == [[2, 4], [1, 3, 5]]


def test_a_long_session_keeps_its_newest_items() -> None:
    assert sessions_of(in_a_row(*range(1, 20))) == [list(range(20 - SESSION_ITEMS, 20))]


@torch.no_grad()
def test_top1_max_with_negatives_from_all_domains() -> None:
    model, coming = two_domains(), timelines_of(events_of([(2, {400: 8})])).events.values[None]
    r = plain_scores(model, IN_TURN, 320)
    negatives = [13, 14, 15]
    total = sum(r[j - 1].exp() for j in negatives)
    wanted = sum(r[j - 1].exp() / total * ((r[j - 1] - r[7]).sigmoid() + (r[j - 1] ** 2).sigmoid()) for j in negatives)
    interests = model.encode(everyone(model, timelines_of(events_of(IN_TURN)), 320))
    found = model.loss(interests, Targets(torch.tensor([[8]]), torch.ones(1, 1), coming, torch.tensor(negatives)))
    assert_close(found[0, 0], wanted)


def test_new_domains_and_shared_items_are_learned_without_a_rebuild() -> None:
    model = two_domains()
    domains = model.domains.add([f"shop {n}" for n in range(30)])
    users = [[{"domain": d, "item": i, "minute": i} for i in (1, 2, 3)] for d in (*domains, domains[4])]
    timelines = timelines_of(*users)
    data = TrainingData(timelines, np.arange(len(timelines.time)), np.zeros(0, int), START + 60 * MINUTE, SamePeriod())
    Finetune(model, model.settings, np.random.default_rng(0)).learn(data, 3)
    assert model.gru_input.own.vectors.data[domains].any(1).all()
    assert model.item_domains.data[1:4].tolist() == [domains[4]] * 3
