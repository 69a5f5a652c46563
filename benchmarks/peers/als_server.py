# /// script
# requires-python = "==3.14.*"
# dependencies = ["implicit==0.7.3", "fastapi", "uvicorn[standard]"]
# ///
"""FastAPI over implicit's ALS, with all in memory: the least that a service for lists could be.

Takes an .npz file of events' `user` and `item` ids, and a port.
"""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from implicit.als import AlternatingLeastSquares
from scipy import sparse


def main(source: str, port: str) -> None:
    data = np.load(source)
    (users, user), (items, item) = (np.unique(data[name], return_inverse=True) for name in ("user", "item"))
    counts = sparse.csr_matrix((np.ones(len(user), np.float32), (user, item)))
    model = AlternatingLeastSquares(factors=64, random_state=0, num_threads=1)
    model.fit(counts, show_progress=False)
    numbers, app = {name: number for number, name in enumerate(users.tolist())}, FastAPI()

    # It is async and makes its own response, because a thread and FastAPI's encoder would each slow it.
    @app.get("/recommend/{user_id}")
    async def recommend(user_id: str) -> JSONResponse:
        number = numbers[user_id]
        best, scores = model.recommend(number, counts[number], N=20)
        pairs = zip(items[best].tolist(), scores.tolist(), strict=True)
        return JSONResponse({"user_id": user_id, "items": [{"item_id": one, "score": score} for one, score in pairs]})

    uvicorn.run(app, port=int(port), log_level="error", access_log=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
