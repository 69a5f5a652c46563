"""What the parts share: servers, logs, stores, and timing a command."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import freshrec
from benchmarks.logs import LOGS

GLOBO, TWEETS = LOGS["globo-news"], LOGS["movietweetings"]
SHOPS = {
    "small": freshrec.Shop(users=2500, items=2000, events=100_000, seed=11),
    "medium": freshrec.Shop(users=50_000, items=50_000, events=1_000_000, seed=12),
    # With ten events an item, there is something to learn only if some items are hits.
    "large": freshrec.Shop(users=300_000, items=1_000_000, events=10_000_000, seed=13, appeal_spread=2),
}


@dataclass(frozen=True)
class Result:
    what: str
    ours: str
    theirs: str
    ratio: str
    target: str
    met: bool
    megabytes: float = 0
    """Of the command that was timed; 0 if it was the part's own process."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Bench:
    folder: Path
    postgres: str
    brokers: str

    def shop(self, size: str) -> Path:
        """The folder with a simulated shop's events, items and graph as CSV."""
        folder = self.folder / size
        if not (folder / "graph.csv").exists():
            write = "freshrec.simulate(bench.SHOPS[sys.argv[1]]).write(pathlib.Path(sys.argv[2]), 'csv')"
            program = f"import sys, pathlib, freshrec; from benchmarks.speed import bench; {write}"
            subprocess.run([sys.executable, "-c", program, size, folder], check=True)  # Its memory is not ours.
        return folder

    def url(self, name: str, *, empty: bool = False) -> str:
        for path in self.folder.glob(f"{name}.db*") if empty else ():
            path.unlink()
        return f"sqlite:///{self.folder / name}.db"

    def replay(self, name: str) -> Usage:
        """Make the SQLite store of a public log, or of a simulated shop, anew."""
        if log := LOGS.get(name):
            items = [f"--items={path}" for path in log.folder.glob("items.*")]
            return timed("replay", log.events, *items, "--window", log.window, "--db", self.url(name, empty=True))
        events, items = (self.shop(name) / f"{table}.csv" for table in ("events", "items"))
        return timed("replay", events, "--items", items, "--window=6h", "--db", self.url(name, empty=True))

    def copy(self, name: str) -> str:
        """A store for commands that change it."""
        source, url = self.store(name), self.url("copy", empty=True)
        shutil.copy(source.removeprefix("sqlite:///"), url.removeprefix("sqlite:///"))
        return url

    def store(self, name: str) -> str:
        if not (self.folder / f"{name}.db").exists():
            self.replay(name)
        return self.url(name)


Part = Callable[[Bench], Iterable[Result] | None]


def rows_of(part: Part, bench: Bench) -> list[list[str]]:
    rows = []
    for one in part(bench) or ():
        peak = one.megabytes or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        rows.append([one.what, one.ours, one.theirs, one.ratio, one.target, "yes" if one.met else "no", f"{peak:,.0f}"])
    return rows


@contextmanager
def running(*arguments: object) -> Iterator[subprocess.Popen]:
    command = [sys.executable, "-m", "freshrec", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"FRESHREC_LOG_LEVEL": "error"}) as one:
        try:
            yield one
        finally:
            one.terminate()


def peak_of(pid: int) -> float:
    """Megabytes so far, with its children's. `ru_maxrss` would count the parent's memory from before the exec."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    own = sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))
    return own + sum(map(peak_of, _children(pid)))


def share_of(pid: int) -> float:
    """Megabytes now, with its children's. A page that processes share counts once among them (PSS)."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    own = sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("Pss:"))
    return own + sum(map(share_of, _children(pid)))


def _children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def timed(*arguments: object) -> Usage:
    """A whole command, start-up included."""
    began, peak = time.perf_counter(), 0.0
    with running(*arguments) as process:
        while process.poll() is None:
            with suppress(OSError):  # A short-lived child has just ended.
                peak = max(peak, peak_of(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"freshrec {arguments[0]} failed.")
    return Usage(time.perf_counter() - began, peak)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
