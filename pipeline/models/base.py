"""What every model reads, returns and must provide."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.models.embedding import USUAL_TRAINING, Embedding, RowTraining
from freshrec.pipeline.settings.models import ModelSettings

MASKED = -1e9
"""Stands for minus infinity in a softmax, and keeps a row with nothing in it finite."""
UNBORN = np.iinfo(np.int64).max
"""`born` of a vector that the present refresh has just added."""

type Need = Literal["graph", "domains"]
type Offer = Literal["interest vectors", "candidate scores"]


@dataclass(frozen=True)
class Interests:
    vectors: Tensor  # [B, K, d]
    mask: Tensor  # [B, K]

    def take(self, rows: Array) -> Interests:
        return Interests(self.vectors[rows], self.mask[rows])


@dataclass(frozen=True)
class Histories:
    """A batch of users as of a moment. Events are newest first."""

    items: Tensor  # [B, L]
    mask: Tensor  # [B, L]
    events: Array  # [B, L] of EVENT, for times, sessions and domains
    memory: Interests
    new: Tensor  # [B, K]: these vectors of the memory are seeds, which hold nothing yet
    queries: Queries


@dataclass(frozen=True)
class Targets:
    items: Tensor  # [B, T]
    weights: Tensor  # [B, T], 0 for padding
    events: Array  # [B, T] of EVENT
    negatives: Tensor  # [N], shared by the batch


class Model(nn.Module):
    """A model turns histories into vectors, and vectors into scores. The defaults are ComiRec's."""

    needs: ClassVar[frozenset[Need]] = frozenset()
    offers: ClassVar[frozenset[Offer]] = frozenset({"candidate scores"})
    keeps_memory: ClassVar[bool] = False
    """Whether the model has a state for each user under every update method."""
    target_weights: ClassVar[Array] = (0.55 ** np.arange(8)).astype(np.float32)
    """The weight of each of the events that follow an example's history."""
    reads_targets: ClassVar[bool] = False
    """Whether `loss` predicts each target from those before it. One example then serves a whole run of events."""
    item_training: ClassVar[RowTraining] = USUAL_TRAINING

    def __init__(self, tables: Tables, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.items = Embedding(tables, "items", settings.dimension, training=self.item_training)

    def encode(self, histories: Histories) -> Interests:
        raise NotImplementedError

    def remember(self, histories: Histories) -> Interests:
        """What to store as these users' memory."""
        return self.encode(histories)

    def score(self, interests: Interests, items: Tensor) -> Tensor:
        """[B, C] scores of `items`, which is [B, C] or, for the whole batch, [C]."""
        return self.affinities(interests, items).logsumexp(1)

    def retrieve(self, interests: Interests, items: Tensor) -> Tensor:
        """[B, C] scores of many items [C], to choose candidates by. They may be cheaper than `score`."""
        return self.affinities(interests, items).amax(1)

    def affinities(self, interests: Interests, items: Tensor) -> Tensor:
        """[B, K, C]: each interest's dot product with each item."""
        products = self.items.products(interests.vectors, items)
        return torch.where(interests.mask.unsqueeze(2), products, MASKED)

    def loss(self, interests: Interests, targets: Targets) -> Tensor:
        """[B, T]: sampled softmax. With negatives drawn by popularity, a score is affinity beyond popularity."""
        against = log_sum_exp(self.affinities(interests, targets.negatives).flatten(1))
        return F.softplus(against - self.score(interests, targets.items))

    def interests_in(self, encoded: Interests) -> Interests:
        """The vectors of `encode` that are interests, whose dot product with an item is an affinity. Here, none."""
        return Interests(encoded.vectors[:, :0], encoded.mask[:, :0])

    def nearest_interest(self, interests: Interests, items: Tensor) -> Array:
        """[B, C]: the number of each item's nearest interest. Those in the mask are numbered from 1."""
        nearest = self.affinities(interests, items).cpu().numpy().argmax(1)
        numbers: Array = interests.mask.cpu().numpy().cumsum(1)[np.arange(len(nearest))[:, None], nearest]
        return numbers

    def probes(self, encoded: Interests) -> Tensor:
        """[B, n, d]: the vectors that an index is searched with; zeros for none."""
        interests = self.interests_in(encoded)
        return interests.vectors * interests.mask[..., None]

    def indexable_rows(self) -> Array:
        """The items that an index can find by their dot product with an interest. Here, none."""
        return np.zeros(0, np.int64)

    def start(self, items: Array, timelines: Timelines, rng: np.random.Generator) -> None:
        """Get ready to train on these distinct items, and on users of these timelines."""
        self.items.start(items, rng)

    def extend_graph(self, heads: list[str], relations: list[str], tails: list[str]) -> None:
        """Take in new triples. Only a model that needs the graph is given any."""
        raise NotImplementedError

    def wide(self, queries: Queries) -> Array:
        """Whether each user has gained interests. A batch is padded to its widest user, so batch those together."""
        offsets = queries.timelines.memories.offsets
        wide: Array = offsets[queries.user + 1] - offsets[queries.user] > self.settings.interests
        return wide

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.items.anchor.device)

    def histories(self, queries: Queries, remembers: Array | bool = True) -> Histories:
        """The model's input. Where `remembers` is false the user's memory is left out."""
        events = queries.recent(self.settings.history)
        items = events["item"].astype(np.int64)
        mask = (events["weight"] > 0) & self.items.trained(items)
        if span := self.settings.history_window:
            mask &= events["time"] // span == events["time"][:, :1] // span
        stored, held = queries.timelines.memories.padded(queries.user)
        held = held & np.asarray(remembers)[..., None]
        width = int(held.sum(1).max(initial=0))
        stored, held = stored[:, :width], held[:, :width]
        memory = Interests(self.tensor(stored["vector"]).float() * self.tensor(held[..., None]), self.tensor(held))
        new = self.tensor(held & (stored["born"] == UNBORN))
        return Histories(self.tensor(items * mask), self.tensor(mask), events, memory, new, queries)


def log_sum_exp(scores: Tensor) -> Tensor:
    """Along the last axis, which is kept. The fused kernel is three times as fast as `logsumexp` and its gradient."""
    return scores[..., :1] - scores.log_softmax(-1)[..., :1]
