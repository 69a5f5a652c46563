"""Local SGD: each rank takes some steps by itself, and then all of them add up what they have changed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.models.embedding import Embedding
from freshrec.pipeline.updates import ranks

STEPS = 16
"""How many steps a rank takes between two exchanges."""


class _Rows(NamedTuple):
    """Distinct rows of an embedding, with their values or with the changes to those."""

    rows: Array
    vectors: Array
    squares: Array


class Exchange:
    """After `share`, every rank has exactly the same weights. With one rank it does nothing."""

    def __init__(self, dense: list[Tensor], embeddings: list[Embedding]) -> None:
        alone = ranks.count() == 1
        self._dense = [] if alone else [(weight, weight.detach().clone()) for weight in dense]
        self._journals = [] if alone else [_Journal(embedding) for embedding in embeddings]

    def note(self, rows: list[Array]) -> None:
        """Call this with the distinct rows of each embedding, before a step changes them."""
        for journal, own in zip(self._journals, rows, strict=False):
            journal.note(own)

    @torch.no_grad()
    def share(self) -> None:
        dense = [(weight - before).cpu().numpy() for weight, before in self._dense]
        found = ranks.gather((dense, [journal.undo() for journal in self._journals]))
        for number, (weight, before) in enumerate(self._dense):
            # Adam's steps have a set size, so their plain sum overshoots. It is scaled as a rate is for larger batches.
            change = np.sum([theirs[number] for theirs, _ in found], 0) / len(found) ** 0.5
            weight.copy_(before.add_(torch.as_tensor(change, device=before.device)))
        for number, journal in enumerate(self._journals):
            for _, theirs in found:
                journal.add(theirs[number])


class _Journal:
    """What the rows of an embedding were at the last exchange, for those that this rank has changed since."""

    def __init__(self, embedding: Embedding) -> None:
        self._vectors, self._squares = embedding.vectors, embedding.squares
        self._noted = np.zeros(len(embedding.vocabulary), bool)
        self._before = [self._read(np.zeros(0, np.int64))]

    def note(self, rows: Array) -> None:
        rows = rows[~self._noted[rows]]
        self._noted[rows] = True
        self._before.append(self._read(rows))

    def undo(self) -> _Rows:
        """Put the rows back as they were, and return the changes. Those of the vectors travel at half precision."""
        before = _Rows(*map(np.concatenate, zip(*self._before, strict=True)))
        now = self._read(before.rows)
        self._write(before)
        self._noted[before.rows] = False
        del self._before[1:]
        moved = torch.from_numpy(now.vectors - before.vectors).half().numpy()
        return _Rows(before.rows, moved, now.squares - before.squares)

    def add(self, change: _Rows) -> None:
        now = self._read(change.rows)
        torch.from_numpy(now.vectors).add_(torch.from_numpy(change.vectors))
        # Adagrad's sum leaks on every rank, and many ranks together must not take it below zero.
        self._write(now._replace(squares=np.maximum(now.squares + change.squares, now.squares / 2)))

    def _read(self, rows: Array) -> _Rows:
        return _Rows(rows, self._vectors.data.take(rows, 0), self._squares.data[rows])

    def _write(self, values: _Rows) -> None:
        self._vectors.write(values.rows, values.vectors)
        self._squares.write(values.rows, values.squares)
