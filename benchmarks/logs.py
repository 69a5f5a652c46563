"""The public logs, from the folder named by FRESHREC_DATA, and a cache for what is slow to compute."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from freshrec import Freshrec
from freshrec.pipeline.backtest.split import TimeSplit
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import parse_duration, parse_moment
from freshrec.pipeline.store.tasks import ORIGIN

CACHE = Path(__file__).resolve().parents[1] / ".cache" / "benchmarks"
WINDOWS = 8


@dataclass(frozen=True)
class Log:
    name: str
    window: str
    until: str

    @property
    def folder(self) -> Path:
        if "FRESHREC_DATA" not in os.environ:
            raise SystemExit("Set FRESHREC_DATA to the folder of logs that docs/quality.md describes.")
        return Path(os.environ["FRESHREC_DATA"], self.name)

    @property
    def events(self) -> Path:
        return next(self.folder.glob("events.*"))

    def store(self) -> Path:
        """A SQLite store with the events before `until`, the catalogue, and no version."""
        path = CACHE / f"{self.name}.db"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            with Freshrec(f"sqlite:///{path}.part") as rec:
                rec.ingest(self.events, until=self.until)
                for items in self.folder.glob("items.*"):
                    rec.items(items)
            Path(f"{path}.part").rename(path)
        return path

    def split(self) -> TimeSplit:
        """The last eight windows, which the docs report."""
        return self._split_until(parse_moment(self.until))

    def earlier_split(self) -> TimeSplit:
        """The eight windows just before the reported ones. Settings are chosen on these.

        ml-100k starts in the second of them and ml-1m in the third, so there nothing is known before the first queries.
        """
        return self._split_until(parse_moment(self.until) - WINDOWS * parse_duration(self.window))

    def _split_until(self, until: int) -> TimeSplit:
        split = TimeSplit(self.store(), Settings(), parse_duration(self.window), WINDOWS, until)
        assert split.recent_since == ORIGIN.end, "The peers learn from the split, which lacks a long log's old events."
        return split


MAIN_LOGS = {
    log.name: log
    for log in (
        Log("ml-100k", "14d", "1998-04-22"),
        Log("ml-1m", "30d", "2001-07-01"),
        Log("movietweetings", "7d", "2013-11-06"),
        Log("online-retail", "7d", "2011-12-09"),
        Log("globo-news", "3h", "2017-10-11"),
        Log("amazon-electronics", "60d", "2014-07-23"),
        Log("amazon-food-kitchen", "60d", "2014-07-23"),
    )
}
"""At both horizons, these are the 14 cases of which the docs give geometric means."""
FURTHER_LOGS = {
    log.name: log
    for log in (
        Log("amazon-beauty", "60d", "2014-07-23"),
        Log("complete-journey", "7d", "2018-01-01"),
        Log("retailrocket-buyers", "7d", "2015-09-18"),
        Log("deskdrop", "7d", "2017-02-28"),
    )
}
LOGS = MAIN_LOGS | FURTHER_LOGS


def cached[T](key: str, compute: Callable[[], T]) -> T:
    path = CACHE / f"{key}.pickle"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    kept: T = pickle.loads(path.read_bytes())
    return kept
