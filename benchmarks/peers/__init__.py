"""Other people's recommenders. Each script names its own dependencies, and uv gives it an environment."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from freshrec.pipeline.backtest.split import Predictions, TimeSplit


def run_script(name: str, *arguments: object) -> str:
    script = Path(__file__).with_name(f"{name}.py")
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--script", script, *arguments]
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def run_peer(split: TimeSplit, name: str) -> list[Predictions]:
    """The peer's lists for the split's queries, in each of its variants."""
    timelines, query_sets = split.timelines, split.query_sets
    queries = [query_set.queries for query_set in query_sets.values()]
    sizes = [len(one) for one in queries]
    # A peer would take a return for a purchase, so it gets only the events of interest, and places among those.
    liked = timelines.weight > 0
    place = np.concatenate([[0], np.cumsum(liked)])
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.npz"), Path(folder, "lists.npz")
        np.savez(
            source,
            user=timelines.owner[liked],
            item=timelines.item[liked],
            time=timelines.time[liked],
            length=split.plan.length,
            exclude_seen=split.baselines.exclude_seen,
            query_user=np.concatenate([one.user for one in queries]),
            query_first=place[np.concatenate([one.stop - one.length for one in queries])],
            query_stop=place[np.concatenate([one.stop for one in queries])],
            query_start=np.repeat([split.windows[end].start for end, _ in query_sets], sizes),
        )
        run_script(name, source, target)
        return [
            Predictions(variant, "baseline", dict(zip(query_sets, np.split(lists, np.cumsum(sizes)[:-1]), strict=True)))
            for variant, lists in np.load(target).items()
        ]
