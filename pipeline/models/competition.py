"""Interest slots that compete for a history's items, so that each stands for another taste.

A slot starts from its stored vector, or else from the item that the other slots explain least. Soft k-means on the
cosine then gives each item to its nearest slots. A slot that wins too little, or ends up like another, is dropped.
"""

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import Flags2, Floats3, add_scaled, add_unit, dot, helper, kernel
from freshrec.pipeline.models.base import Histories, Interests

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
    given = embedded, histories.mask, histories.memory.vectors, histories.memory.mask, histories.new
    found = _compete(count, *(np.ascontiguousarray(one.numpy(force=True)) for one in given))
    kept, shares, mask = (torch.from_numpy(one).to(embedded.device) for one in found)
    return Interests(torch.baddbmm(kept, shares, embedded), mask)


@helper
def _seed(centres: Array, old: Array, mask: Array, unit: Array, weight: Array) -> None:
    """Fill the free slots in turn, each with the most typical of the items that are still unexplained."""
    explained, unexplained = np.zeros(len(unit), np.float32), np.empty(len(unit), np.float32)
    for k in range(len(centres)):
        for n in range(len(unit) * old[k]):
            explained[n] = max(explained[n], dot(centres[k], unit[n]))
    for k in range(len(centres)):
        if old[k] or not mask[k]:
            continue
        mean, best, highest = np.zeros(unit.shape[1], np.float32), 0, 0.0
        for n in range(len(unit)):
            unexplained[n] = weight[n] * max(1 - explained[n], 0.01) ** 4
            add_scaled(mean, unexplained[n], unit[n])
        for n in range(len(unit)):
            typical = max(dot(mean, unit[n]), 1e-6) * unexplained[n]
            if typical > highest:
                best, highest = n, typical
        add_scaled(centres[k], np.float32(1), unit[best])
        for n in range(len(unit)):
            explained[n] = max(explained[n], dot(unit[best], unit[n]))


@helper
def _share_out(centres: Array, mask: Array, unit: Array, weight: Array, won: Array) -> None:
    """Write into `won` [K, L] the weight of each item that goes to each slot."""
    for n in range(len(unit)):
        total = np.float32(1)
        for k in range(len(centres)):
            won[k, n] = np.exp(np.float32(_SHARPNESS * (dot(centres[k], unit[n]) - _CLAIM))) if mask[k] else 0
            total += won[k, n]
        for k in range(len(centres)):
            won[k, n] *= weight[n] / total


@helper
def _drop_alike(unit: Array, mask: Array) -> None:
    """Take the slots that are like an earlier one out of the mask."""
    for k in range(len(mask) - 1, 0, -1):
        for earlier in range(k):
            if mask[k] and mask[earlier] and dot(unit[k], unit[earlier]) > _SAME_TASTE:
                mask[k] = False


@kernel
def _compete(
    count: int, embedded: Floats3, real: Flags2, memory: Floats3, held: Flags2, new: Flags2
) -> tuple[Array, Array, Array]:
    """What each slot keeps of its stored vector [B, K, d], each item's share in it [B, K, L], and the mask [B, K]."""
    (users, _, d), slots = embedded.shape, max(count, held.shape[1])
    kept, shares = np.zeros((users, slots, d), np.float32), np.zeros((users, slots, real.shape[1]), np.float32)
    masks = np.zeros((users, slots), np.bool_)
    for b in range(users):
        length, mask, won = real.shape[1], masks[b], shares[b]
        while length > 1 and not real[b, length - 1]:
            length -= 1
        unit, weight = np.zeros((length, d), np.float32), np.empty(length, np.float32)
        for n in range(length):
            add_unit(unit[n], embedded[b, n])
            weight[n] = real[b, n] * _RECENCY**n
        centres, old, competing = np.zeros((slots, d), np.float32), np.zeros(slots, np.bool_), np.zeros(slots, np.bool_)
        for k in range(slots):
            stored = k < held.shape[1] and held[b, k]
            old[k], mask[k] = stored and not new[b, k], stored or k < count
            competing[k] = mask[k]
            if old[k]:
                add_scaled(kept[b, k], np.float32(_STORED_MASS), memory[b, k])
                add_unit(centres[k], memory[b, k])
        _seed(centres, old, mask, unit, weight)

        mass, lengths, longest = np.zeros(slots, np.float32), np.zeros(slots, np.float32), np.float32(0)
        for last_round in (False, True):
            _share_out(centres, competing, unit, weight, won)
            centres = np.zeros((slots, d), np.float32)
            for k in range(slots):
                total, mass[k] = np.zeros(d, np.float32), 0
                add_scaled(total, np.float32(1), kept[b, k])
                for n in range(length * competing[k]):
                    add_scaled(total, won[k, n], embedded[b, n])
                    mass[k] += won[k, n]
                add_unit(centres[k], total)
                competing[k] = mask[k] = mask[k] and (old[k] or mass[k] > _LEAST_MASS or k == 0)
                mass[k] += _STORED_MASS * old[k] + _DOUBT
                lengths[k] = np.sqrt(dot(total, total)) / mass[k]
                longest = max(longest, lengths[k] * last_round)
            if not last_round:
                _drop_alike(centres, competing)

        for k in range(slots):
            mask[k] = mask[k] and lengths[k] > _FADED * longest
            for n in range(length):
                won[k, n] /= mass[k]
            for i in range(d):
                kept[b, k, i] /= mass[k]
        _drop_alike(centres, mask)
        found = False
        for k in range(slots):
            found |= mask[k]
        mask[0] |= not found
    return kept, shares, masks
