"""One HTTP worker under load from `wrk`, which shares the cores, beside FastAPI over implicit's ALS."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl

from benchmarks.peers import script_command
from benchmarks.speed.bench import TWEETS, Bench, Result, peak_of
from benchmarks.speed.serving import served, users_of
from benchmarks.tables import table
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import SECOND
from freshrec.producers.files import read_events
from tests.services import free_ports
from tests.shops import answers, client_of
from tests.streams import wait_until

_CONNECTIONS = 16
_SCRIPT = """
local users, n, in_turn = {}, 0, os.getenv("ORDER") == "in turn"
for line in io.lines(os.getenv("USERS")) do users[#users + 1] = line end
math.randomseed(tonumber(os.getenv("SEED")))
request = function()
  n = in_turn and n % #users + 1 or math.random(#users)
  return wrk.format(nil, "/recommend/" .. users[n])
end
done = function(summary, latency)
  local e = summary.errors
  local failed = e.status + e.timeout + e.connect + e.read + e.write
  print(summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed)
end
"""


class Load(NamedTuple):
    requests: int
    rate: float
    median_ms: float
    p99_ms: float


def load(folder: Path, client: httpx.Client, users: list[str], connections: int, seconds: int, order: str) -> Load:
    """`order` is "at random" or "in turn"."""
    (script := folder / "load.lua").write_text(_SCRIPT)
    (listed := folder / "users.txt").write_text("\n".join(users))
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, str(client.base_url)]
    given = {"USERS": str(listed), "ORDER": order, "SEED": str(connections)}
    output = subprocess.check_output(command, env=os.environ | given, text=True)
    requests, taken, median, p99, failed = map(float, output.splitlines()[-1].split())
    assert not failed, f"{failed:.0f} requests failed."
    return Load(int(requests), requests / taken, median, p99)


def _at_random(bench: Bench, client: httpx.Client, users: list[str], seconds: int) -> tuple[Load, Load]:
    """With many connections, and then with one."""
    many = load(bench.folder, client, users, _CONNECTIONS, seconds, "at random")
    return many, load(bench.folder, client, users, 1, 5, "at random")


def _each_once(bench: Bench, client: httpx.Client, users: list[str]) -> tuple[Load, Load]:
    one = load(bench.folder, client, users, 1, 3, "in turn")
    rest = users[one.requests + 10 :]
    many = load(bench.folder, client, rest, _CONNECTIONS, 4, "in turn")
    assert many.requests < len(rest), "This machine is fast enough to ask a user twice. Shorten the runs."
    return many, one


@contextmanager
def _als_served(bench: Bench, events: pl.DataFrame) -> Iterator[httpx.Client]:
    (port,), path = free_ports(1), bench.folder / "als.npz"
    np.savez(path, **{name: events[f"{name}_id"].to_numpy().astype(str) for name in ("user", "item")})
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(script_command("als_server", path, port), env=one_thread) as peer, client_of(port) as client:
        try:
            wait_until(lambda: answers(client, f"/recommend/{events['user_id'][0]}"), 300)
            yield client
        finally:
            peer.terminate()


@contextmanager
def _events_arriving(client: httpx.Client, events: pl.DataFrame) -> Iterator[None]:
    """Ten events are posted ten times a second, less the time that the posts take."""
    stop, newest = threading.Event(), events["timestamp"].max()

    def post() -> None:
        for n in count(1):
            some = events.sample(10, seed=n).select("user_id", "item_id", timestamp=newest + n * SECOND)
            client.post("/events", json=some.to_dicts()).raise_for_status()
            if stop.wait(0.1):
                return

    (thread := threading.Thread(target=post)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def against_als(bench: Bench) -> Iterator[Result]:
    """Ours reads SQLite and gives reasons; the peer does neither. The warm-up asks for each user in turn."""
    events = pl.concat(part.events for part in read_events(TWEETS.events, Settings()))
    users, cases = users_of(url := bench.copy(TWEETS.name)), {}
    with _als_served(bench, events) as client:
        theirs = _at_random(bench, client, users, 20)
    with served(url) as (client, server):
        cases["users at random, from empty caches"] = _at_random(bench, client, users, 20), peak_of(server.pid)
        load(bench.folder, client, users, _CONNECTIONS, 12, "in turn")
        cases["users at random, after a warm-up"] = _at_random(bench, client, users, 10), peak_of(server.pid)
    with served(url) as (client, server):
        cases["no user twice"] = _each_once(bench, client, users), peak_of(server.pid)
    with served(url) as (client, server), _events_arriving(client, events):
        cases["users at random, while events arrive"] = _at_random(bench, client, users, 10), peak_of(server.pid)
    for case, ((many, one), peak) in cases.items():
        rate, median = many.rate / theirs[0].rate, one.median_ms / theirs[1].median_ms
        ours, peer = (f"{each.rate:,.0f} requests/s, p99 {each.p99_ms:.1f} ms" for each in (many, theirs[0]))
        what = f"HTTP, {_CONNECTIONS} connections, {case}"
        yield Result(what, ours, f"FastAPI over ALS {peer}", f"{rate:.2f}", "≥ 1", rate >= 1, peak)
        ours, peer = (f"median {each.median_ms:.2f} ms" for each in (one, theirs[1]))
        what = f"HTTP, one connection, {case}"
        yield Result(what, ours, f"FastAPI over ALS {peer}", f"{median:.1f}", "≤ 3", median <= 3, peak)


def at_a_million_items(bench: Bench) -> None:
    url, rows = bench.store("large"), []
    users = users_of(url)
    for workers in (1, 2):
        with served(url, "serve", f"--workers={workers}") as (client, _):
            found = load(bench.folder, client, users, _CONNECTIONS, 10, "in turn")
        rows.append([str(workers), f"{found.rate:,.0f}", f"{found.median_ms:.1f}", f"{found.p99_ms:.1f}"])
    table(["Workers at a million items, no user twice", "Requests/s", "Median, ms", "p99, ms"], rows)
