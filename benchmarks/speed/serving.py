"""Lists in bulk and over HTTP, and how soon a click shows in them."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import httpx
import numpy as np
from kafka import KafkaProducer

from benchmarks.speed.bench import GLOBO, Bench, Result, peak_of, running, seconds_of, timed
from benchmarks.speed.learning import globo_events, time_als
from benchmarks.tables import table
from freshrec import Freshrec, Shop, simulate
from freshrec.pipeline.data.arrays import member
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import SECOND
from freshrec.pipeline.store.memories import list_users
from freshrec.pipeline.store.versions import live_version
from tests.services import free_ports, fresh_database
from tests.shops import answers, client_of, ids
from tests.streams import wait_until

_CONNECTIONS = 8
_SERVED = "the pool and the index"
_SCRIPT = """
local users, n = {}, 0
for line in io.lines(os.getenv("USERS")) do users[#users + 1] = line end
request = function() n = n % #users + 1; return wrk.format(nil, "/recommend/" .. users[n]) end
done = function(summary, latency)
  local e = summary.errors
  local failed = e.status + e.timeout + e.connect + e.read + e.write
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3, failed)
end
"""


def users_of(url: str) -> list[str]:
    """In random order."""
    with Freshrec(url) as rec, rec.store.read() as conn:
        return np.random.default_rng(0).permutation(list_users(conn, live_version(conn))).tolist()


@contextmanager
def served(url: str, *command: str) -> Iterator[tuple[httpx.Client, subprocess.Popen]]:
    (port,) = free_ports(1)
    with running(*command or ["serve"], "--db", url, "--port", port) as server, client_of(port) as client:
        wait_until(lambda: answers(client, "/readyz"), 300)
        yield client, server


def lists(bench: Bench) -> Iterator[Result]:
    """Ours includes reading each user from the store. The peer's factors and counts are in memory."""
    url, events = bench.store(GLOBO.name), globo_events()
    users = sorted(users_of(url))
    with Freshrec(url) as rec:
        vectors = np.mean([len(rec.interests(user)) for user in users[::1000]])
        busy = time.process_time()
        ours = seconds_of(lambda: sum(1 for _ in rec.recommend_many(users)))
        busy = time.process_time() - busy
    for cores, limits in (("one thread", {"OMP_NUM_THREADS": "1"}), ("all cores", {})):
        theirs = time_als(bench, events, len(users), **limits)["lists"]
        yield Result(
            f"Lists for all {len(users):,} users of globo-news",
            f"{ours:.0f} s, and {busy:.0f} s of CPU",
            f"implicit's `recommend` {theirs:.0f} s, on {cores}",
            f"{ours / theirs:.1f}",
            f"≤ {vectors:.1f}, the mean number of interests",
            ours / theirs <= vectors,
        )


def rules(bench: Bench) -> Iterator[Result]:
    """The median request, through Python. The two kinds take turns, after one request that makes the rules' masks."""
    made, rng = simulate(Shop(users=20_000, items=1_000_000, events=1_000_000)), np.random.default_rng(0)
    columns = {"price": rng.uniform(0, 100, len(made.items)), "brand": rng.zipf(1.2, len(made.items)) % 500}
    with Freshrec(bench.url("rules", empty=True), base_epochs=1, max_examples=100_000, queries=200) as rec:
        rec.items(made.items.with_columns(**columns))
        rec.replay(made.events, window="7d", last=0)
        users = made.events["user_id"].unique().sort().sample(300, seed=0).to_list()
        for share in (50, 0.1):
            options = {"where": f"price < {share}", "boost": {"brand < 5": 2}, "max_per": {"brand": 3}}
            rec.recommend(users[0])
            first = seconds_of(partial(rec.recommend, users[0], **options))
            times = [[seconds_of(partial(rec.recommend, user, **one)) for one in (options, {})] for user in users]
            ours, plain = 1000 * np.median(times, 0)
            yield Result(
                f"A request with `where`, `boost` and `max_per`, where {share}% of a million items pass",
                f"{ours:.1f} ms, and {1000 * first:.0f} ms for the first",
                f"{plain:.1f} ms without them",
                f"{ours / plain:.2f}",
                "≤ 1.5",
                ours / plain <= 1.5,
            )


