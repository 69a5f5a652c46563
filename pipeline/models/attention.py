"""Causal attention over a user's events, with time gaps: the sequence part of the transformer model.

    event   x_j = e_j + gap(t_j - t_j-1) + rating(r_j) + type(k_j)
    query   h = 0.3 x_newest + pause(now - t_newest), which sees only the events strictly before `now`
    layer   a_j = softmax_j(W_q LN(h) . x_j + u log(rank_j) + v log(1 + age_j)), with u and v read from h
            h += W_o sum_j a_j x_j;  h += FFN(LN(h))

All layers and heads share the events as keys and values. So an old event costs one look-up however deep the network
is, a refresh's time follows its new events, and a request runs the layers for one position.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array, distinct
from freshrec.pipeline.models.base import MASKED
from freshrec.pipeline.models.embedding import spread
from freshrec.pipeline.settings.units import MINUTE, SECOND

_TRAITS = _GAPS, _RATINGS, _TYPES = 20, 12, 61
_FIRST_ROWS = np.array([[0], [_GAPS], [_GAPS + _RATINGS]])
# Adam moves each weight at about the same pace, so a factor on a large matrix slows it, and keeps it from overfitting.
_SLOW, _SLOWER = 0.3, 0.1


@dataclass(frozen=True)
class Events:
    """Sequences, newest first."""

    embedded: Tensor  # [B, S, d]
    records: Array  # [B, S] of EVENT
    real: Array  # [B, S]


class Layer(nn.Module):
    """It starts as a mean of recent items, over a short span in the first head and a long one in the last."""

    def __init__(self, d: int, heads: int) -> None:
        super().__init__()
        self.query, self.up = nn.Linear(d, heads * (d + 2)), nn.Linear(d, 2 * d)
        self.output, self.down = nn.Parameter(torch.zeros(heads * d, d)), nn.Parameter(torch.zeros(2 * d, d))
        self.head_weights = nn.Parameter(torch.full((heads, 1, 1), 1 / heads))
        with torch.no_grad():
            self.query.bias.view(heads, -1).zero_()[:, -2] = torch.linspace(-1.5, -0.3, heads)

    def forward(self, h: Tensor, tokens: Tensor, distance: Tensor, unseen: Tensor) -> Tensor:
        """h [B, T, d], tokens [B, S, d], distance [2, B, T, 1, S], unseen [B, T, 1, S]."""
        (b, t, d), s = h.shape, tokens.shape[1]
        query, by_rank, by_age = self.query(_SLOW * F.layer_norm(h, (d,))).view(b, t, -1, d + 2).split([d, 1, 1], 3)
        logits = (query.reshape(b, -1, d) @ tokens.mT).view(b, t, -1, s) + unseen
        attention = logits.addcmul(by_rank, distance[0]).addcmul(by_age, distance[1]).softmax(3)
        output = (self.head_weights * torch.eye(d, device=h.device)).flatten(0, 1).add(self.output, alpha=_SLOW)
        h = h.add((attention.view(b, -1, s) @ tokens).view(b, t, -1) @ output)
        fed: Tensor = self.up(F.layer_norm(h, (d,))).relu_() @ self.down
        return h.add(fed, alpha=_SLOWER)


class CausalAttention(nn.Module):
    def __init__(self, d: int, layers: int, heads: int, history: int) -> None:
        super().__init__()
        self.traits, self.pauses = nn.Parameter(torch.zeros(sum(_TRAITS), d)), nn.Parameter(torch.zeros(_GAPS, d))
        self.layers, self._history = nn.ModuleList(Layer(d, heads) for _ in range(layers)), history

    def forward(self, events: Events, now: Array, visible: Array) -> Tensor:
        """[B, T, d]: the state at each of the times `now` [B, T], from the events that are `visible` [B, T, S]."""
        time, tokens = np.ascontiguousarray(events.records["time"]), self._tokens(events)
        seen = events.real[:, None] & visible
        rank, newest = seen.cumsum(2, dtype=np.float32), seen.argmax(2)
        seen &= rank <= self._history
        last = np.take_along_axis(time, newest, 1)
        age = np.maximum(last[..., None] - time[:, None], 0).astype(np.float32) / MINUTE
        distance = self._tensor(np.stack([np.log(np.maximum(rank, 1)), 0.2 * np.log1p(age)])[:, :, :, None])
        unseen = self._tensor(~seen[:, :, None] * np.float32(MASKED))

        h = spread(tokens.flatten(0, 1), self._tensor(newest + np.arange(len(time))[:, None] * time.shape[1]))
        h = spread(self.pauses, self._tensor(_bucket(now - last))).add(h, alpha=0.3)
        for layer in self.layers:
            h = layer(h, tokens, distance, unseen)
        return h * self._tensor(seen.any(2, keepdims=True))

    def _tokens(self, events: Events) -> Tensor:
        records = events.records
        # An example's targets are padded in the middle of its sequence, so the event before is the next that is there.
        times = np.where(records["item"] > 0, records["time"], 0)
        before = np.zeros_like(times)
        np.maximum.accumulate(times[:, :0:-1], 1, out=before[:, -2::-1])
        rating = np.nan_to_num(records["rating"].astype(np.float32) + 1).clip(0, _RATINGS - 1).astype(np.int64)
        combined = np.ravel_multi_index((_bucket(times - before), rating, records["type"] % _TYPES), _TRAITS)
        # Few combinations occur, so each is added up once.
        kinds, kind = distinct(combined, _GAPS * _RATINGS * _TYPES)
        traits = spread(self.traits, self._tensor(np.unravel_index(kinds, _TRAITS) + _FIRST_ROWS)).sum(0)
        return spread(traits, self._tensor(kind)) + events.embedded

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.traits.device)


def _bucket(elapsed: Array) -> Array:
    """The first bucket is for under two seconds, and each further one is e times as wide."""
    buckets: Array = np.log1p(np.maximum(elapsed, 0).astype(np.float32) / SECOND).astype(np.int64).clip(max=_GAPS - 1)
    return buckets
