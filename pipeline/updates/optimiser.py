"""Adam for the few small dense weights of a model or a blend."""

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """torch's functional Adam. The `torch.optim` classes import the compiler, which takes seconds."""

    def __init__(self, weights: list[Tensor], rate: float) -> None:
        self.weights, self.rate = weights, rate
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._steps = [torch.zeros((), device=weight.device) for weight in weights]

    def gradients(self) -> list[Tensor]:
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return [weight.grad for weight in self.weights if weight.grad is not None]

    @torch.no_grad()
    def step(self) -> None:
        adam(
            self.weights, self.gradients(), self._means, self._squares, [], self._steps,
            fused=True, amsgrad=False, maximize=False,
            beta1=0.9, beta2=0.99, lr=self.rate, weight_decay=0.0, eps=1e-8,
        )  # fmt: skip
        for weight in self.weights:
            weight.grad = None
