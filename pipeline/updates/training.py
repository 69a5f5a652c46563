"""The one training loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.models.base import Model
from freshrec.pipeline.models.embedding import Embedding, RowGradients
from freshrec.pipeline.progress import track
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.updates.examples import Examples, TrainingBatch
from freshrec.pipeline.updates.optimiser import Adam


def train(
    model: Model, examples: Examples, loss: Callable[[TrainingBatch], Tensor], epochs: int, rng: np.random.Generator
) -> None:
    """Minimise the summed `loss`: Adagrad on the embedding rows that each step reads, Adam on the rest.

    A step takes one batch for each rank.
    """
    settings = examples.settings
    model.start(examples.items(), examples.timelines, rng)
    embeddings = [module for module in model.modules() if isinstance(module, Embedding)]
    optimiser = Adam(list(model.parameters()), settings.dense_learning_rate)
    ranks.agree(len(examples.timelines.time), [len(one.vocabulary) for one in embeddings], rng.bit_generator.state)
    torch.manual_seed(int(rng.integers(2**63)) + ranks.rank())
    first = int(rng.integers(settings.stride))
    model.train()
    try:
        for number in track(range(first, first + epochs), "Training"):
            for step in examples.epoch(number, rng, ranks.count()):
                if ranks.rank() < len(step):
                    torch.autograd.backward(loss(step[ranks.rank()]()))
                read = [embedding.gradients() for embedding in embeddings]
                if ranks.count() > 1:
                    read = _add_up(optimiser.gradients(), embeddings, read)
                optimiser.step()
                for embedding, gradients in zip(embeddings, read, strict=True):
                    embedding.step(gradients, settings.learning_rate, settings.weight_decay)
    finally:
        model.eval()


def _add_up(dense: list[Tensor], embeddings: list[Embedding], read: list[RowGradients]) -> list[RowGradients]:
    """Sum the gradients over the ranks: the dense ones in place. Those of rows travel at half precision."""
    own = [*(one[None] for one in dense), *(one.rows for one in read), *(one.values.bfloat16() for one in read)]
    found = ranks.gather(own)
    for gradient, theirs in zip(dense, found, strict=False):
        gradient.copy_(theirs.sum(0))
    rows, values = found[len(dense) : -len(read)], found[-len(read) :]
    return [one.summed(RowGradients(r, v.float())) for one, r, v in zip(embeddings, rows, values, strict=True)]
