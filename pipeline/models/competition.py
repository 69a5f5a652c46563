"""Interest slots that compete for a history's items, so that each stands for another taste.

A slot starts from its stored vector, or else from the item that the other slots explain least. Soft k-means on the
cosine then gives each item to its nearest slots. A slot that wins too little, or ends up like another, is dropped.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from freshrec.pipeline.models.base import MASKED, Histories, Interests

_SHARPNESS = 12.0
_RECENCY = 0.98
_SAME_TASTE = 0.6
"""Two slots with a larger cosine are one interest."""
_LEAST_MASS = 1.2
"""A slot without a stored vector needs more than one item's weight."""
_STORED_MASS = 3.0
"""A stored vector weighs as much as this many of the newest items."""
_DOUBT = 0.3
"""Added to each slot's mass. It shortens the vector of a slot that has little evidence, until it has faded."""
_FADED = 0.15
_CLAIM = 0.1
"""The cosine of a null slot, which takes the items that are like no interest."""


def compete(histories: Histories, embedded: Tensor, count: int) -> Interests:
    """At least `count` slots for the history's vectors [B, L, d]. Gradients pass through the last mean only."""
    memory = histories.memory
    spare = max(count - memory.mask.shape[1], 0)
    new, held = F.pad(histories.new, (0, spare)), F.pad(memory.mask, (0, spare))
    old, slots = held & ~new, torch.arange(held.shape[1], device=held.device)
    stored = F.pad(memory.vectors, (0, 0, 0, spare)) * old[..., None]  # [B, K, d]
    kept = _STORED_MASS * old[..., None]  # [B, K, 1]

    with torch.no_grad():
        unit = F.normalize(embedded, dim=2)
        weight = (histories.mask * _RECENCY ** torch.arange(unit.shape[1], device=unit.device))[:, None]  # [B, 1, L]
        mask = held | (slots < count)
        centres = _seeds(F.normalize(stored, dim=2), mask & ~old, unit, weight)
        won = _won(centres, mask, unit, weight)
        centres = torch.baddbmm(kept * stored, won, embedded)
        mask &= old | (won.sum(2) > _LEAST_MASS) | (slots == 0)
        centres = F.normalize(centres, dim=2)
        won = _won(centres, _distinct(centres, mask), unit, weight)
    vectors = torch.baddbmm(kept * stored, won, embedded) / (won.sum(2, keepdim=True) + kept + _DOUBT)

    with torch.no_grad():
        length = vectors.norm(dim=2)
        mask &= (length > _FADED * length.amax(1, keepdim=True)) & (old | (won.sum(2) > _LEAST_MASS) | (slots == 0))
        mask = _distinct(F.normalize(vectors, dim=2), mask)
        mask[:, 0] |= ~mask.any(1)
    return Interests(vectors, mask)


def _seeds(centres: Tensor, free: Tensor, unit: Tensor, weight: Tensor) -> Tensor:
    """Fill the free slots [B, K] in turn, each with the most typical of the items that are still unexplained."""
    if not (slots := free.any(0).nonzero().flatten().tolist()):
        return centres
    explained = (centres @ unit.mT).amax(1, keepdim=True).clamp_(min=0)  # [B, 1, L]
    rows, cosines = torch.arange(len(unit), device=unit.device), unit @ unit.mT  # [B, L, L]
    for slot in slots:
        unexplained = weight * (1 - explained).clamp_(min=0.01).square_().square_()
        best = ((unexplained @ cosines).clamp_(min=1e-6) * unexplained)[:, 0].argmax(1)
        centres[:, slot] += unit[rows, best] * free[:, slot, None]
        explained = torch.maximum(explained, (cosines[rows, best] * free[:, slot, None])[:, None])
    return centres


def _won(centres: Tensor, mask: Tensor, unit: Tensor, weight: Tensor) -> Tensor:
    """[B, K, L]: the weight of each item that goes to each slot."""
    cosines = (centres @ unit.mT).masked_fill_(~mask[..., None], MASKED)
    return (_SHARPNESS * F.pad(cosines, (0, 0, 0, 1), value=_CLAIM)).softmax(1)[:, :-1] * weight


def _distinct(unit: Tensor, mask: Tensor) -> Tensor:
    """The mask without the slots that are like an earlier one."""
    alike = (unit @ unit.mT > _SAME_TASTE).tril_(-1) & mask[:, None]  # [B, K, K]
    return mask & ~alike.any(2)
