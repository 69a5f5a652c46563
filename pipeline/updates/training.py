"""The one training loop."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.models.base import Model
from freshrec.pipeline.models.embedding import Embedding
from freshrec.pipeline.progress import track
from freshrec.pipeline.updates import ranks
from freshrec.pipeline.updates.examples import Examples, TrainingBatch
from freshrec.pipeline.updates.exchange import STEPS, Exchange
from freshrec.pipeline.updates.optimiser import Adam


def train(
    model: Model, examples: Examples, loss: Callable[[TrainingBatch], Tensor], epochs: int, rng: np.random.Generator
) -> None:
    """Minimise the summed `loss`: Adagrad on the embedding rows that each step reads, Adam on the rest.

    At each step every rank takes a batch of its own.
    """
    settings = examples.settings
    model.start(examples.items(), examples.timelines, rng)
    embeddings = [module for module in model.modules() if isinstance(module, Embedding)]
    optimiser = Adam(list(model.parameters()), settings.dense_learning_rate)
    ranks.agree(len(examples.timelines.time), [len(one.vocabulary) for one in embeddings], rng.bit_generator.state)
    torch.manual_seed(int(rng.integers(2**63)) + ranks.rank())
    first = int(rng.integers(settings.stride))
    exchange = Exchange(optimiser.weights, embeddings)
    model.train()
    try:
        for number in track(range(first, first + epochs), "Training"):
            for step, batches in enumerate(examples.epoch(number, rng, ranks.count()), 1):
                if ranks.rank() < len(batches):
                    torch.autograd.backward(loss(batches[ranks.rank()]()))
                    read = [embedding.gradients() for embedding in embeddings]
                    exchange.note([gradients.rows.numpy() for gradients in read])
                    optimiser.step()
                    for embedding, gradients in zip(embeddings, read, strict=True):
                        embedding.step(gradients, settings.learning_rate, settings.weight_decay)
                if step % STEPS == 0:
                    exchange.share()
            exchange.share()
    finally:
        model.eval()
