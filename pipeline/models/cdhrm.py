"""CDHRM (Wang et al., Neurocomputing 2020): a session GRU for each domain, under one user GRU."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array, Ragged, rank_in_run
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.models.base import Histories, Interests, Model, Targets
from freshrec.pipeline.models.embedding import Embedding, spread
from freshrec.pipeline.models.sessions import Sessions, cut_sessions
from freshrec.pipeline.settings.models import CdhrmSettings, Fusion

FUSIONS: dict[Fusion, Callable[[Tensor, Tensor], list[Tensor]]] = {
    "concat": lambda a, b: [a, b],
    "product": lambda a, b: [a * b],
    "mixed": lambda a, b: [a, a * b],
    "all": lambda a, b: [a, b, a * b],
}
# Adagrad's steps are sized for embeddings, and would wreck a weight matrix.
_OWN_SCALE = 0.03

type Affine = tuple[Tensor, Tensor]
"""A weight and a bias."""


class DomainLinear(nn.Module):
    """A linear map for each domain, as a row added to a common map: a new domain may come at any time."""

    def __init__(self, tables: Tables, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        self.common = nn.Linear(inputs, outputs)
        self.own = Embedding(tables, name, outputs * (inputs + 1), of="domains")

    def forward(self, domains: Tensor) -> Affine:
        """[D, outputs, inputs] and [D, outputs]."""
        weight, bias = (_OWN_SCALE * self.own(domains)).tensor_split([self.common.weight.numel()], 1)
        return self.common.weight + weight.unflatten(1, self.common.weight.shape), self.common.bias + bias


class Cdhrm(Model):
    """`encode` gives one vector for each domain, which scores that domain's items.

    The memory is the user's state b after the sessions that were over at their last event. The others may
    go on in the next window, so they are read again from the timeline.
    """

    needs = frozenset({"domains"})
    keeps_memory = True
    settings: CdhrmSettings

    def __init__(self, tables: Tables, settings: CdhrmSettings) -> None:
        super().__init__(tables, settings)
        d = settings.dimension
        self.domains = tables.vocabulary("domains")
        self.item_domains = tables.rows("model.item_domains", (), np.int16)
        self.opening = DomainLinear(tables, "opening", d, d)
        self.entry = DomainLinear(tables, "entry", 2 * d, d)
        self.gru_input = DomainLinear(tables, "gru_input", d, 3 * d)
        self.gru_state = DomainLinear(tables, "gru_state", d, 3 * d)
        self.fuse = nn.Linear(d * len(FUSIONS[settings.fusion](torch.zeros(()), torch.zeros(()))), d)
        self.user_gru = nn.GRUCell(d, d)
        self.output = nn.Linear(2 * d, d)
        self._start_as_averages()

    @torch.no_grad()
    def _start_as_averages(self) -> None:
        """Set weights so that a is a running average of items, and b one of sessions.

        From random weights the GRUs take thousands of steps to learn even that, and a window has tens.
        """
        d = self.settings.dimension
        eye = torch.eye(d)
        for parameter in self.parameters():
            parameter.mul_(0.1)
        for weight in (self.entry.common.weight, self.fuse.weight):
            weight[:, :d] += eye
        for weight in (self.gru_input.common.weight, self.user_gru.weight_ih):
            weight[2 * d :] += 2 * eye
        self.user_gru.bias_ih[d : 2 * d] += 1  # The update gate: b is slower to forget.
        self.opening.common.weight += 0.5 * eye
        self.output.weight += eye.repeat(1, 2)

    def encode(self, histories: Histories) -> Interests:
        sessions = self._unread(histories).newest(self.settings.sessions)
        last, before, b = self._read(histories, sessions)  # [S, d], [S, d], [B, d]
        weight, bias = self.opening(self.tensor(np.arange(len(self.domains))))
        a = (torch.einsum("bi,doi->bdo", b, weight) + bias).tanh()  # [B, D, d], as a new session would start
        states = torch.cat([a, b[:, None].expand_as(a)], 2).flatten(0, 1)
        # Where a domain's newest session is still going on, it is that session's turn to predict.
        going = np.flatnonzero(histories.queries.now[sessions.query] - sessions.end <= self.settings.session_gap)
        going = going[::-1]
        places, newest = np.unique(
            sessions.query[going] * len(self.domains) + sessions.domain[going], return_index=True
        )
        current = torch.cat([last, before], 1)[self.tensor(going[newest])]
        states = states.index_copy(0, self.tensor(places), current).unflatten(0, a.shape[:2])
        vectors = self.output(F.dropout(states, self.settings.dropout, self.training))
        return Interests(vectors, torch.ones_like(vectors[..., 0], dtype=torch.bool))

    def remember(self, histories: Histories) -> Interests:
        sessions = self._unread(histories)
        over = sessions.end < histories.events["time"][sessions.query, 0] - self.settings.session_gap
        b = self._read(histories, sessions.where(over))[2][:, None]
        return Interests(b, torch.ones_like(b[..., 0], dtype=torch.bool))

    def _unread(self, histories: Histories) -> Sessions:
        """The sessions that the memory does not hold. It is dated by the last event before it was made."""
        gap, queries = self.settings.session_gap, histories.queries
        sessions = cut_sessions(histories.events, histories.mask.cpu().numpy(), gap)
        made = queries.timelines.memories.padded(queries.user, 1)[0]["born"][:, 0]
        remembers = histories.memory.mask.any(1).cpu().numpy()
        return sessions.where(~remembers[sessions.query] | (sessions.end >= made[sessions.query] - gap))

    def _read(self, histories: Histories, sessions: Sessions) -> tuple[Tensor, Tensor, Tensor]:
        """Each session's last state a and the b that it started from, and each user's b after them all."""
        present, domain = np.unique(sessions.domain, return_inverse=True)
        layers = (self.opening, self.entry, self.gru_input, self.gru_state)
        maps = [list(zip(*layer(self.tensor(present)), strict=True)) for layer in layers]
        vectors, inverse = self.items.unique(self.tensor(sessions.items.values))
        items = Ragged(sessions.items.offsets, inverse.cpu().numpy())
        states = [histories.memory.vectors.sum(1)]  # b after 0, 1, 2, ... sessions: [B, d] each
        lasts, befores = [states[0][:0]], [states[0][:0]]
        # All users' n-th sessions run together, a domain at a time, longest first as a packed GRU wants them.
        order = np.lexsort((-items.lengths, domain, sessions.turn))
        for turn in _runs(order, sessions.turn):
            users = sessions.query[turn]
            started = sessions.follows[turn] * len(states[0]) + users
            before = spread(torch.cat(states), self.tensor(started))
            groups = _runs(turn, domain)
            a = torch.cat(
                [
                    self._session([one[domain[group[0]]] for one in maps], vectors, items.take(group), b)
                    for group, b in zip(groups, before.split([len(group) for group in groups]), strict=True)
                ]
            )
            b = spread(states[-1], self.tensor(users))
            b = self.user_gru(_relu(self.fuse(torch.cat(FUSIONS[self.settings.fusion](a, b), 1))), b)
            states.append(states[-1].index_copy(0, self.tensor(users), b))
            lasts.append(a)
            befores.append(before)
        back = self.tensor(np.argsort(order))
        return spread(torch.cat(lasts), back), spread(torch.cat(befores), back), states[-1]

    def _session(self, maps: list[Affine], vectors: Tensor, items: Ragged, b: Tensor) -> Tensor:
        """[S, d]: a_0 = tanh(W0 b + c0);  a_n = GRU(ReLU(Ws [e_n ; b] + cs), a_n-1), to the last item."""
        opening, entry, (w_input, b_input), (w_state, b_state) = maps
        step = rank_in_run(items.owners)
        packed = np.argsort(step, kind="stable")
        e, own = spread(vectors, self.tensor(items.values[packed])), self.tensor(items.owners[packed])
        x = _relu(F.linear(torch.cat([e, spread(b, own)], 1), *entry))
        _, a = torch.gru(
            x, torch.from_numpy(np.bincount(step)), F.linear(b, *opening).tanh()[None],
            [w_input, w_state, b_input, b_state],
            has_biases=True, num_layers=1, dropout=0.0, train=self.training, bidirectional=False,
        )  # fmt: skip
        return a[0]

    def score(self, interests: Interests, items: Tensor) -> Tensor:
        domains = self.item_domains.data.take(items.cpu().numpy())
        if items.dim() == 2:
            return self._score_in(interests, items, domains)
        order = np.argsort(domains, kind="stable")
        groups = _runs(order, domains)
        embedded = self.items(items[self.tensor(order)]).split([len(group) for group in groups])
        scores = [interests.vectors[:, int(domains[g[0]])] @ e.T for g, e in zip(groups, embedded, strict=True)]
        return torch.cat([interests.vectors[:, 0, :0], *scores], 1)[:, self.tensor(np.argsort(order))]

    def retrieve(self, interests: Interests, items: Tensor) -> Tensor:
        return self.score(interests, items)

    def _score_in(self, interests: Interests, items: Tensor, domains: Array) -> Tensor:
        places = np.arange(len(domains))[:, None] * interests.vectors.shape[1] + domains
        scores: Tensor = (spread(interests.vectors.flatten(0, 1), self.tensor(places)) * self.items(items)).sum(2)
        return scores

    def loss(self, interests: Interests, targets: Targets) -> Tensor:
        own = self._score_in(interests, targets.items, targets.events["domain"])
        return top1_max(own, self.score(interests, targets.negatives))

    def start(self, items: Array, timelines: Timelines, rng: np.random.Generator) -> None:
        """An item that is in several domains is scored in the one where these users met it most."""
        super().start(items, timelines, rng)
        domains = timelines.events.values["domain"]
        met = np.isin(timelines.item, items) & (domains > 0)
        pairs, counts = np.unique(timelines.item[met].astype(np.int64) << 16 | domains[met], return_counts=True)
        pairs = pairs[np.lexsort((-counts, pairs >> 16))]
        pairs = pairs[rank_in_run(pairs >> 16) == 0]
        self.item_domains.write(pairs >> 16, pairs & 0xFFFF)


def top1_max(targets: Tensor, negatives: Tensor) -> Tensor:
    """[B, T]: sum_j softmax(r)_j (sigmoid(r_j - r_target) + sigmoid(r_j^2)), for negatives r [B, N]."""
    s = negatives.softmax(1)[..., None]
    return ((negatives[:, None] - targets[..., None]).sigmoid() @ s + negatives.square().sigmoid()[:, None] @ s)[..., 0]


def _relu(z: Tensor) -> Tensor:
    """ReLU(z + 1) - 1. The biases on either side absorb the shift, and small vectors pass with both signs."""
    return z.clamp(min=-1)


def _runs(places: Array, keys: Array) -> list[Array]:
    """`places`, split wherever their key changes."""
    return np.split(places, np.flatnonzero(np.diff(keys[places])) + 1) if len(places) else []
