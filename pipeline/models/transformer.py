"""The default model: a causal transformer's state h for what comes next, beside interests v_k for lasting tastes.

score   h . e + w logsumexp_k(s v_k . e)
loss    a sampled softmax for h at every event, and a smaller one for the interests
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array, concatenate, distinct
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.models.attention import CausalAttention, Events
from freshrec.pipeline.models.base import MASKED, Histories, Interests, Model, Targets, log_sum_exp
from freshrec.pipeline.models.competition import compete
from freshrec.pipeline.models.embedding import RowTraining
from freshrec.pipeline.settings.models import TransformerSettings

_AHEAD = 0.3
"""A state also learns the events after its own target, each with this much of the weight of the one before."""
_SLOT_LOSS = 0.3
_SLOT_SCORE = 0.3


@dataclass(frozen=True)
class Encoded(Interests):
    events: Events
    now: Array  # [B]
    state: Tensor | None
    """[B, 1, d]. None in training, where `loss` makes a state for each target."""

    def take(self, rows: Array) -> Encoded:
        events = Events(self.events.embedded[rows], self.events.records[rows], self.events.real[rows])
        return Encoded(self.vectors[rows], self.mask[rows], events, self.now[rows], None)


class Transformer(Model):
    offers = frozenset({"interest vectors", "candidate scores"})
    target_weights = np.ones(24, np.float32)
    reads_targets = True
    item_training = RowTraining(scale=0.025, caution=8.0)
    settings: TransformerSettings

    def __init__(self, tables: Tables, settings: TransformerSettings) -> None:
        super().__init__(tables, settings)
        self.attention = CausalAttention(settings.dimension, settings.layers, settings.heads, settings.history)
        self.scale = nn.Parameter(torch.tensor(1.5))

    def encode(self, histories: Histories) -> Encoded:
        embedded = self.items(histories.items)
        slots = compete(histories, embedded, self.settings.interests)
        events = Events(embedded, histories.events, histories.mask.cpu().numpy())
        encoded = Encoded(slots.vectors, slots.mask, events, histories.queries.now, None)
        return encoded if self.training else replace(encoded, state=self._state(encoded))

    def remember(self, histories: Histories) -> Interests:
        return compete(histories, self.items(histories.items), self.settings.interests)

    def score(self, interests: Interests, items: Tensor) -> Tensor:
        products = self.items.products(torch.cat([self._state(interests), interests.vectors], 1), items)
        logits = torch.addcmul(MASKED * ~interests.mask.unsqueeze(2), self.scale, products[:, 1:])
        # This is `logsumexp`, which is several times slower where slots are masked.
        return products[:, 0].add(logits.amax(1) - logits.log_softmax(1).amax(1), alpha=_SLOT_SCORE)

    def retrieve(self, interests: Interests, items: Tensor) -> Tensor:
        """With the interests' mean in their place, one product is enough."""
        weights = interests.mask[:, None] * (_SLOT_SCORE * self.scale / interests.mask.sum(1).view(-1, 1, 1))
        return self.items.products(torch.baddbmm(self._state(interests), weights, interests.vectors), items)[:, 0]

    def probes(self, encoded: Interests) -> Tensor:
        return torch.cat([self._state(encoded), super().probes(encoded)], 1)

    def loss(self, interests: Interests, targets: Targets) -> Tensor:
        """Each target is predicted from all that came strictly before it, the example's earlier targets too."""
        assert isinstance(interests, Encoded)
        real, count = targets.weights > 0, targets.items.numel()
        vectors = self.items(torch.cat([targets.items.flatten(), targets.negatives]))
        wanted, negatives = vectors[:count].view(*real.shape, -1), vectors[count:]
        events, now = _joined(wanted, targets, interests.events), targets.events["time"]
        # The user's own items are no negatives. The blend, not the model, decides whether they come again.
        own = MASKED * self.tensor(_among(targets.negatives.cpu().numpy(), events.records["item"]))[:, None]

        visible = events.records["time"][:, None] < now[..., None]  # [B, T, S]
        states = self._dropped(self.attention(self._thinned(events), now, visible))  # [B, T, d]
        places = torch.arange(real.shape[1], device=real.device)
        ahead = (_AHEAD ** (places - places[:, None]).clamp(min=0)).triu() * real[..., None]  # [B, state, target]
        next_loss = (F.softplus(log_sum_exp(states @ negatives.T + own) - states @ wanted.mT) * ahead).sum(1)

        slots, absent = self.scale * self._dropped(interests.vectors), MASKED * ~interests.mask[..., None]
        against = log_sum_exp((slots @ negatives.T + absent + own).flatten(1))
        return next_loss + _SLOT_LOSS * F.softplus(against - (slots @ wanted.mT + absent).logsumexp(1))

    def interests_in(self, encoded: Interests) -> Interests:
        return encoded

    def indexable_rows(self) -> Array:
        return self.items.trained_rows()

    def _state(self, encoded: Interests) -> Tensor:
        assert isinstance(encoded, Encoded)
        if encoded.state is not None:
            return encoded.state
        state: Tensor = self.attention(encoded.events, encoded.now[:, None], np.ones((1, 1, 1), bool))
        return state

    def _thinned(self, events: Events) -> Events:
        if not self.training:
            return events
        return replace(events, real=events.real & (torch.rand(events.real.shape).numpy() >= self.settings.dropout))

    def _dropped(self, vectors: Tensor) -> Tensor:
        rate = self.settings.dropout
        return vectors * ((torch.rand_like(vectors) >= rate) / (1 - rate)) if self.training else vectors


def _joined(wanted: Tensor, targets: Targets, history: Events) -> Events:
    """The targets and then the history, newest first."""
    count, real = wanted.shape[1], (targets.weights > 0).cpu().numpy()[:, ::-1]
    records = concatenate([targets.events[:, ::-1], history.records], axis=1)
    records["item"][:, :count] *= real
    return Events(torch.cat([wanted.flip(1), history.embedded], 1), records, np.hstack([real, history.real]))


def _among(items: Array, histories: Array) -> Array:
    """[B, N]: whether each of the items [N] is in each history [B, S]."""
    rows, places = distinct(np.concatenate([items, histories.ravel()]), max(items.max(), histories.max()) + 1)
    table = np.zeros((len(histories), len(rows)), bool)
    np.put_along_axis(table, places[len(items) :].reshape(histories.shape), True, 1)
    return table.take(places[: len(items)], 1)
