"""KGPATLS against its formulas, and the sample of the graph that it reads."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from freshrec import Freshrec, backtest
from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import interest_dtype
from freshrec.pipeline.models.base import Targets
from freshrec.pipeline.models.graph import Graph
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.pipeline.models.planted import (
    SMALL,
    D,
    everyone,
    in_a_row,
    planted_graph,
    planted_log,
    random_model,
    randomise,
    timelines_of,
    vector,
)

# The items from i13 on are outside the graph.
TRIPLES = [(f"i{n}", "genre", f"e:g{n % 3}") for n in range(1, 13)]
TRIPLES += [(f"i{n}", "actor", f"e:a{n * m % 7}") for n in range(1, 9) for m in (1, 2) if m == 1 or n != 7]
TRIPLES += [("i1", "sequel", "i2")]


def extend(graph: Graph, triples) -> Graph:
    graph.extend(*map(list, zip(*triples, strict=True)))
    return graph


def edges_of(graph: Graph, name: str) -> list[tuple[str, str]]:
    edges = graph.edges.data[graph.entities.find([name])[0]]
    return [(graph.relations.names[r], graph.entities.names[tail]) for r, tail, _ in edges if tail]


def with_graph(**changes):
    model = random_model("kgpatls", graph_neighbours=3, **changes)
    extend(model.graph, TRIPLES)
    randomise(model)
    model.has_ratings.fill_(True)
    model.least_liked.fill_(4)
    return model


def plain_entity(model, u, name: str, layers: int, own=0) -> torch.Tensor:
    graph = model.graph
    if not layers:
        return own + vector(model.entities, graph.entities.find([name])[0])
    total, logits = plain_entity(model, u, name, layers - 1, own), []
    for relation, tail in edges_of(graph, name):
        r, e = vector(model.relations, graph.relations.find([relation])[0]), plain_entity(model, u, tail, 0)
        preference = F.leaky_relu(model.preference @ (u * (1 + r) * e) + model.preference_bias, 0.2)
        logits.append(u @ r if model.settings.neighbour_weight == "relation" else preference)
    for pi, (_, tail) in zip(torch.tensor(logits).softmax(0), edges_of(graph, name), strict=True):
        total = total + pi * plain_entity(model, u, tail, layers - 1)
    return (model.layers[layers - 1] @ total + model.layer_biases[layers - 1]).tanh()


def plain_logits(model, events, stored, item: int) -> torch.Tensor:
    def verdict(event) -> torch.Tensor:
        return model.verdict * (0 if "rating" not in event else 1 if event["rating"] >= 4 else -1)

    u = stored + sum(vector(model.items, event["item"]) + verdict(event) for event in events) / len(events)

    def through_graph(item: int) -> torch.Tensor:
        return plain_entity(model, u, f"i{item}", model.settings.hops, vector(model.items, item))

    v = through_graph(item)
    recent = [through_graph(one["item"]) + verdict(one) for one in events[::-1][: model.settings.short_term]]
    a = torch.tensor([F.leaky_relu(model.attention(torch.cat([one, v])), 0.2) for one in recent]).softmax(0)
    short = sum((share * one for share, one in zip(a, recent, strict=True)), torch.zeros(D))
    fused = model.mlp(torch.cat([u, short]))
    return torch.stack([(fused[:D] + u + short) @ v, fused[D:] @ v])


def remembering(timelines, stored):
    """The first user has a memory."""
    memory = np.zeros(1, interest_dtype(D))
    memory["vector"] = stored
    return timelines.with_memories(Ragged.from_owners(np.zeros(1, int), memory, len(timelines.users)))


@pytest.mark.parametrize(
    "changes",
    [{}, {"hops": 2}, {"hops": 3}, {"neighbour_weight": "relation"}, {"short_term": 0}, {"short_term": 2}],
    ids=str,
)
@torch.no_grad()
def test_logits_follow_the_formulas_in_and_outside_the_graph(changes) -> None:
    model, users = with_graph(**changes), [in_a_row(3, 14, 1, 9), in_a_row(2)]
    users[0][2]["rating"], users[0][3]["rating"] = 2, 4
    stored, items = [torch.arange(D) / 8, torch.zeros(D)], [1, 7, 12, 15]
    interests = model.encode(everyone(model, remembering(timelines_of(*users), stored[0])))
    found = model.logits(interests, torch.tensor(items))
    for user, events in enumerate(users):
        assert_close(found[user], torch.stack([plain_logits(model, events, stored[user], i) for i in items]))


@torch.no_grad()
def test_loss_is_cross_entropy_of_click_negative_and_rating() -> None:
    model, events = with_graph(), in_a_row(3, 14)
    coming = [{"item": 5, "minute": 5, "rating": 5}, {"item": 6, "minute": 6, "rating": 3}, *in_a_row(7)]
    records = timelines_of(coming).events.values[None]
    targets = Targets(torch.tensor([[5, 6, 7]]), torch.ones(1, 3), records, torch.tensor([10, 11, 16]))
    p = {item: plain_logits(model, events, 0, item).sigmoid() for item in (5, 6, 7, 10, 11, 16)}
    chances = [p[5][0] * (1 - p[10][0]) * p[5][1], p[6][0] * (1 - p[11][0]) * (1 - p[6][1]), p[7][0] * (1 - p[16][0])]
    found = model.loss(model.encode(everyone(model, timelines_of(events))), targets)
    assert_close(found[0], -torch.stack(chances).log())


def test_training_starts_from_the_memory_and_hides_it_from_older_examples() -> None:
    model, stored = with_graph(), torch.arange(D) / 8
    timelines = remembering(timelines_of(in_a_row(1, 2), in_a_row(3)), stored)
    model.start(np.arange(1, 4), timelines, np.random.default_rng(0))
    assert_close(model.remember(everyone(model, timelines)).vectors[:, 0], torch.stack([stored, 0 * stored]))
    queries = timelines.at(np.ones(40, int))
    memory = model.train().histories(queries, np.arange(40) < 20).memory.vectors[:, 0]
    assert not memory[20:].any()
    assert 3 < (memory[:20] == stored).all(1).sum() < 17


def test_an_entity_keeps_every_relation_before_a_second_edge_of_any() -> None:
    triples = [("i1", "actor", f"e:{n}") for n in range(50)] + [("i1", "genre", "e:g"), ("e:d", "made", "i1")]
    found = edges_of(extend(Graph(Tables(), 4), triples), "i1")
    assert sorted(relation for relation, _ in found) == ["<made", ">actor", ">actor", ">genre"]


def test_the_sample_is_the_same_in_whatever_instalments_the_graph_comes() -> None:
    whole, grown = extend(Graph(Tables(), 2), TRIPLES), Graph(Tables(), 2)
    for start in (2, 0, 1):
        extend(grown, TRIPLES[start::3])
    names = whole.entities.names[1:]
    assert [edges_of(grown, name) for name in names] == [edges_of(whole, name) for name in names]


def test_the_graph_may_grow_between_refreshes(sqlite_url) -> None:
    log = planted_log().sort("timestamp")
    with Freshrec(SMALL.replace(db=sqlite_url, model="kgpatls", update="finetune", base_epochs=1)) as rec:
        for triples, events in zip(planted_graph().iter_slices(40), log.iter_slices(800), strict=True):
            rec.graph(triples)
            rec.ingest(events)
            (version,) = rec.refresh(flush=True)
        with rec.store.read() as conn:
            graph = LoadedVersion.load(conn, version, rec.settings).weights.model.graph
    assert version.root == 1
    assert [edges_of(graph, name) for name in ("i1", "i70")] == [[(">genre", "e:1")], [(">genre", "e:2")]]


def test_the_backtest_shows_that_it_learns_ratings_which_popularity_cannot_tell() -> None:
    settings = SMALL.replace(base_epochs=12)
    result = backtest(
        planted_log(), graph=planted_graph(), compare="kgpatls+fpskd", window="1d", last=1, settings=settings
    )
    clicks = {contender.name: contender.clicks for contender in result.contenders}
    assert min(clicks["kgpatls+fpskd"].values()) > 0.8
    assert len(clicks["kgpatls+fpskd"]) == len(clicks["popular"]) == 4
    assert max(clicks["popular"].values()) < 0.6
    assert clicks["item kNN"] == {}
