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

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Events2,
    Flags2,
    Flags3,
    Floats2,
    Longs2,
    floats,
    helper,
    kernel,
    longs,
    records,
)
from freshrec.pipeline.models.base import MASKED
from freshrec.pipeline.models.embedding import spread
from freshrec.pipeline.settings.units import MINUTE, SECOND

_TRAITS = _GAPS, _RATINGS, _TYPES = 20, 12, 61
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

    def forward(self, h: Tensor, tokens: Tensor, rank: Tensor, age: Tensor, unseen: Tensor) -> Tensor:
        """h [B, T, d] and tokens [B, S, d]. The others are [B, T, 1, S]."""
        (b, t, d), s = h.shape, tokens.shape[1]
        query, by_rank, by_age = self.query(_SLOW * F.layer_norm(h, (d,))).view(b, t, -1, d + 2).split([d, 1, 1], 3)
        logits = (query.reshape(b, -1, d) @ tokens.mT).view(b, t, -1, s) + unseen
        attention = logits.addcmul(by_rank, rank).addcmul(by_age, age).softmax(3)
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
        own, shape = records(events.records), (*now.shape, events.real.shape[1])
        kinds, kind = _traits(own, floats(events.records["rating"]), longs(events.records["type"]))
        tokens = spread(spread(self.traits, self._tensor(kinds)).sum(0), self._tensor(kind)) + events.embedded
        visible = np.ascontiguousarray(np.broadcast_to(visible, shape))
        distance, unseen, newest, pause, any_seen = _sight(
            own, np.ascontiguousarray(events.real), longs(now), visible, self._history
        )
        np.log(distance, out=distance)
        distance[1] *= 0.2

        h = spread(self.pauses, self._tensor(pause)).add(spread(tokens.flatten(0, 1), self._tensor(newest)), alpha=0.3)
        given = tokens, self._tensor(distance[0]), self._tensor(distance[1]), self._tensor(unseen * np.float32(MASKED))
        for layer in self.layers:
            h = layer(h, *given)
        return h * self._tensor(any_seen)

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.traits.device)


@helper
def _bucket(elapsed: int) -> int:
    """The first bucket is for under two seconds, and each further one is e times as wide."""
    return min(int(np.log1p(np.float32(max(elapsed, 0)) / np.float32(SECOND))), _GAPS - 1)


@kernel
def _traits(events: Events2, ratings: Floats2, types: Longs2) -> tuple[Array, Array]:
    """The distinct combinations [3, n] of a gap, a rating and a type, as rows of the traits; and each event's [B, S].

    Few combinations occur, so each is added up once.
    """
    numbers, count = np.zeros((_GAPS, _RATINGS, _TYPES), np.int16), 0
    kinds, kind = np.empty((events.size, 3), np.int64), np.empty(events.shape, np.int64)
    for b in range(len(events)):
        before = 0
        for n in range(events.shape[1] - 1, -1, -1):
            # An example's targets are padded in the middle of its sequence, so the event before may be further off.
            time = events[b, n]["time"] if events[b, n]["item"] else 0
            gap, event_type, before = _bucket(time - before), types[b, n] % _TYPES, max(before, time)
            rating = int(min(ratings[b, n] + 1, _RATINGS - 1)) if ratings[b, n] > -1 else 0
            if not numbers[gap, rating, event_type]:
                kinds[count, 0], kinds[count, 1], kinds[count, 2] = gap, _GAPS + rating, _GAPS + _RATINGS + event_type
                count += 1
                numbers[gap, rating, event_type] = count
            kind[b, n] = numbers[gap, rating, event_type] - 1
    return kinds[:count].T, kind


@kernel
def _sight(
    events: Events2, real: Flags2, now: Longs2, visible: Flags3, history: int
) -> tuple[Array, Array, Array, Array, Array]:
    """What each query [B, T] sees.

    For each event [B, T, 1, S]: its rank among those seen, and 1 plus its minutes before the newest; and whether it
    is unseen. Then the newest event's flat place, the bucket of the pause since it, and whether there is any.
    """
    users, queries, length = visible.shape
    distance = np.empty((2, users, queries, 1, length), np.float32)
    unseen, any_seen = np.empty((users, queries, 1, length), np.bool_), np.empty((users, queries, 1), np.bool_)
    newest, pause = np.empty(now.shape, np.int64), np.empty(now.shape, np.int64)
    for b in range(users):
        for t in range(queries):
            first, rank = 0, 0
            while first < length and not (real[b, first] and visible[b, t, first]):
                first += 1
            any_seen[b, t, 0], first = first < length, first % length
            last = events[b, first]["time"]
            newest[b, t], pause[b, t] = b * length + first, _bucket(now[b, t] - last)
            for n in range(length):
                seen = real[b, n] & visible[b, t, n]
                rank += seen
                unseen[b, t, 0, n] = not seen or rank > history
                distance[0, b, t, 0, n] = max(rank, 1)
                distance[1, b, t, 0, n] = 1 + max(last - events[b, n]["time"], 0) / MINUTE
    return distance, unseen, newest, pause, any_seen
