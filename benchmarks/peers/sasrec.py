# /// script
# requires-python = "==3.14.*"
# dependencies = ["rectools[torch]==0.19.0"]
# ///
"""RecTools' SASRec (80 epochs, full softmax), retrained for every window. Files as for als.py."""

import sys

import numpy as np
import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

K = 20


def dataset(users: np.ndarray, items: np.ndarray, times: np.ndarray) -> Dataset:
    columns = {Columns.User: users, Columns.Item: items, Columns.Datetime: pd.to_datetime(times, unit="us")}
    return Dataset.construct(pd.DataFrame(columns | {Columns.Weight: 1.0}))


def trainer() -> Trainer:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(max_epochs=80, accelerator="cpu", **quiet)


def main(source: str, target: str) -> None:
    data = dict(np.load(source))
    user, item, time = data["user"], data["item"], data["time"]
    lists = np.zeros((len(data["query_user"]), K), np.int64)
    for start in np.unique(data["query_start"]):
        seed_everything(0, verbose=False)
        model = SASRecModel(n_factors=64, n_heads=2, session_max_len=50, loss="softmax", get_trainer_func=trainer)
        model.fit(dataset(user[time < start], item[time < start], time[time < start]))
        # Each query becomes a user of its own, with the history that the query may see.
        asked = np.flatnonzero(data["query_start"] == start)
        history = [np.arange(data["query_first"][q], data["query_stop"][q]) for q in asked]
        query, position = np.repeat(asked, [len(h) for h in history]), np.concatenate(history)
        histories = dataset(query, item[position], time[position])
        found = model.recommend(asked, histories, K, bool(data["exclude_seen"]), on_unsupported_targets="ignore")
        lists[found[Columns.User], found[Columns.Rank] - 1] = found[Columns.Item]
    np.savez(target, SASRec=lists)


if __name__ == "__main__":
    main(*sys.argv[1:])
