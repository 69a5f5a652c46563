"""What logging costs a request, and what reading an experiment costs as its log grows. All data is simulated.

python -m benchmarks.shelves requests [--rounds 5] [--seconds 5]
python -m benchmarks.shelves reading [--lists 10000000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import sqlalchemy as sa

from benchmarks.speed.bench import SHOPS
from benchmarks.speed.serving import served, users_of
from benchmarks.tables import table
from freshrec import Freshrec, simulate
from freshrec.pipeline.experiments.log import store_lists
from freshrec.pipeline.settings.units import DAY, MINUTE, SECOND, wall_clock
from freshrec.pipeline.store import schema
from freshrec.pipeline.store.lists import new_request_id
from freshrec.shelves import Shelves
from tests.services import Postgres, fresh_database
from tests.streams import wait_until

SETTINGS = {
    "shelves": {"home": {}, "tested": {}},
    "experiments": {"first": {"shelf": "tested", "arms": {"a": {}, "b": {}}}},
}
_ROUTES = {
    "No logging: `/recommend/USER`": "/recommend/",
    "A shelf": "/shelves/home?user_id=",
    "A shelf in an experiment": "/shelves/tested?user_id=",
}
_SCRIPT = """
local users, n, route = {}, 0, os.getenv("ROUTE")
for line in io.lines(os.getenv("USERS")) do users[#users + 1] = line end
request = function() n = n % #users + 1; return wrk.format(nil, route .. users[n]) end
done = function(summary) print(summary.requests, summary.duration / 1e6, summary.errors.status) end
"""
_USERS, _LISTS_A_DAY, _CHUNK, _NEW = 500_000, 500_000, 100_000, 10_000


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def requests(url: str, folder: Path, options: argparse.Namespace) -> None:
    """The routes take turns on one server, with 8 connections. Its caches are too small to spare it any ranking."""
    shop = simulate(SHOPS["small"])
    with Freshrec(url, base_epochs=1, queries=200) as rec:
        rec.items(shop.items)
        rec.replay(shop.events, window="7d", last=1)
    (script := folder / "load.lua").write_text(_SCRIPT)
    (users := folder / "users.txt").write_text("\n".join(users_of(url)))
    os.environ.update({f"FRESHREC_{name.upper()}": json.dumps(value) for name, value in SETTINGS.items()})
    measured = np.zeros((options.rounds + 1, len(_ROUTES), 3))
    with served(url, "serve", "--set=cache_megabytes=1") as (client, server):
        command = ["wrk", "-t1", "-c8", f"-d{options.seconds}s", "-s", script, str(client.base_url)]
        for turn, place in np.ndindex(measured.shape[:2]):
            variables = os.environ | {"USERS": str(users), "ROUTE": list(_ROUTES.values())[place]}
            before = _cpu_seconds(server.pid)
            count, seconds, failed = subprocess.check_output(command, env=variables).splitlines()[-1].split()
            assert not int(failed)
            wait_until(lambda: "freshrec_log_waiting_lists 0.0" in client.get("/metrics").text)
            measured[turn, place] = int(count), float(seconds), _cpu_seconds(server.pid) - before
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL):
            time.sleep(0.7 * options.seconds)
            killed_at = wall_clock()
            server.kill()
    with Freshrec(url) as rec, rec.store.read() as conn:
        logged, newest = conn.execute(sa.select(sa.func.count(), sa.func.max(schema.lists.c.timestamp))).one()
    assert logged >= measured[:, 1:, 0].sum(), "Some lists were not logged."
    print(f"A kill under this load lost the last {(killed_at - newest) / SECOND:.2f} s of the log.\n")
    count, seconds, cpu = measured[1:].sum(0).T
    rate, cost = count / seconds, 1000 * cpu / count
    rows = [
        [name, f"{rate[n]:,.0f}", f"{rate[n] / rate[0]:.1%}", f"{cost[n]:.3f}", f"{cost[0] / cost[n]:.1%}"]
        for n, name in enumerate(_ROUTES)
    ]
    table(["Request", "Requests/s", "Kept", "Server's CPU a request, ms", "Kept, by CPU"], rows)


def _serve(rec: Freshrec, first: int, count: int, start: int) -> None:
    """Log lists of five items. One in twenty leads to a view, and half of those name their list."""
    rng, experiment = np.random.default_rng(first), Shelves(rec.settings).experiments["tested"]
    times = start + np.arange(first, first + count) * (DAY // _LISTS_A_DAY)
    users = [f"u{number}" for number in rng.integers(_USERS, size=count).tolist()]
    items = pl.Series(rng.integers(50_000, size=(count, 5))).cast(pl.List(pl.String))
    ids = list(map(new_request_id, times.tolist()))
    lists = pl.DataFrame({"request_id": ids, "user_id": users, "timestamp": times, "items": items.list.join("\n")})
    arms = pl.Series(list(map(experiment.arm_of, users)))
    with rec.store.write() as conn:
        placed = lists.with_columns(shelf=pl.lit("tested"), experiment=pl.lit(experiment.key), arm=arms)
        store_lists(conn, placed, [experiment], rec.settings)
    named = pl.when(pl.int_range(pl.len()) % 40 == 0).then("request_id")
    views = lists.select("user_id", pl.col("timestamp") + MINUTE, request_id=named, item_id=items.list.first())
    rec.ingest(views.gather_every(20))


def reading(url: str, _: Path, options: argparse.Namespace) -> None:
    """At each size, the median of three readings with nothing new, and of three with 10,000 new lists."""
    start, logged, rows = wall_clock() - (options.lists // _LISTS_A_DAY + 2) * DAY, 0, []
    with Freshrec(url, **SETTINGS, keep_lists="3650d") as rec:

        def read(new: int) -> tuple[float, float]:
            nonlocal logged
            for first in range(logged, logged + new, _CHUNK):
                _serve(rec, first, min(_CHUNK, logged + new - first), start)
            logged += new
            began, busy = time.perf_counter(), time.process_time()
            assert sum(arm.lists for arm in rec.experiment("first").arms.values()) == logged
            return time.perf_counter() - began, time.process_time() - busy

        for size in (options.lists // 10, options.lists):
            while logged < size:
                read(min(_CHUNK, size - logged))
            medians = (np.median([read(new) for _ in range(3)], 0) for new in (0, _NEW))
            rows.append([f"{size:,}", *(f"{seconds:.3f} s, {cpu:.3f} s of our CPU" for seconds, cpu in medians)])
            print(*rows[-1], sep="; ", file=sys.stderr)
    table(["Lists in the log", "Nothing new", f"{_NEW:,} new lists and their events"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["requests", "reading"])
    for flag, default in (("--rounds", 5), ("--seconds", 5), ("--lists", 10_000_000)):
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    with Postgres() as postgres, fresh_database(postgres.url) as database, tempfile.TemporaryDirectory() as scratch:
        {"requests": requests, "reading": reading}[arguments.part](database, Path(scratch), arguments)
