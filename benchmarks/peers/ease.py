# /// script
# dependencies = ["numpy", "torch"]
# ///
"""EASE (Steck, 2019) on time-decayed events, refitted for every window. Arguments as protocol.py describes.

With X the matrix of rows by items and P the inverse of X'X + penalty * I, a history h scores h - hP / diag(P).
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import torch
from protocol import Answer, Log, Peer, Settings, Shortlist, Window, main, tune_by_horizon
from torch import Tensor

SPACE = {
    "decay": [0.1, 0.3, 0.6, 0.8, 0.9, 0.97, 0.995, 1],  # An event of a history weighs this to the power of its age.
    "own": [0, 0.03, 0.1, 0.3, 1, 3],  # How much of the history is added to the scores, for repeats.
    "penalty": [0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000],
    "half_life": [0.5, 2, 8, 32, 1000],  # Of the training events, in windows.
    "row_events": [5, 15, 50, 100_000],  # A user's events are cut into rows of this many.
}
START = {"penalty": 100, "half_life": 8, "row_events": 50, "decay": 0.9, "own": 0.3}
MOST_ROWS = 20_000
MOST_ITEMS = 13_000
"""With more than MOST_ROWS rows, only this many of the most active items are kept."""


def inverse(matrix: Tensor, penalty: float) -> Tensor:
    """Of AA' + penalty * I, for a sparse A."""
    (row, column), values, (rows, columns) = matrix.indices(), matrix.values(), matrix.shape
    gram = torch.eye(rows, dtype=torch.float64).mul_(penalty)
    for first in range(0, rows, 2048):
        part, block = (first <= row) & (row < first + 2048), torch.zeros(columns, min(2048, rows - first))
        gram[:, first : first + 2048] += matrix @ block.index_put_((column[part], row[part] - first), values[part])
    return torch.cholesky_inverse(torch.linalg.cholesky(gram)).float()


def sparse(row: Tensor, column: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    return torch.sparse_coo_tensor(torch.stack([row, column]), values, shape, check_invariants=False).coalesce()


@lru_cache(4)
def fit(window: Window, penalty: float, half_life: float, row_events: int) -> tuple[Tensor, Tensor, Callable]:
    """The items in the model, all items' counts, and the function from a history h to hP / diag(P)."""
    log = window.log
    weights = log.weights(window.start, half_life)
    used = (weights > 1e-3).nonzero()[:, 0]
    # Rows are cut from each user's newest event backwards, so that the newest row is full.
    age = torch.searchsorted(log.user[used], log.user[used], right=True) - 1 - torch.arange(len(used))
    row = (log.user[used] << 32 | age // row_events).unique(return_inverse=True)[1]
    rows, counts = int(row.max()) + 1, log.counts(weights * (weights > 1e-3))
    items = counts.argsort(descending=True)[: int((counts > 0).sum())][: MOST_ITEMS if rows > MOST_ROWS else None]
    column = torch.full((log.items,), -1).index_put_((items,), torch.arange(len(items)))[log.item[used]]
    kept = column >= 0
    x = sparse(row[kept], column[kept], weights[used][kept], (rows, len(items)))
    # An entry is the root of its weight, so that X'X decays at the half-life. Repeats count less and less.
    (row, column), values = x.indices(), (x.values().log1p() / 0.693).sqrt()
    transposed = sparse(column, row, values, (len(items), rows))
    if len(items) <= rows:
        p = inverse(transposed, penalty)
        return items, counts, lambda h: h @ p / p.diagonal()
    # With fewer rows than items, the Woodbury identity gives the same from a smaller inverse.
    solved = transposed @ inverse(sparse(row, column, values, x.shape), penalty)  # [I, R]
    diagonal = 1 - torch.zeros(len(items)).index_add_(0, column, solved[column, row] * values)
    return items, counts, lambda h: (h - (transposed @ (h @ solved).T.contiguous()).T) / diagonal


def shortlist(settings: Settings, window: Window) -> Shortlist:
    items, counts, residual = fit(window, settings["penalty"], settings["half_life"], settings["row_events"])
    log, (query, position) = window.log, window.history()
    # An event's age is the number of the history's events at a later time.
    moment = query << 32 | log.time[position].unique(return_inverse=True)[1]
    age = torch.searchsorted(query, query, right=True) - torch.searchsorted(moment, moment, right=True)
    history = torch.zeros(len(window.asked), log.items)
    history.view(-1).index_add_(0, query * log.items + log.item[position], settings["decay"] ** age.float())
    history = history.log1p_()
    scores = settings["own"] * history
    scores[:, items] += history[:, items] - residual(history[:, items])
    return window.shortlist(scores, counts)


def answer(several: list[Settings], windows: list[Window]) -> Iterator[Answer]:
    for settings in several:
        yield {"": [shortlist(settings, window) for window in windows]}


def tune(log: Log) -> list[Settings]:
    no_repeats = {"own": [0]} if log.exclude_seen else {}
    return tune_by_horizon(answer, SPACE | no_repeats, START | dict.fromkeys(no_repeats, 0), log)


PEER = Peer("EASE", answer, tune)

if __name__ == "__main__":
    main(PEER)
