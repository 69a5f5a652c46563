"""Lists in bulk and under rules, and how soon a click shows in them."""

import json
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

_SERVED = "the pool and the index"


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
        rec.recommend(users[0])
        ours = seconds_of(lambda: sum(1 for _ in rec.recommend_many(users)))
    theirs = time_als(bench, events, len(users), OMP_NUM_THREADS="1")["lists"]
    yield Result(
        f"Lists for all {len(users):,} users of globo-news",
        f"{ours:.1f} s",
        f"implicit's `recommend` {theirs:.1f} s, on one thread",
        f"{ours / theirs:.2f}",
        "≤ 0.7",
        ours / theirs <= 0.7,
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


def click(bench: Bench) -> Iterator[Result]:
    """A user clicks their first item. It has shown once that item has left their list of unseen items."""
    log, kafka = bench.shop("small") / "events.csv", ["--brokers", bench.brokers, "--topic", "events"]
    with fresh_database(bench.postgres) as url:
        timed("replay", log, "--window=1d", "--last=1", "--db", url)
        timed("produce", log, *kafka)
        with Freshrec(url) as rec:
            moment = rec.versions()[-1].clock
        producer, waits = KafkaProducer(bootstrap_servers=bench.brokers), []
        with served(url, "run", *kafka, "--from=latest") as (client, server):
            for user in users_of(url)[:201]:
                item = ids(client.get(f"/recommend/{user}?exclude_seen=true"))[0]
                event = {"user_id": user, "item_id": item, "timestamp": (moment := moment + SECOND)}
                time.sleep(np.random.default_rng(len(waits)).uniform(0, 0.1) if waits else 10)
                began = time.perf_counter()
                producer.send("events", json.dumps(event).encode(), user.encode())
                while item in ids(client.get(f"/recommend/{user}?exclude_seen=true")):
                    assert time.perf_counter() - began < 60, "The click never showed."
                    time.sleep(0.005)
                waits.append(time.perf_counter() - began)
            peak = peak_of(server.pid)
        producer.close()
    median, p95 = np.quantile(waits[1:], [0.5, 0.95])
    ours = f"p95 {p95:.2f} s, median {median:.2f} s"
    yield Result("From a send to Kafka until the click shows over HTTP", ours, "", "", "p95 ≤ 0.2 s", p95 <= 0.2, peak)


def index(bench: Bench) -> None:
    """What the index adds, at a million items."""
    found = _against_exact(url := bench.store("large"), users_of(url)[:200])
    rows = [[name, f"{share:.1%}", f"{1000 * seconds:.2f}"] for name, (share, seconds) in found.items()]
    table(["Candidates from", "Share of the exact top 20", "A list in a batch, ms"], rows)
