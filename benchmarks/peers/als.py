# /// script
# requires-python = "==3.14.*"
# dependencies = ["implicit==0.7.3"]
# ///
"""implicit's ALS with 64 factors on time-decayed counts, retrained for every window.

Reads events and queries from the first .npz file, and writes each variant's lists to the second.
"""

import sys

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy import sparse

K = 20
HALF_LIVES = (1, 8)  # In windows.


def matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((values.astype(np.float32), (rows, columns)), shape=shape)


def confidence(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    counts.data = np.where(counts.data > 1e-3, 1 + 10 * np.log1p(counts.data), 0).astype(np.float32)
    counts.eliminate_zeros()
    return counts


def main(source: str, target: str) -> None:
    data = dict(np.load(source))
    user, item, time, length = data["user"], data["item"], data["time"], int(data["length"])
    lists = {}
    for windows in HALF_LIVES:
        plain, folded = (np.zeros((len(data["query_user"]), K), np.int64) for _ in range(2))
        lists |= {f"ALS, half-life {windows}": plain, f"ALS, half-life {windows}, fold-in": folded}
        for start in np.unique(data["query_start"]):
            weights = np.exp2(np.minimum(time - start, 0) / (windows * length))
            old = (time < start) & (weights > 1e-3)
            users, row = np.unique(user[old], return_inverse=True)
            items, column = np.unique(item[old], return_inverse=True)
            model = AlternatingLeastSquares(factors=64, regularization=10, random_state=0)
            model.fit(confidence(matrix(weights[old], row, column, (len(users), len(items)))), show_progress=False)

            asked = np.flatnonzero(data["query_start"] == start)
            history = [np.arange(data["query_first"][q], data["query_stop"][q]) for q in asked]
            query, position = (np.repeat(np.arange(len(asked)), [len(h) for h in history]), np.concatenate(history))
            place = np.searchsorted(items, item[position]).clip(max=len(items) - 1)
            known = items[place] == item[position]
            query, position, place = query[known], position[known], place[known]
            own = confidence(matrix(weights[position], query, place, (len(asked), len(items))))
            stored = np.searchsorted(users, data["query_user"][asked]).clip(max=len(users) - 1)
            trained = model.user_factors[stored] * (users[stored] == data["query_user"][asked])[:, None]
            popularity = np.bincount(column, weights[old])
            for out, factors in ((plain, trained), (folded, model.recalculate_user(np.arange(len(asked)), own))):
                # A user whose counts have all decayed away gets what is popular.
                scores = factors @ model.item_factors.T
                scores[~factors.any(1)] = popularity
                if data["exclude_seen"]:
                    scores[query, place] = -np.inf
                best = np.argpartition(-scores, K, axis=1)[:, :K]
                out[asked] = items[np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)]
    np.savez(target, **lists)


if __name__ == "__main__":
    main(*sys.argv[1:])
