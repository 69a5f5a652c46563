"""Our own recipes on a log's reported windows, and the recall of any contender's lists there."""

import hashlib
import time
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.logs import LOGS, cached
from freshrec import pipeline
from freshrec.pipeline.backtest.split import Predictions, TimeSplit
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.evaluation.metrics import recall
from freshrec.pipeline.evaluation.scoring import Horizon
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.versions.recipes import parse_recipe

DEFAULT = ""
"""The recipe that changes no setting."""


def digest(*sources: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_CODE = digest(*sorted(Path(pipeline.__file__).parent.rglob("*.py")))


@cache
def reported_split(log: str) -> TimeSplit:
    return LOGS[log].split()


def ours(log: str, recipe: str, seed: int = 0) -> Predictions:
    """The recipe's lists, which are cached until the code under pipeline/ changes."""
    name, defaults = recipe or "default", Settings(seed=seed)

    def run() -> Predictions:
        # CPU time, so that the figures hold on a busy machine too.
        with mock.patch("time.perf_counter", time.thread_time):
            return reported_split(log).run_recipe(name, parse_recipe(recipe, defaults) if recipe else defaults)

    return cached(f"{_CODE}/{log} {name} {seed}", run)


def recalls(log: str, horizon: Horizon, *entries: Predictions) -> Array:
    """Each query's Recall@20, as the mean over these entries."""
    query_sets = {key: one for key, one in reported_split(log).query_sets.items() if key[1] == horizon}
    return np.mean(
        [np.concatenate([recall(e.lists[key], t.targets) for key, t in query_sets.items()]) for e in entries], 0
    )


def query_users(log: str, horizon: Horizon) -> Array:
    """Each query's user, in the order of `recalls`."""
    return np.concatenate(
        [one.queries.user for key, one in reported_split(log).query_sets.items() if key[1] == horizon]
    )
