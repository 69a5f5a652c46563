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
        return TimeSplit(self.store(), Settings(), parse_duration(self.window), WINDOWS, parse_moment(self.until))


LOGS = {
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


def cached[T](key: str, compute: Callable[[], T]) -> T:
    path = CACHE / f"{key}.pickle"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(result))
    kept: T = pickle.loads(path.read_bytes())
    return kept
