"""IMSR (Wang and Shen, ICDE 2023): detect new interests, project, retain the old ones, trim."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from freshrec.pipeline.data.arrays import Array, Ragged, concatenate, draw, spans
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.models.base import MASKED, UNBORN, Histories, Interests
from freshrec.pipeline.settings.updates import ImsrSettings
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.updates.base import Finetune
from freshrec.pipeline.updates.examples import TrainingBatch, TrainingData

_SHARPNESS = 5.0
_RIDGE = 1e-4
_REFERENCE_EVENTS = 20
_EVENTS_AT_ONCE = 2048


class Imsr(Finetune):
    needs = frozenset({"interest vectors"})
    keeps_memory = True
    settings: ImsrSettings

    def prepare(self, data: TrainingData) -> TrainingData:
        if self.settings.detect == "off":
            return data
        users = self.detect(data)
        self.metrics["new_interest_users"] = len(users)
        return replace(data, timelines=self._with_seeds(data.timelines, users))

    def detect(self, data: TrainingData) -> Array:
        """The users whose new items none of their stored interests claims."""
        timelines, settings = data.timelines, self.settings
        users, first = np.unique(timelines.owner[data.fresh], return_index=True)
        stop = data.fresh[first]
        count = np.minimum(stop - timelines.events.offsets[users], _REFERENCE_EVENTS)
        _, reference = self._claims(timelines, spans(stop - count, count))
        owner, claims = self._claims(timelines, data.fresh)
        if not len(reference) or not len(claims):
            return users[:0]
        # The items that the memories were made from show what a claim looks like at this model's scale.
        threshold = np.quantile(reference, settings.detect_quantile)
        events = np.bincount(owner)
        if settings.detect == "mean":
            fires = np.bincount(owner, claims) < threshold * events
        else:
            # A busy user collects unclaimed items by chance, so the count must also be well above chance.
            unclaimed = np.bincount(owner, claims <= threshold)
            chance = np.median((unclaimed / np.maximum(events, 1))[events > 0]).clip(settings.detect_quantile)
            fires = unclaimed >= np.maximum(settings.detect_items, chance * events + 2 * np.sqrt(chance * events))
        users = np.flatnonzero(fires)
        with_room: Array = users[timelines.memories.lengths[users] < settings.max_interests]
        return with_room

    def loss(self, batch: TrainingBatch) -> Tensor:
        histories = batch.histories
        interests = self._projected(self.model.encode(histories), histories)
        loss = self.task_loss(interests, batch)
        if self.settings.retain and (width := histories.new.shape[1]):
            targets = self.model.items(batch.targets.items).mT  # [B, d, T]
            weights = (histories.memory.mask & ~histories.new)[..., None] * batch.targets.weights[:, None]
            before = (histories.memory.vectors @ targets).detach().sigmoid()
            now = interests.vectors[:, :width] @ targets
            retainer = F.binary_cross_entropy_with_logits(now, before, weights, reduction="sum")
            loss = loss + self.settings.retain * retainer
        return loss

    def memory(self, histories: Histories) -> Interests:
        interests = self.model.remember(histories)
        if not self.settings.project or not histories.new.any():
            return interests
        # Each new vector that survives joins the old ones, so that two copies of one interest do not both stay.
        vectors, mask = interests.vectors.clone(), interests.mask.clone()
        basis = histories.memory.vectors * ~histories.new[..., None]
        for slot in histories.new.any(0).nonzero().flatten().tolist():
            new, whole = histories.new[:, slot], vectors[:, slot]
            rest = orthogonal_part(whole[:, None], basis)[:, 0]
            stays = new & (rest.norm(dim=1) > self.settings.trim * whole.norm(dim=1))
            mask[:, slot] &= stays | ~new
            vectors[stays, slot] = basis[stays, slot] = rest[stays]
        return Interests(vectors, mask)

    def _projected(self, interests: Interests, histories: Histories) -> Interests:
        if not self.settings.project or not histories.new.any():
            return interests
        rows = histories.new.any(1).nonzero().flatten()
        new, own = histories.new[rows][..., None], interests.vectors[rows]
        rest = orthogonal_part(own, histories.memory.vectors[rows] * ~new)
        return replace(interests, vectors=interests.vectors.index_copy(0, rows, torch.where(new, rest, own)))

    @torch.no_grad()
    def _claims(self, timelines: Timelines, positions: Array) -> tuple[Array, Array]:
        """The owner of each event that can be judged, and how firmly one of their interests claims it."""
        model, owner = self.model, timelines.owner[positions]
        judged = model.items.trained(timelines.item[positions]) & (timelines.influence[positions] > 0)
        judged &= timelines.memories.lengths[owner] > 0
        positions = positions[judged][np.argsort(timelines.memories.lengths[owner[judged]], kind="stable")]

        def claims(part: Array) -> Array:
            stored, held = timelines.memories.padded(timelines.owner[part])
            memory = Interests(model.tensor(stored["vector"]).float(), model.tensor(held))
            return claim(memory, model.items(model.tensor(timelines.item[part]))).cpu().numpy()

        parts = [positions[start : start + _EVENTS_AT_ONCE] for start in range(0, len(positions), _EVENTS_AT_ONCE)]
        return timelines.owner[positions], np.concatenate([np.zeros(0, np.float32), *ranks.shared_out(claims, parts)])

    def _with_seeds(self, timelines: Timelines, users: Array) -> Timelines:
        """Append random vectors. Made from the new items, they would show training its own targets."""
        memories, settings = timelines.memories, self.settings
        own = memories.take(users)
        owner = np.repeat(
            np.arange(len(users)), np.minimum(settings.new_interests, settings.max_interests - own.lengths)
        )
        slot = np.arange(len(owner)) - np.searchsorted(owner, owner) + own.lengths[owner]
        seeds = np.zeros(len(owner), memories.values.dtype)
        seeds["born"] = UNBORN
        seeds["vector"] = (
            draw(timelines.user_hash[users[owner], None], slot[:, None], np.arange(self.model.settings.dimension)) - 0.5
        )
        owners = np.concatenate([own.owners, owner])
        order = np.argsort(owners, kind="stable")
        grown = Ragged.from_owners(owners[order], concatenate([own.values, seeds]).take(order), len(users))
        return timelines.with_memories(memories.replaced(users, grown))


def claim(memory: Interests, items: Tensor) -> Tensor:
    """[B]: logsumexp(s) - mean(s) - ln K, the divergence of an item's [B, d] assignment from the uniform one.

    s is a sharpened cosine, cut off at 0, beside as many null interests. Without those, an item that all
    interests claim alike would look the same as one that none claims.
    """
    products = (F.normalize(items, dim=1)[:, None] @ memory.vectors.mT)[:, 0]
    cosine = products / memory.vectors.norm(dim=2).clamp(min=1e-12)
    mask = memory.mask.repeat(1, 2)
    s = F.pad(_SHARPNESS * cosine.clamp(min=0), (0, cosine.shape[1])) * mask
    count = mask.sum(1)
    return s.masked_fill(~mask, MASKED).logsumexp(1) - s.sum(1) / count - count.log()


def orthogonal_part(vectors: Tensor, basis: Tensor) -> Tensor:
    """r = h - M (M'M + eps I)^-1 M' h for vectors [B, N, d] and a basis [B, K, d], which may have zero rows."""
    unit = F.normalize(basis, dim=2)
    gram = unit @ unit.mT + _RIDGE * torch.eye(basis.shape[1], device=basis.device)
    rest: Tensor = vectors - torch.linalg.solve(gram, unit @ vectors.mT).mT @ unit
    return rest
