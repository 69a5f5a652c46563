"""The update methods that IMSR and FPSKD are measured against, beside plain fine-tuning."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.updates.base import Finetune
from freshrec.pipeline.updates.examples import TrainingData


class RandomReplay(Finetune):
    """Train on the window and on exemplars drawn at random."""

    keeps_exemplars = True

    def replay(self, data: TrainingData) -> Array:
        return np.sort(self.rng.permutation(data.past)[: self.replay_size(data)])

    def replay_size(self, data: TrainingData) -> int:
        """As many exemplars as a pass has new examples, so that the cost follows the window."""
        return min(len(data.past), -(-len(data.fresh) // self.settings.stride))


class Full(Finetune):
    """Train from nothing on all stored events, as a nightly job does."""

    retrains = True
