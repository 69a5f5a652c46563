"""This checkout beside another one, on the same logs: recall, the time of a refresh, and the time of a request.

    git worktree add ../other COMMIT
    FRESHREC_DATA=/path/to/logs python -m benchmarks.against ../other [--rounds 3] [--logs A,B]

The two take turns, each in a process of its own, through the Python API. A round's number is its seed. Times are
CPU time, and each ratio is the median over the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean, median

from benchmarks.logs import LOGS
from benchmarks.tables import table

_MEASURE = """
import json, sys, tempfile, time
import polars as pl
import freshrec

events, window, until, seed = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder, freshrec.Freshrec(f"sqlite:///{folder}/s.db", seed=seed) as rec:
    stamps = []
    versions = rec.replay(events, window=window, until=until, on_step=lambda _: stamps.append(time.process_time()))
    found = {"refresh": (stamps[-1] - stamps[2]) / (len(versions) - 1)}
    for horizon in ("next_window", "next_event"):
        scored = [one.metrics for one in versions if f"{horizon}_recall" in one.metrics]
        hits = sum(one[f"{horizon}_recall"] * one[f"{horizon}_queries"] for one in scored)
        found[horizon] = hits / sum(one[f"{horizon}_queries"] for one in scored)
    rec.export(f"{folder}/users.parquet", k=1)
    users = pl.read_parquet(f"{folder}/users.parquet")["user_id"].sample(900, seed=0).to_list()
    for name, work in {
        "request": lambda: [rec.recommend(user) for user in users],
        "explained": lambda: [rec.recommend(user, explain=True) for user in users],
        "batch": lambda: list(rec.recommend_many(users)),
    }.items():
        began = time.process_time()
        work()
        found[name] = (time.process_time() - began) / len(users)
print(json.dumps(found))
"""
_TIMES = {"refresh": "A refresh", "request": "A request", "explained": "With reasons", "batch": "In a batch"}


def measure(checkout: Path, log: str, seed: int) -> dict[str, float]:
    one = LOGS[log]
    command = [sys.executable, "-c", _MEASURE, one.events.resolve(), one.window, one.until, str(seed)]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=os.environ | {"PYTHONPATH": "."}))


def compare(other: Path, log: str, rounds: int) -> list[str]:
    pairs = [
        [measure(checkout, log, seed) for checkout in (Path(__file__).parents[1], other)] for seed in range(rounds)
    ]
    row = [log]
    for horizon in ("next_window", "next_event"):
        row.append(" against ".join(f"{fmean(run[horizon] for run in side):.4f}" for side in zip(*pairs, strict=True)))
    for name in _TIMES:
        ratio = median(ours[name] / theirs[name] for ours, theirs in pairs)
        row.append(f"{1000 * median(ours[name] for ours, _ in pairs):.4g} ms, {ratio:.2f} times")
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--logs", default="ml-100k,movietweetings,online-retail")
    options = parser.parse_args()
    rows = [compare(options.other, log, options.rounds) for log in options.logs.split(",")]
    table(["Log", "Recall@20, next window", "Next event", *_TIMES.values()], rows)
