# /// script
# requires-python = "==3.14.*"
# dependencies = ["implicit==0.7.3"]
# ///
"""Times implicit's ALS at its defaults, with 64 factors: a fit, and 20 items for each of the first N users.

Takes an .npz file of `user` and `item` numbers, and N. Prints seconds as JSON.
"""

import json
import sys
import time

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy import sparse


def main(source: str, listed: str) -> None:
    data = np.load(source)
    counts = sparse.csr_matrix((np.ones(len(data["user"]), np.float32), (data["user"], data["item"])))
    began = time.perf_counter()
    model = AlternatingLeastSquares(factors=64, random_state=0)
    model.fit(counts, show_progress=False)
    fitted, users = time.perf_counter(), np.arange(int(listed))
    model.recommend(users, counts[users], N=20)
    print(json.dumps({"fit": fitted - began, "lists": time.perf_counter() - fitted}))


if __name__ == "__main__":
    main(*sys.argv[1:])
