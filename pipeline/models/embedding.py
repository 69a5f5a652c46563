"""An embedding table that a training step reads and writes by the row."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from freshrec.pipeline.data.arrays import Array, distinct
from freshrec.pipeline.data.kernels import Floats2, Floats3, Longs2, dot_rows, floats, kernel, longs
from freshrec.pipeline.data.tables import Tables

# Adagrad's sum leaks, or a popular item would stop learning after some months of refreshes.
_SQUARES_KEPT = 0.995
_FEW_VECTORS = 4
"""With more, it pays to copy shared rows out of the table for one matrix product."""


@dataclass(frozen=True)
class RowTraining:
    scale: float = 0.05
    """The standard deviation of a row's first values."""
    caution: float = 1.0
    """Added to Adagrad's sum. Without it a rare item would jump a whole step on its first event, and overfit."""


USUAL_TRAINING = RowTraining()


@dataclass(frozen=True)
class RowGradients:
    rows: Tensor  # [R]
    values: Tensor  # [R, d]


class Embedding(nn.Module):
    """Rows stay in host memory, whatever the device. A row that was never trained is zero, as is row 0."""

    anchor: Tensor

    def __init__(
        self, tables: Tables, name: str, dimension: int, of: str = "items", training: RowTraining = USUAL_TRAINING
    ) -> None:
        super().__init__()
        self._training = training
        self.vectors = tables.rows(f"model.{name}", (dimension,), np.float32, of)
        self.squares = tables.rows(f"model.{name}.squares", (), np.float32, of)
        self.vocabulary = tables.vocabulary(of)
        self._read: list[tuple[Array, Tensor]] = []
        self.register_buffer("anchor", torch.zeros(0), persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self._fetch(ids.cpu().numpy())
        vectors, inverse = self.unique(ids)
        return spread(vectors, inverse)

    def unique(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors [U, d] of the distinct ids, and each id's place among them."""
        rows, inverse = distinct(ids.cpu().numpy(), len(self.vocabulary))
        vectors = self._fetch(rows)
        if torch.is_grad_enabled():
            self._read.append((rows, vectors.requires_grad_()))
        return vectors, torch.from_numpy(inverse).to(vectors.device)

    def products(self, vectors: Tensor, ids: Tensor) -> Tensor:
        """[B, K, C]: the dot products of vectors [B, K, d] with the rows `ids`, which are [B, C] or, for all, [C]."""
        (b, k, d), shared = vectors.shape, ids.ndim == 1
        if torch.is_grad_enabled() or not vectors.is_cpu or (shared and b * k > _FEW_VECTORS):
            found: Tensor = vectors @ self(ids).transpose(-1, -2)
            return found
        rows, own = longs(ids.numpy()), floats(vectors.detach().numpy())
        if shared:
            rows, own = rows[None], own.reshape(1, b * k, d)
        return torch.from_numpy(products(self.vectors.data, rows, own).reshape(b, k, rows.shape[1]))

    def trained(self, rows: Array) -> Array:
        trained: Array = self.squares.data[rows] > 0
        return trained

    def trained_rows(self) -> Array:
        return np.flatnonzero(self.squares.data[: len(self.vocabulary)] > 0)

    def start(self, rows: Array, rng: np.random.Generator) -> None:
        """Give first values to those of these distinct rows that have none."""
        rows = rows[~self.trained(rows) & (rows > 0)]
        self.vectors.write(rows, rng.normal(0, self._training.scale, (len(rows), self.vectors.data.shape[1])))
        self.squares.write(rows, 1e-12)

    def gradients(self) -> RowGradients:
        """The gradients of the distinct rows read since the last call."""
        read = [(torch.from_numpy(rows), leaf.grad.cpu()) for rows, leaf in self._read if leaf.grad is not None]
        self._read.clear()
        read.append((torch.zeros(0, dtype=torch.int64), torch.zeros(0, self.vectors.data.shape[1])))
        return self.summed(RowGradients(*map(torch.cat, zip(*read, strict=True))))

    def summed(self, gradients: RowGradients) -> RowGradients:
        """With each row once."""
        rows, inverse = distinct(gradients.rows.numpy(), len(self.vocabulary))
        total = torch.zeros(len(rows), gradients.values.shape[1])
        total.index_add_(0, torch.from_numpy(inverse), gradients.values)
        total.numpy()[rows == 0] = 0
        return RowGradients(torch.from_numpy(rows), total)

    def step(self, gradients: RowGradients, rate: float, decay: float) -> None:
        """Row-wise Adagrad, with weight decay on the rows that were read."""
        rows, total = gradients.rows.numpy(), gradients.values
        squares = torch.from_numpy(self.squares.data[rows]) * _SQUARES_KEPT + total.square().mean(1)
        size = (rate / (squares + self._training.caution).sqrt())[:, None]
        vectors = torch.from_numpy(self.vectors.data.take(rows, 0))
        self.vectors.write(rows, vectors.mul_(1 - decay).addcmul_(total, size, value=-1).numpy())
        self.squares.write(rows, squares.numpy())

    def _fetch(self, rows: Array) -> Tensor:
        return torch.from_numpy(self.vectors.data.take(rows, 0)).to(self.anchor.device)


def spread(values: Tensor, inverse: Tensor) -> Tensor:
    """`values[inverse]`, by the operation whose backward pass is fastest on a CPU."""
    return values.index_select(0, inverse.flatten()).view(*inverse.shape, *values.shape[1:])


@kernel
def products(table: Floats2, rows: Longs2, vectors: Floats3) -> Array:
    """[B, K, C]: the dot products of vectors [B, K, d] with the table's rows [B, C], which are not copied."""
    found = np.zeros((len(rows), vectors.shape[1], rows.shape[1]), np.float32)
    for b in range(len(rows)):
        dot_rows(vectors[b], table, rows[b], found[b])
    return found
