"""How a multi-interest model reads a user's memory: slot k stays the same interest from window to window."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.models.base import MASKED, Histories, Interests, Model
from freshrec.pipeline.settings.models import ModelSettings
from freshrec.pipeline.settings.units import MINUTE

_AVOIDANCE = 10.0


@dataclass(frozen=True)
class Slots:
    head: Tensor  # [K]: whose weights each slot uses; all that IMSR added share the last
    mask: Tensor  # [B, K]
    recency: Tensor  # [B, K, L] logits
    pull: Tensor | float  # [B, K, L] logits: the user's own query for each interest
    stored: Tensor  # [B, K, d]
    keep: Tensor  # [B, K, 1]: the logit of the stored vector, which competes with the items


class MultiInterest(Model):
    """The first slots start out short-sighted and the last long-sighted; training moves them from there."""

    offers = frozenset({"interest vectors", "candidate scores"})

    def __init__(self, tables: Tables, settings: ModelSettings) -> None:
        super().__init__(tables, settings)
        reach = torch.cat([torch.linspace(0, 1, settings.interests + 1)[1:], torch.ones(1)])
        ranks = torch.arange(settings.history).log1p()
        self.by_rank = nn.Parameter(-3 * (1 - reach)[:, None] * ranks)
        self.by_time = nn.Parameter(-0.2 * (1 - reach))
        self.pull = nn.Parameter(4 * reach**2)
        self.keep = nn.Parameter(8 * reach - 6)

    def interests_in(self, encoded: Interests) -> Interests:
        return encoded

    def indexable_rows(self) -> Array:
        return self.items.trained_rows()

    def slots(self, histories: Histories, embedded: Tensor) -> Slots:
        memory, first = histories.memory, self.settings.interests
        count = max(first, memory.mask.shape[1])
        numbers = torch.arange(count, device=embedded.device)
        head, spare = numbers.clamp(max=first), (0, count - memory.mask.shape[1])
        held, new, stored = (
            F.pad(memory.mask, spare),
            F.pad(histories.new, spare),
            F.pad(memory.vectors, (0, 0, *spare)),
        )
        old = held & ~new

        time = histories.events["time"]
        age = self.tensor(np.log1p((time[:, :1] - time).astype(np.float32) / MINUTE))
        recency = self.by_rank[head, : age.shape[1]] + self.by_time[head, None] * age[:, None]

        pull: Tensor | float = 0.0
        if memory.mask.shape[1]:
            items = embedded.detach()
            cosine = F.normalize(stored, dim=2) @ items.mT / items.norm(dim=2).clamp(min=1e-6)[:, None]
            # A new slot has only a random seed, so it looks for the items that no old interest claims.
            claim = (cosine * old[..., None]).amax(1, keepdim=True).clamp(min=0)
            pull = self.pull[head, None] * cosine - _AVOIDANCE * claim * new[..., None]
        keep = torch.where(old, self.keep[head], MASKED)[..., None]
        return Slots(head, held | (numbers < first), recency, pull, stored, keep)

    def readable(self, histories: Histories) -> Tensor:
        """[B, 1, L]: the history's mask, with some items dropped in training."""
        mask = histories.mask
        if self.training:
            kept = mask & (torch.rand(mask.shape, device=mask.device) >= self.settings.dropout)
            mask = torch.where(kept.any(1, keepdim=True), kept, mask)
        return mask[:, None]

    def pool(self, logits: Tensor, values: Tensor, readable: Tensor, slots: Slots) -> Tensor:
        """[B, K, d]: a softmax-weighted mean of the values [B, L, d] and of each slot's stored vector."""
        weights = torch.cat([logits.masked_fill(~readable, MASKED), slots.keep], 2).softmax(2)
        return torch.addcmul(weights[..., :-1] @ values, weights[..., -1:] * (slots.keep > MASKED), slots.stored)

    def finish(self, vectors: Tensor, mask: Tensor) -> Interests:
        if self.training:
            rate = self.settings.dropout
            vectors = vectors * ((torch.rand_like(vectors[:, :1]) >= rate) / (1 - rate))
        return Interests(vectors, mask)
