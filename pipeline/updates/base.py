"""Plain fine-tuning, which every other update method refines."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.data.arrays import Array, Ragged, concatenate, unique
from freshrec.pipeline.data.timelines import Queries, Timelines
from freshrec.pipeline.models.base import UNBORN, Histories, Interests, Model, Offer
from freshrec.pipeline.settings.updates import TrainingSettings
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.updates.examples import Examples, TrainingBatch, TrainingData
from freshrec.pipeline.updates.training import train

_USERS_AT_ONCE = 2048
_PASSES_AT_THE_CAP = 3
_FEW_EVENTS = 12_000


class Finetune:
    """Train on the window alone."""

    needs: ClassVar[frozenset[Offer]] = frozenset({"candidate scores"})
    keeps_memory: ClassVar[bool] = False
    keeps_exemplars: ClassVar[bool] = False
    retrains: ClassVar[bool] = False
    """Whether every refresh starts from nothing."""

    def __init__(self, model: Model, settings: TrainingSettings, rng: np.random.Generator) -> None:
        self.model, self.settings, self.rng = model, settings, rng
        self.metrics: dict[str, float] = {}

    def learn(self, data: TrainingData, epochs: int) -> Timelines:
        """Train the model, and return the timelines with the active users' new memories."""
        data = self.prepare(data)
        examples = Examples(self.model, data, self.replay(data), self.settings)
        events = data.quota.total if data.quota else len(examples.fresh)
        train(self.model, examples, self.loss, self.passes(epochs, max(events, 1)), self.rng)
        return self.remember(data)

    def remember_only(self, data: TrainingData) -> Timelines:
        """The same with no training."""
        self.model.start(np.zeros(0, np.int64), data.timelines, self.rng)
        return self.remember(data)

    def passes(self, epochs: int, events: int) -> int:
        """Many events need fewer passes than a few, and their time should not run away."""
        if self.model.reads_targets:  # Each pass makes a prediction for every event, not for one in `stride`.
            epochs = min(epochs, max(1, epochs // 2, epochs * _FEW_EVENTS // events))
        return min(epochs, _PASSES_AT_THE_CAP * self.settings.max_examples // events)

    def prepare(self, data: TrainingData) -> TrainingData:
        """Look at the data before the model is trained on it."""
        return data

    def replay(self, data: TrainingData) -> Array:
        """The ascending positions of the exemplars to learn from again."""
        return data.past[:0]

    def loss(self, batch: TrainingBatch) -> Tensor:
        return self.task_loss(self.model.encode(batch.histories), batch)

    def task_loss(self, interests: Interests, batch: TrainingBatch) -> Tensor:
        return (self.model.loss(interests, batch.targets) * batch.targets.weights).sum()

    def memory(self, histories: Histories) -> Interests:
        return self.model.remember(histories)

    def remember(self, data: TrainingData) -> Timelines:
        """The timelines with a new memory for each user who has a new event."""
        timelines, active = data.timelines, unique(data.timelines.owner[data.fresh])
        memories = Ragged.from_lengths(np.zeros(len(active), np.int64), timelines.memories.values[:0])
        if len(active) and (self.keeps_memory or self.model.keeps_memory):
            queries = timelines.as_of(active, data.end)
            order, size = np.lexsort((queries.length, self.model.wide(queries))), _USERS_AT_ONCE // ranks.count()
            parts = [queries[order[start : start + size]] for start in range(0, len(order), size)]
            lengths, values = zip(*ranks.shared_out(self._memories_of, parts), strict=True)
            active, memories = active[order], Ragged.from_lengths(np.concatenate(lengths), concatenate(values))
        return timelines.with_memories(timelines.memories.replaced(active, memories))

    @torch.no_grad()
    def _memories_of(self, queries: Queries) -> tuple[Array, Array]:
        """How many vectors each user's new memory has, and those vectors."""
        timelines, memory = queries.timelines, self.memory(self.model.histories(queries))
        mask = memory.mask.cpu().numpy()
        rows, held = timelines.memories.padded(queries.user, mask.shape[1])
        newest = timelines.time[queries.stop - 1][:, None]
        # An interest keeps its age. A model's own state is dated by the last event that it has read.
        ages = held & (rows["born"] != UNBORN) & (not self.model.keeps_memory)
        rows["born"] = np.where(ages, rows["born"], newest)
        rows["vector"][:, : mask.shape[1]] = memory.vectors.half().cpu().numpy()
        return mask.sum(1), rows[:, : mask.shape[1]].ravel().compress(mask.ravel())
