"""FPSKD (Gu et al., 2022): replay the best and the worst predicted exemplars, and distil on the best."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.models.base import Interests, Model, Targets
from freshrec.pipeline.models.odds import CLICK, LIKE, RatingModel, log_odds
from freshrec.pipeline.settings.updates import FpskdSettings
from freshrec.pipeline.updates.baselines import RandomReplay
from freshrec.pipeline.updates.examples import Examples, TrainingBatch, TrainingData

_NEGATIVES = 64
_EXEMPLARS_AT_ONCE = 1024
_TARGETS = 4


@dataclass(frozen=True)
class Teacher:
    """The previous model's answers on some exemplars. A copy of the model would cost the whole catalogue."""

    positions: Array
    items: Tensor  # [E, C]: each one's targets, then as many other items
    weights: Tensor  # [E, C]
    chances: Tensor  # [E, C, 1 or 2]
    negatives: Tensor  # [R]

    def __getitem__(self, rows: Array) -> Teacher:
        return Teacher(self.positions[rows], self.items[rows], self.weights[rows], self.chances[rows], self.negatives)

    def loss(self, model: Model, interests: Interests) -> Tensor:
        """Cross-entropy of the model's chances against the teacher's, for one row of interests each."""
        student = log_odds(model, interests, self.items, self.negatives)
        return F.binary_cross_entropy_with_logits(student, self.chances, self.weights[..., None], reduction="sum")


class Fpskd(RandomReplay):
    settings: FpskdSettings

    def __init__(self, model: Model, settings: FpskdSettings, rng: np.random.Generator) -> None:
        super().__init__(model, settings, rng)
        self.chosen: Array = np.zeros(0, np.int64)
        self.teacher: Teacher | None = None
        self.weight = 0.0

    def prepare(self, data: TrainingData) -> TrainingData:
        if not (size := self.replay_size(data)):
            return data
        teacher, distance = self.examine(data)
        ranked = np.argsort(distance)[: int(np.isfinite(distance).sum())]
        size = min(size, len(ranked))
        well = round(size * self.settings.accurate_share)
        accurate, inaccurate = np.sort(ranked[:well]), ranked[::-1][: size - well]
        self.chosen = np.sort(data.past[np.concatenate([accurate, inaccurate])])
        self.weight = self.distillation_weight(data)
        self.teacher = teacher[accurate] if well and self.weight else None
        self.metrics |= {"accurate": well, "inaccurate": size - well, "distillation": self.weight}
        return data

    def replay_size(self, data: TrainingData) -> int:
        """Never more than half of the pool, or there would be nothing to choose."""
        return min(super().replay_size(data), len(data.past) // 2)

    def replay(self, data: TrainingData) -> Array:
        return self.chosen

    def distillation_weight(self, data: TrainingData) -> float:
        """ADER's lambda_0 sqrt(old items / all items * exemplars / new examples), over the items trained on."""
        items = np.unique(data.timelines.item[np.concatenate([data.fresh, self.chosen])])
        examples = len(data.fresh) / self.settings.stride
        old = self.model.items.trained(items).mean()
        return self.settings.distillation * float(np.sqrt(old * len(self.chosen) / examples))

    @torch.no_grad()
    def examine(self, data: TrainingData) -> tuple[Teacher, Array]:
        """The model's answers on the whole pool, and each exemplar's distance: NaN if it has no target."""
        model, pool = self.model, data.past
        examples = Examples(model, data, pool, self.settings)
        negatives = examples.negatives(pool, self.rng)[:_NEGATIVES]
        items, weights, chances, distances = [], [], [], []
        for part in np.array_split(pool, -(-len(pool) // _EXEMPLARS_AT_ONCE)):
            batch = examples.batch(data.timelines.at(part), part, negatives, True)
            targets = _first(batch.targets)
            others = model.tensor(self.rng.choice(negatives, tuple(targets.items.shape)))
            items.append(torch.cat([targets.items, others], 1))
            weights.append(targets.weights.repeat(1, 2))
            interests = model.encode(batch.histories)
            chances.append(log_odds(model, interests, items[-1], targets.negatives).sigmoid())
            distances.append(self._distance(chances[-1][:, :_TARGETS], targets))
        teacher = Teacher(pool, torch.cat(items), torch.cat(weights), torch.cat(chances), model.tensor(negatives))
        return teacher, torch.cat(distances).cpu().numpy()

    def _distance(self, chances: Tensor, targets: Targets) -> Tensor:
        """[B]: |label - chance|, averaged over the targets. The label is the rating, if that is learned."""
        distance = 1 - chances[..., CLICK]
        if isinstance(self.model, RatingModel):
            liked = self.model.liked(targets.events)
            distance = torch.where(liked.isnan(), distance, (liked - chances[..., LIKE]).abs())
        return (distance * targets.weights).sum(1) / targets.weights.sum(1)

    def loss(self, batch: TrainingBatch) -> Tensor:
        interests = self.model.encode(batch.histories)
        loss = self.task_loss(interests, batch)
        if self.teacher is None or not batch.replayed:
            return loss
        _, rows, known = np.intersect1d(batch.positions, self.teacher.positions, return_indices=True)
        if not len(rows):
            return loss
        return loss + self.weight * self.teacher[known].loss(self.model, interests.take(rows))


def _first(targets: Targets) -> Targets:
    """An exemplar is judged by its nearest targets, which carry most of its weight."""
    first = slice(None), slice(_TARGETS)
    return replace(targets, items=targets.items[first], weights=targets.weights[first], events=targets.events[first])
