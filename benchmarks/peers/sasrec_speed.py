# /// script
# requires-python = "==3.14.*"
# dependencies = ["rectools[torch]==0.19.0"]
# ///
"""Times `fit` of RecTools' SASRec on one thread, with 2 layers and 2 heads.

Takes an .npz file of `user`, `item` and `time` in the order of user and time, then the dimension, the length of a
history, the number of negatives and the loss. Prints targets a second, at the faster of two batch sizes. Preparing the
data and the first step are not timed.
"""

import logging
import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

BATCH_SIZES = (32, 128)
SECONDS = 8


class Stopwatch(Callback):
    """Counts the targets that are not padding, and stops the training when the time is up."""

    def __init__(self) -> None:
        self.began, self.targets, self.rate = 0.0, 0, 0.0

    def on_train_batch_end(self, trainer: Trainer, module: object, outputs: object, batch: dict, number: int) -> None:
        if not self.began:
            self.began = time.perf_counter()
            return
        self.targets += int((batch["y"] != 0).sum())
        elapsed = time.perf_counter() - self.began
        self.rate, trainer.should_stop = self.targets / elapsed, elapsed > SECONDS


def trainer() -> Trainer:
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(max_epochs=-1, accelerator="cpu", callbacks=[Stopwatch()], **quiet)


def main(source: str, dimension: int, history: int, negatives: int, loss: str) -> None:
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    data = np.load(source)
    # RecTools trains on the end of each history only, so each full stretch of events becomes a user of its own.
    user = data["user"].astype(np.int64)
    stretch = user << 32 | (np.arange(len(user)) - np.searchsorted(user, user)) // (history + 1)
    times = pd.to_datetime(data["time"], unit="us")
    events = {Columns.User: stretch, Columns.Item: data["item"], Columns.Datetime: times, Columns.Weight: 1.0}
    dataset, rates = Dataset.construct(pd.DataFrame(events)), []
    for batch_size in BATCH_SIZES:
        model = SASRecModel(
            n_blocks=2,
            n_heads=2,
            n_factors=dimension,
            session_max_len=history,
            train_min_user_interactions=history + 1,
            loss=loss,
            n_negatives=negatives,
            batch_size=batch_size,
            get_trainer_func=trainer,
        )
        rates += [one.rate for one in model.fit(dataset).fit_trainer.callbacks if isinstance(one, Stopwatch)]
    print(max(rates))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5])