def _against_exact(url: str, users: list[str]) -> dict[str, tuple[float, float]]:
    """For each source of candidates, its lists' share of those that every item gives, and the seconds for one."""
    with Freshrec(url) as rec, rec.store.read() as conn:
        view = View(rec.settings)
        view.sync(conn)
        ranker, trend = view.ranker, view.ranker.signals.trend
        queries = view.timelines(conn, users).latest(np.arange(len(users)), trend.clock)
    search, known, results = ranker.default_search(), np.flatnonzero(trend.known()), {}
    trained = view.model.items.trained(known).sum()
    print(f"{len(known):,} items have events, and {trained:,} of them a vector.\n")
    searches = {
        "every item": replace(search, pool=trend.best(known, len(known)), index=None),
        "the trending pool": replace(search, index=None),
        _SERVED: search,
    }
    for name, one in searches.items():
        began = time.perf_counter()
        found = np.vstack([ranker.rank(queries[n : n + 50], one, 20).items for n in range(0, len(users), 50)])
        results[name] = found, (time.perf_counter() - began) / len(users)
    exact = results["every item"][0]
    return {name: (member(exact, found).mean(), seconds) for name, (found, seconds) in results.items()}


def http(bench: Bench) -> Iterator[Result]:
    """No user is asked for twice, so each request reads the store. The load generator shares the cores."""
    (script := bench.folder / "load.lua").write_text(_SCRIPT)
    for name in (GLOBO.name, "large"):
        url = bench.store(name)
        users = users_of(url)
        (listed := bench.folder / "users.txt").write_text("\n".join(users))
        with served(url) as (client, server):
            assert client.get(f"/recommend/{users[-1]}").json()["source"] == "personal"
            command = ["wrk", "-t1", f"-c{_CONNECTIONS}", "-d20s", "-s", script, str(client.base_url)]
            output = subprocess.check_output(command, env=os.environ | {"USERS": str(listed)}, text=True)
            peak = peak_of(server.pid)
        rate, p99, failed = map(float, output.splitlines()[-1].split())
        share = _against_exact(url, users[:200])[_SERVED][0]
        ours = f"{rate:,.0f} requests/s, p99 {p99:.1f} ms, {share:.1%} of the exact top 20"
        if name == GLOBO.name:
            what, target, met = name, "≥ 500/s, p99 ≤ 20 ms", rate >= 500 and p99 <= 20
        else:
            what, target, met = "a million items", "p99 ≤ 30 ms, ≥ 95%", p99 <= 30 and share >= 0.95
        yield Result(f"HTTP, {_CONNECTIONS} connections, {what}", ours, "", "", target, met and not failed, peak)


def click(bench: Bench) -> Iterator[Result]:
    """A user clicks their first item. It has shown once that item has left their list."""
    log, kafka = bench.shop("small") / "events.csv", ["--brokers", bench.brokers, "--topic", "events"]
    with fresh_database(bench.postgres) as url:
        timed("replay", log, "--window=1d", "--last=1", "--db", url)
        timed("produce", log, *kafka)
        with Freshrec(url) as rec:
            moment = rec.versions()[-1].clock
        producer, waits = KafkaProducer(bootstrap_servers=bench.brokers), []
        with served(url, "run", *kafka, "--from=latest") as (client, server):
            for user in users_of(url)[:201]:
                item = ids(client.get(f"/recommend/{user}"))[0]
                event = {"user_id": user, "item_id": item, "timestamp": (moment := moment + SECOND)}
                time.sleep(np.random.default_rng(len(waits)).uniform(0, 0.1) if waits else 10)
                began = time.perf_counter()
                producer.send("events", json.dumps(event).encode(), user.encode())
                while item in ids(client.get(f"/recommend/{user}")):
                    assert time.perf_counter() - began < 60, "The click never showed."
                    time.sleep(0.005)
                waits.append(time.perf_counter() - began)
            peak = peak_of(server.pid)
        producer.close()
    median, p95 = np.quantile(waits[1:], [0.5, 0.95])
    ours = f"p95 {p95:.2f} s, median {median:.2f} s"
    yield Result("From a send to Kafka until the click shows over HTTP", ours, "", "", "p95 ≤ 0.5 s", p95 <= 0.5, peak)


def index(bench: Bench) -> None:
    """What the index adds, on a shop with enough events an item for the model to know the long tail."""
    shop = bench.shop("medium")
    with Freshrec(bench.url("copy", empty=True), index_above=20_000) as rec:
        rec.replay(shop / "events.csv", window="1d", last=1)
    found = _against_exact(bench.url("copy"), users_of(bench.url("copy"))[:1000])
    rows = [[name, f"{share:.1%}", f"{1000 * seconds:.2f}"] for name, (share, seconds) in found.items()]
    table(["Candidates from", "Share of the exact top 20", "A list in a batch, ms"], rows)
