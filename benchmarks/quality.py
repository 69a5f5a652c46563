"""The tables of docs/quality.md.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.quality [--seeds 3] [--logs A,B] [TABLE...]

The tables are `peers`, `cost`, `imsr` and `models`. Peers' lists are cached until the queries change, and our
own until the code under pipeline/ does. Times are CPU seconds on one thread.
"""

import argparse
import hashlib
import inspect
import time
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.logs import LOGS, WINDOWS, cached
from benchmarks.peers import run_peer
from benchmarks.tables import table
from freshrec import pipeline
from freshrec.pipeline.backtest.baselines import Baseline
from freshrec.pipeline.backtest.split import Predictions, TimeSplit
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.evaluation.metrics import mean_interval, recall
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.versions.recipes import parse_recipe

FAMILIES = ("trending", "ALS", "item kNN", "own history", "SASRec")
SASREC_LOGS = ("ml-100k",)
COST_LOGS = ("ml-100k", "movietweetings", "online-retail")
STUDY_LOGS = ("ml-100k", "movietweetings")
ABLATIONS = {
    "IMSR": "imsr",
    "without detection": "imsr+detect=off",
    "without projection and trimming": "imsr+project=false",
    "without the retainer": "imsr+retain=0",
    "fine-tuning": "finetune",
    "full retraining": "full",
}


