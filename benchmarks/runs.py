"""Our own recipes on a log's reported windows, and the recall of any contender's lists there."""

import hashlib
import time
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.candidates import counting_targets
from benchmarks.logs import LOGS, cached
from freshrec import pipeline
from freshrec.pipeline.backtest.split import Predictions, TimeSplit
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.evaluation.metrics import recall
from freshrec.pipeline.evaluation.scoring import Horizon
from freshrec.pipeline.ranking.features import FEATURE_GROUPS
from freshrec.pipeline.retrieval.sources import SOURCES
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


def ours(log: str, recipe: str, seed: int = 0, without: tuple[str, ...] = ()) -> Predictions:
    """The recipe's lists, without the candidate sources and feature groups of these names."""
    return run(log, recipe, seed, without)[0]


def run(log: str, recipe: str, seed: int = 0, without: tuple[str, ...] = ()) -> tuple[Predictions, Counter[str]]:
    """The lists, and the counts of `counting_targets`. Both are cached until the code under pipeline/ changes."""
    name, defaults, split = recipe or "default", Settings(seed=seed), reported_split(log)

    def compute() -> tuple[Predictions, Counter[str]]:
        with (
            mock.patch("time.perf_counter", time.thread_time),  # CPU time holds on a busy machine too.
            mock.patch.dict(SOURCES),
            mock.patch.dict(FEATURE_GROUPS),
            counting_targets(split.plan.edges[0]) as counts,
        ):
            for part in without:
                SOURCES.pop(part, None)
                FEATURE_GROUPS.pop(part, None)
            return split.run_recipe(name, parse_recipe(recipe, defaults) if recipe else defaults), counts

    return cached(f"{_CODE}/{log} {' without '.join((name, *without))} {seed}", compute)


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
