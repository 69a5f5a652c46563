"""Whether a store's past matters to its recall: replayed, grown from empty, backfilled, or refused by the gate.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.growth [--logs A,B] [--ways A,B]

Each way ends with the same eight windows, each scored before it is learned, through the Python API.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.logs import LOGS, WINDOWS
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.evaluation.scoring import HORIZONS
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, parse_duration, parse_moment
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training import refresh
from freshrec.pipeline.training.gate import Verdict
from freshrec.producers.files import read_events

WAYS = ("replayed", "no gate", "half refused", "grown", "backfilled")
DRIFTING = "simulated-drift"
_STEPS_A_WINDOW = 4
_LIVE_EVENTS = 1500


def drifting_events() -> pl.DataFrame:
    """Simulated and sparse: 2.5 events a user, and each week a new fashion that shares half of its items."""
    rng, count = np.random.default_rng(0), 100_000
    times = np.sort(rng.integers(140 * DAY, size=count))
    users = rng.integers(40_000, size=count)
    items = times // (7 * DAY) * 500 + (rng.zipf(1.2, count) * 37 + users % 4 * 250) % 1000
    return pl.DataFrame({"user_id": users, "item_id": items, "timestamp": 2800 * 7 * DAY + times})


class Study:
    def __init__(self, name: str, folder: Path) -> None:
        if name == DRIFTING:
            self.events, self.window, until = drifting_events(), "7d", 2820 * 7 * DAY
        else:
            log = LOGS[name]
            self.events = pl.concat(chunk.events for chunk in read_events(log.events, Settings()))
            self.window, until = log.window, parse_moment(log.until)
        self.length, self.folder = parse_duration(self.window), folder
        self.edges = [(until // self.length - n) * self.length for n in range(WINDOWS, -1, -1)]
        self.past = self.between(0, self.edges[0]).sort("timestamp", maintain_order=True)
        with self.open("base") as rec:
            learn(rec, self.past)

    def open(self, name: str) -> Freshrec:
        return Freshrec(f"sqlite:///{self.folder / name}", window=self.window, gate=name != "no gate")

    def between(self, start: int, end: int) -> pl.DataFrame:
        return self.events.filter(pl.col("timestamp").is_between(start, end, "left"))

    def run(self, way: str) -> list[str]:
        if way not in ("grown", "backfilled"):
            shutil.copy(self.folder / "base", self.folder / way)
        with self.open(way) as rec:
            for events in self._past_in_steps(way):
                learn(rec, events)
            made = []
            for number, span in enumerate(pairwise(self.edges)):
                forced = patch.object(refresh, "judge", lambda *_: Verdict(False, "forced"))
                with forced if way == "half refused" and number % 2 == 0 else nullcontext():
                    made.append(learn(rec, self.between(*span))[0])
            poisoned = learn(rec, self._flood())[0].verdict if way == "replayed" else ""
        figures = [_mean(made, horizon, ranker) for horizon in HORIZONS for ranker in ("recall", "trending")]
        return [*(f"{one:.4f}" for one in figures), str(sum(one.verdict == "refused" for one in made)), poisoned]

    def _past_in_steps(self, way: str) -> Iterator[pl.DataFrame]:
        if way == "backfilled":
            yield from (self.past.tail(_LIVE_EVENTS), self.past.head(-_LIVE_EVENTS))
        elif way == "grown":
            steps = self.past.with_columns(step=pl.col("timestamp") // (self.length // _STEPS_A_WINDOW))
            yield from steps.partition_by("step", include_key=False)

    def _flood(self) -> pl.DataFrame:
        """One more window, as large as the last, in which 300 crawlers pick items at random."""
        rng, last, items = (
            np.random.default_rng(0),
            self.between(*self.edges[-2:]),
            self.past["item_id"].unique().sort(),
        )
        crawlers = [f"crawler-{number}" for number in rng.integers(300, size=len(last))]
        picks = items.gather(rng.integers(len(items), size=len(last)))
        times = self.edges[-1] + rng.integers(self.length, size=len(last))
        return pl.DataFrame({"user_id": crawlers, "item_id": picks, "timestamp": times})


def learn(rec: Freshrec, events: pl.DataFrame) -> list[Version]:
    rec.ingest(events)
    try:
        return rec.refresh(flush=True)
    except NotEnoughDataError:
        return []


def _mean(versions: list[Version], horizon: str, ranker: str) -> float:
    scored = [one.metrics for one in versions if f"{horizon}_{ranker}" in one.metrics]
    return fmean([one[f"{horizon}_{ranker}"] for one in scored], [one[f"{horizon}_users"] for one in scored])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", default="ml-100k,movietweetings,online-retail")
    parser.add_argument("--ways", default=",".join(WAYS))
    options = parser.parse_args()
    for name in options.logs.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            study = Study(name, Path(scratch))
            rows = [[name, way, *study.run(way)] for way in options.ways.split(",")]
        table(["Log", "Way", "Next window", "Trending", "Next event", "Trending", "Refused", "A flood"], rows)
