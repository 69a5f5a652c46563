"""ComiRec (Cen et al., KDD 2020): interests by self-attention, or by dynamic routing."""

import torch
from torch import Tensor, nn

from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.models.base import Histories, Interests
from freshrec.pipeline.models.embedding import spread
from freshrec.pipeline.models.slots import MultiInterest
from freshrec.pipeline.settings.models import ModelSettings

ROUNDS = 3


class ComiRecSA(MultiInterest):
    """A = softmax over positions of W2' tanh(W1 E) + recency + the user's query;  V = E A."""

    def __init__(self, tables: Tables, settings: ModelSettings) -> None:
        super().__init__(tables, settings)
        d = settings.dimension
        self.attention = nn.Sequential(nn.Linear(d, d // 2), nn.Tanh(), nn.Linear(d // 2, settings.interests + 1))

    def encode(self, histories: Histories) -> Interests:
        vectors, inverse = self.items.unique(histories.items)  # [U, d], [B, L]
        embedded = spread(vectors, inverse)  # [B, L, d]
        slots = self.slots(histories, embedded)
        logits = spread(self.attention(vectors)[:, slots.head], inverse).mT  # [B, K, L]
        pooled = self.pool(logits + slots.recency + slots.pull, embedded, self.readable(histories), slots)
        return self.finish(pooled, slots.mask)


class ComiRecDR(MultiInterest):
    """Capsule routing with one shared W, as IMSR uses it: the stored vectors seed the routing logits."""

    def __init__(self, tables: Tables, settings: ModelSettings) -> None:
        super().__init__(tables, settings)
        self.map = nn.Parameter(torch.eye(settings.dimension))
        # With a shared W and equal logits all capsules would stay the same. These are drawn once and stored.
        self.first_logits = nn.Parameter(torch.randn(settings.interests + 1, settings.history))
        # A squashed vector is shorter than 1, too short for a softmax over thousands of items.
        self.scale = nn.Parameter(torch.tensor(2.0))

    def active(self, histories: Histories, mask: Tensor) -> Tensor:
        """[B, K]: the capsules that take part."""
        return mask

    def encode(self, histories: Histories) -> Interests:
        vectors, inverse = self.items.unique(histories.items)
        x = spread(vectors @ self.map, inverse)  # [B, L, d]
        slots = self.slots(histories, x)
        mask, readable = self.active(histories, slots.mask), self.readable(histories)
        b = self.first_logits[slots.head, : x.shape[1]].detach() + slots.pull  # [B, K, L]

        def capsules(b: Tensor) -> Tensor:
            c = b.masked_fill(~mask[..., None], -1e4).log_softmax(1)
            return squash(self.pool(c + slots.recency, x, readable, slots))  # [B, K, d]

        with torch.no_grad():
            agreement = torch.zeros(())
            for _ in range(ROUNDS - 1):
                agreement = agreement + capsules(b + agreement) @ x.mT
        return self.finish(self.scale * capsules(b + agreement), mask)


def squash(s: Tensor) -> Tensor:
    squared = s.square().sum(-1, keepdim=True)
    return s * (squared + 1e-12).sqrt() / (1 + squared)
