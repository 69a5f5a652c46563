"""KGPATLS (Gu et al., 2022): attention over a knowledge graph, with long- and short-term interest."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.models.base import MASKED, Histories, Interests, Targets
from freshrec.pipeline.models.embedding import Embedding, spread
from freshrec.pipeline.models.graph import Graph
from freshrec.pipeline.models.odds import CLICK, LIKE, RatingModel, least_liked
from freshrec.pipeline.settings.models import KgpatlsSettings

_SLOPE = 0.2
_NODES_AT_ONCE = 1 << 14
# The share of examples that are trained without the user's own vector. That vector is fitted to the targets that it
# helps to predict, and a new user has none, so the model must not lean on it.
_USER_DROPOUT = 0.5


class Kgpatls(RatingModel):
    """`encode` gives the long-term vector u, followed by the short-term items after the graph layers."""

    needs = frozenset({"graph"})
    keeps_memory = True
    settings: KgpatlsSettings
    least_liked: Tensor
    has_ratings: Tensor

    def __init__(self, tables: Tables, settings: KgpatlsSettings) -> None:
        super().__init__(tables, settings)
        d = settings.dimension
        self.graph = Graph(tables, settings.graph_neighbours)
        self.entities = Embedding(tables, "entities", d, of="entities")
        self.relations = Embedding(tables, "relations", d, of="relations")
        self.preference, self.preference_bias = nn.Parameter(torch.ones(d)), nn.Parameter(torch.zeros(()))
        self.layers = nn.Parameter(torch.eye(d).repeat(settings.hops, 1, 1))
        self.layer_biases = nn.Parameter(torch.zeros(settings.hops, d))
        self.verdict = nn.Parameter(0.2 * torch.randn(d))  # Added to a liked item, taken from a disliked one.
        self.attention = nn.Linear(2 * d, 1)
        self.mlp = nn.Sequential(nn.Linear(2 * d, d // 2), nn.ReLU(), nn.Linear(d // 2, 2 * d))
        self.register_buffer("least_liked", torch.zeros(()))
        self.register_buffer("has_ratings", torch.tensor(False))

    def encode(self, histories: Histories) -> Interests:
        read = histories.mask
        if self.training:
            read = read & (torch.rand(read.shape, device=read.device) >= self.settings.dropout)
        shares = read / read.sum(1, keepdim=True).clamp(min=1)
        signs = (2 * self.liked(histories.events) - 1).nan_to_num()
        u = histories.memory.vectors.sum(1) + (shares[:, None] @ self.items(histories.items))[:, 0]  # [B, d]
        u = u + (shares * signs).sum(1, keepdim=True) * self.verdict
        last = slice(self.settings.short_term)
        recent = self.represent(u, histories.items[:, last]) + signs[:, last, None] * self.verdict  # [B, L, d]
        return Interests(torch.cat([u[:, None], recent], 1), F.pad(read[:, last], (1, 0), value=True))

    def represent(self, u: Tensor, items: Tensor) -> Tensor:
        """[B, C, d]: v' = tanh(W (v + sum_e pi(v, e) e) + b), in layers from the farthest hop inwards."""
        nodes = self.graph.entities_of(items.cpu().numpy())  # [B, M], where M = C N^hop
        sums, weights = [], []
        for hop in range(self.settings.hops):
            relations, tails, places = self.graph.neighbours(nodes)  # [P], [P], [B, M, N]
            e, edges = self.entities(self.tensor(tails)), self.tensor(places)
            pi = self._weigh(u, self.relations(self.tensor(relations)), e, edges, self.tensor(tails > 0))
            v = self.entities(self.tensor(nodes)) + (0 if hop else self.items(items))
            around = F.embedding_bag(edges.flatten(0, 1), e, per_sample_weights=pi.flatten(0, 1), mode="sum")
            sums.append(v + around.view_as(v))
            weights.append(pi)
            nodes = tails[places].reshape(len(nodes), -1)
        for weight, bias in zip(self.layers, self.layer_biases, strict=True):
            levels = [F.linear(total, weight, bias).tanh() for total in sums]
            sums = [
                v + (pi[..., None] * e.view(*pi.shape, v.shape[2])).sum(2)
                for v, pi, e in zip(levels, weights, levels[1:], strict=False)
            ]
        return levels[0]

    def _weigh(self, u: Tensor, r: Tensor, e: Tensor, edges: Tensor, real: Tensor) -> Tensor:
        """[B, M, N]: pi = softmax act(w . (u * r * e) + b), or KGCN's softmax u . r. Zero for no edge."""
        if self.settings.neighbour_weight == "relation":
            logits = (u @ r.T).gather(1, edges.flatten(1))
        else:
            # A relation's row holds r - 1, so that an untrained one lets u * e through.
            logits = (u @ (self.preference * (1 + r) * e).T).gather(1, edges.flatten(1))
            logits = F.leaky_relu(logits + self.preference_bias, _SLOPE)
        return _softmax(logits.view_as(edges), spread(real, edges))

    def logits(self, interests: Interests, items: Tensor) -> Tensor:
        items = items.expand(len(interests.vectors), -1)
        nodes = max(1, len(items)) * self.settings.graph_neighbours ** (self.settings.hops - 1)
        parts = items.split(max(1, _NODES_AT_ONCE // nodes), 1)
        return torch.cat([self._logits(interests, part) for part in parts], 1)

    def _logits(self, interests: Interests, items: Tensor) -> Tensor:
        """u_s = sum_l softmax_l act(w_a . [v_l ; v] + b_a) v_l;  u_f = MLP([u ; u_s]);  u_f . v."""
        u, recent = interests.vectors[:, :1], interests.vectors[:, 1:]  # [B, 1, d], [B, L, d]
        v = self.represent(u[:, 0], items)  # [B, C, d]
        of_recent, of_candidate = self.attention.weight[0].chunk(2)
        pairs = (recent @ of_recent)[:, None] + (v @ of_candidate)[..., None] + self.attention.bias
        short = _softmax(F.leaky_relu(pairs, _SLOPE), interests.mask[:, None, 1:]) @ recent  # [B, C, d]
        click, like = self.mlp(torch.cat([u.expand_as(short), short], 2)).chunk(2, 2)
        # The way round the MLP lets clicks be learned in the few steps that a window has.
        return torch.stack([((click + u + short) * v).sum(2), (like * v).sum(2)], 2)

    def retrieve(self, interests: Interests, items: Tensor) -> Tensor:
        """The score with both attentions made uniform, so that the graph layers run once for all users."""
        u, read = interests.vectors[:, 0], interests.mask[:, 1:]
        short = (_softmax(read * 0.0, read)[:, None] @ interests.vectors[:, 1:])[:, 0]
        click: Tensor = self.mlp(torch.cat([u, short], 1)).chunk(2, 1)[CLICK]
        return (click + u + short) @ self.represent(u.new_zeros(1, u.shape[1]), items[None])[0].T

    def loss(self, interests: Interests, targets: Targets) -> Tensor:
        """Binary cross-entropy of each target, of a negative of its own, and of its rating if it has one."""
        # Every candidate goes through the graph, so an example stops where the pass's next one starts.
        items = targets.items[:, : self.settings.stride]
        count = items.shape[1]
        turns = torch.arange(items.numel(), device=items.device).view_as(items) % len(targets.negatives)
        own, negative = self.logits(interests, torch.cat([items, targets.negatives[turns]], 1)).chunk(2, 1)
        liked = self.liked(targets.events[:, :count])
        rating = F.binary_cross_entropy_with_logits(own[..., LIKE], liked.nan_to_num(), reduction="none")
        loss = F.softplus(-own[..., CLICK]) + F.softplus(negative[..., CLICK]) + rating * ~liked.isnan()
        return F.pad(loss, (0, targets.items.shape[1] - count))

    def liked(self, events: Array) -> Tensor:
        ratings = self.tensor(events["rating"]).float()
        return torch.where(ratings.isnan() | ~self.has_ratings, torch.nan, ratings >= self.least_liked)

    def extend_graph(self, heads: list[str], relations: list[str], tails: list[str]) -> None:
        self.graph.extend(heads, relations, tails)

    def start(self, items: Array, timelines: Timelines, rng: np.random.Generator) -> None:
        """Users' vectors are trained in a table that no version stores, and go back into their memories."""
        super().start(items, timelines, rng)
        users = Embedding(Tables(), "users", self.settings.dimension, of="users")
        rows = users.vocabulary.add([str(user) for user in range(len(timelines.users))])
        users.vectors.write(rows[timelines.memories.owners], timelines.memories.values["vector"])
        self.users = users.to(self.items.anchor.device)
        if not self.has_ratings:
            least = least_liked(timelines.events.values["rating"], self.settings.liked_rating)
            self.least_liked.fill_(least or 0)
            self.has_ratings.fill_(least is not None)

    def histories(self, queries: Queries, remembers: Array | bool = True) -> Histories:
        histories = super().histories(queries, remembers)
        if not self.training:
            return histories
        known = remembers & (torch.rand(len(queries)).numpy() >= _USER_DROPOUT)
        return replace(histories, memory=self._in_training((queries.user + 1) * known))

    def remember(self, histories: Histories) -> Interests:
        return self._in_training(histories.queries.user + 1)

    def _in_training(self, rows: Array) -> Interests:
        ids = self.tensor(rows[:, None].astype(np.int64))
        return Interests(self.users(ids), ids > 0)


def _softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis; all zeros where nothing is in the mask."""
    return (logits + MASKED * ~mask).softmax(-1) * mask
