"""The peak memory of a first training, as the history grows."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import freshrec
from benchmarks.speed.bench import Bench, Result, timed

_SIZES = (3_000_000, 30_000_000)


def untrained_store(bench: Bench, events: int) -> Path:
    """The same users, catalogue and eight weeks at every size, so that nearly all users are active to the end."""
    path = bench.folder / f"history-{events}.db"
    if not path.exists():
        shop = freshrec.simulate(freshrec.Shop(users=300_000, items=50_000, events=events, seed=14))
        with freshrec.Freshrec(bench.url("unfinished", empty=True)) as rec:
            rec.items(shop.items)
            rec.ingest(shop.events)
        (bench.folder / "unfinished.db").rename(path)
    return path


def memory(bench: Bench) -> Iterator[Result]:
    """With one pass over the examples. Further passes take time, and make their batches from the same arrays."""
    used = []
    for events in _SIZES:
        store, url = untrained_store(bench, events), bench.url("history", empty=True)
        shutil.copy(store, bench.folder / "history.db")
        used.append(timed("retrain", "--window=1d", "--set=base_epochs=1", "--db", url))
    small, large = used
    ratio = large.megabytes / small.megabytes
    yield Result(
        f"Peak memory of a first training on {_SIZES[1]:,} events",
        f"{large.megabytes:,.0f} MB, in {large.seconds:.0f} s",
        f"{small.megabytes:,.0f} MB on {_SIZES[0]:,}, in {small.seconds:.0f} s",
        f"{ratio:.2f}",
        "≤ 1.3",
        ratio <= 1.3,
        large.megabytes,
    )