def _digest(*sources: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_CODE = _digest(*sorted(Path(pipeline.__file__).parent.rglob("*.py")))


@cache
def split(log: str) -> TimeSplit:
    return LOGS[log].split()


def ours(log: str, recipe: str, seed: int = 0) -> Predictions:
    def run() -> Predictions:
        # CPU time, so that the figures hold on a busy machine too.
        with mock.patch("time.perf_counter", time.thread_time):
            return split(log).run_recipe(recipe, parse_recipe(recipe, Settings(seed=seed)))

    return cached(f"{_CODE}/{log} {recipe} {seed}", run)


def _fingerprint(split: TimeSplit) -> str:
    """Peers' lists are kept by query and item number, and hold only while those mean the same."""
    queries = (np.stack([query_set.queries.user, query_set.queries.stop]) for query_set in split.query_sets.values())
    return hashlib.sha256(b"".join(part.tobytes() for part in (split.timelines.item, *queries))).hexdigest()[:12]


def peers(log: str) -> list[Predictions]:
    def counted() -> list[Predictions]:
        baselines, length = split(log).baselines, split(log).plan.length
        variants = baselines.standard(length)
        variants |= {f"trending, half-life {n:g}": Baseline(length * n) for n in (1 / 32, 1 / 8, 2, 8)}
        if not baselines.exclude_seen:
            own = {n: Baseline(length / 2, partial(baselines.own, length * n)) for n in (4, 64)}
            variants |= {f"own history, half-life {n}": baseline for n, baseline in own.items()}
        for name, family in baselines.families(length).items():
            variants |= {f"{name}, variant {number}": one for number, one in enumerate(family[1:], 1)}
        return split(log).run_baselines(variants)

    scripts = ["als", "sasrec"] if log in SASREC_LOGS else ["als"]
    key = f"peers/{log} {_fingerprint(split(log))}"
    outside = [cached(f"{key} {name}", partial(run_peer, split(log), name)) for name in scripts]
    return [
        *cached(f"{key} counted {_digest(Path(inspect.getfile(Baseline)))}", counted),
        *(entry for entries in outside for entry in entries),
    ]


def recalls(log: str, horizon: Horizon, *entries: Predictions) -> Array:
    """Each query's Recall@20, as the mean over these entries."""
    query_sets = {key: query_set for key, query_set in split(log).query_sets.items() if key[1] == horizon}
    return np.mean(
        [np.concatenate([recall(e.lists[key], t.targets) for key, t in query_sets.items()]) for e in entries], 0
    )


def both(log: str, *entries: Predictions) -> str:
    return " / ".join(f"{recalls(log, horizon, *entries).mean():.3f}" for horizon in HORIZONS)


def seconds(entry: Predictions, metric: str) -> float:
    return sum(version.metrics[metric] for version in entry.versions) / WINDOWS


def against_peers(logs: list[str], seeds: int) -> None:
    rows, ratios = [], []
    for log in logs:
        default, bare = ([ours(log, recipe, seed) for seed in range(seeds)] for recipe in ("imsr", "no-model"))
        for horizon in HORIZONS:
            theirs = {entry.name: recalls(log, horizon, entry) for entry in peers(log)}
            best = {f: max((r.mean() for name, r in theirs.items() if name.startswith(f)), default=0) for f in FAMILIES}
            strongest, mine = max(theirs.values(), key=np.mean), recalls(log, horizon, *default)
            users = np.concatenate([t.queries.user for key, t in split(log).query_sets.items() if key[1] == horizon])
            lead, without = mean_interval(mine - strongest, users), recalls(log, horizon, *bare).mean()
            ratios.append(mine.mean() / np.array([strongest.mean(), best["ALS"], without]))
            rows.append(
                [
                    log,
                    horizon.replace("_", " "),
                    *(f"{best[f]:.3f}" if best[f] else "" for f in FAMILIES),
                    f"{without:.3f}",
                    f"**{mine.mean():.3f}**",
                    f"{ratios[-1][0]:.2f}",
                    f"{lead.low:+.3f} to {lead.high:+.3f}",
                ]
            )
    table(["Log", "Horizon", *FAMILIES, "No model", "freshrec", "Ratio", "Lead, 95% interval"], rows)
    peer, als, model = np.exp(np.log(ratios).mean(0))
    print(f"Geometric means: {peer:.3f} x the best peer, {als:.3f} x ALS, {model:.3f} x the blend without the model.\n")


def against_retraining(logs: list[str], _: int) -> None:
    rows = []
    for log in (log for log in logs if log in COST_LOGS):
        for name, suffix in (("blend", ""), ("model alone", "+alone")):
            fresh, full = ours(log, f"imsr{suffix}"), ours(log, f"full{suffix}")
            kept = " / ".join(f"{recalls(log, h, fresh).mean() / recalls(log, h, full).mean():.0%}" for h in HORIZONS)
            times = [(seconds(fresh, metric), seconds(full, metric)) for metric in ("training_seconds", "seconds")]
            costs = [f"{a:.2f} against {b:.1f}: 1/{b / a:.1f}" for a, b in times]
            rows.append([log, name, both(log, fresh), both(log, full), kept, *costs])
    table(["Log", "Ranked by", "IMSR", "Full", "Kept", "Training, s", "Whole refresh, s"], rows)


def imsr_parts(logs: list[str], _: int) -> None:
    logs = [log for log in logs if log in STUDY_LOGS]
    inputs = {"last 50 events": "", "latest window only": "+history_window={}"}
    rows = [
        [
            name,
            *(
                both(log, ours(log, f"{recipe}+alone{only.format(LOGS[log].window)}"))
                for log in logs
                for only in inputs.values()
            ),
        ]
        for name, recipe in ABLATIONS.items()
    ]
    table(["Model alone", *(f"{log}, {name}" for log in logs for name in inputs)], rows)


def other_recipes(logs: list[str], _: int) -> None:
    logs = [log for log in logs if log in STUDY_LOGS]
    recipes = ["imsr", "finetune", "random-replay", "imsr+detect=mean", "comirec-dr", "mind"]
    table(["Under the blend", *logs], [[f"`{one}`", *(both(log, ours(log, one)) for log in logs)] for one in recipes])


TABLES = {
    "peers": against_peers,
    "cost": against_retraining,
    "imsr": imsr_parts,
    "models": other_recipes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--logs", default=",".join(LOGS))
    options = parser.parse_args()
    for chosen in options.tables:
        TABLES[chosen](options.logs.split(","), options.seeds)
