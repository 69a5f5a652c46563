"""MIND (Li et al., CIKM 2019): dynamic routing with as many capsules as the history can fill."""

import torch
from torch import Tensor

from freshrec.pipeline.models.base import Histories
from freshrec.pipeline.models.comirec import ComiRecDR


class Mind(ComiRecDR):
    def active(self, histories: Histories, mask: Tensor) -> Tensor:
        """K_u = max(1, min(K, log2 n)) capsules, and never fewer than the memory holds."""
        by_history = histories.mask.sum(1).clamp(min=2).log2().floor().clamp(max=self.settings.interests)
        count = torch.maximum(by_history, histories.memory.mask.sum(1))
        return torch.arange(mask.shape[1], device=mask.device) < count[:, None]
