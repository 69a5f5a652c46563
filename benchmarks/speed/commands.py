"""Every command, route and model, on a small simulated shop and on ten million events with a million items."""

import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from benchmarks.speed.bench import SHOPS, Bench, Result, Usage, seconds_of, share_of, timed
from benchmarks.speed.serving import served, users_of
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.settings.units import SECOND
from tests.shops import client_of, ids

SIZES = ("small", "large")
_HEADS = [f"{SHOPS[size].events:,} events, {SHOPS[size].items:,} items" for size in SIZES]


def _cell(used: Usage) -> str:
    return f"{used.seconds:.1f} s, {used.megabytes:,.0f} MB"


def _ingest(bench: Bench, size: str) -> Usage:
    return timed("ingest", bench.shop(size) / "events.csv", "--db", bench.url(f"{size}-untrained", empty=True))


def cold_start(bench: Bench) -> Iterator[Result]:
    """`freshrec recommend` in a new process. The store and the disk cache are in the system's page cache."""
    url = bench.copy("large")
    with TemporaryDirectory(dir=bench.folder) as folder, Freshrec(url) as rec:
        user, options = users_of(url)[0], ["--db", url, "--set", f"disk_cache_folder={folder}"]
        newest = rec.status().live_version
        rec.rollback()
        first = timed("recommend", user, *options)
        rec.promote(newest)
        from_elsewhere = timed("recommend", user, *options)
        later = sorted((timed("recommend", user, *options) for _ in range(5)), key=lambda used: used.seconds)[2]
        rec.ingest([{"user_id": user, "item_id": "new", "timestamp": SHOPS["large"].end + SECOND}])
        timed("refresh", "--flush", *options)
        refreshed = timed("recommend", user, *options)
    bench.url("copy", empty=True)
    for case, used in (("the median of five", later), ("the first after a refresh on this machine", refreshed)):
        what = f"A cold `recommend` at a million items: {case}"
        yield Result(what, f"{used.seconds:.1f} s", "", "", "≤ 4 s", used.seconds <= 4, used.megabytes)
    print(f"With an empty disk cache it took {_cell(first)}.")
    print(f"After another machine had learned a 6h window, the first took {_cell(from_elsewhere)}.\n")


def workers(bench: Bench) -> None:
    """The memory of all of a server's processes, once it has made 2,000 lists over 20 connections."""
    url, rows = bench.store("large"), []
    users = users_of(url)
    for count, cache in ((1, "off"), (1, "on"), (2, "on"), (4, "on")):
        options = [f"--workers={count}", *(["--set=disk_cache_megabytes=0"] if cache == "off" else [])]
        if cache == "on":
            timed("recommend", "--db", url)  # So that no worker is left with the memory that making the file took.
        with served(url, "serve", *options) as (client, server):
            for start in range(0, 2000, 100):
                with client_of(client.base_url.port) as other:
                    other.post("/recommend", json={"users": users[start : start + 100]}).raise_for_status()
            rows.append([str(count), cache, f"{share_of(server.pid):,.0f}"])
    table(["Workers at a million items", "Disk cache", "PSS, MB"], rows)


def commands(bench: Bench) -> None:
    cells = defaultdict(list)
    for size in SIZES:
        shop, out = bench.shop(size), bench.folder / "out.parquet"
        cells["--help"].append(timed("--help"))
        cells["ingest"].append(_ingest(bench, size))
        cells["replay, with the ingest"].append(bench.replay(size))
        url = bench.copy(size)
        with Freshrec(url) as rec:
            user = users_of(url)[0]
            item = rec.history(user, 1)[0]["item_id"]
            rec.ingest([{"user_id": user, "item_id": "new", "timestamp": SHOPS[size].end + SECOND}])
        for line, *more in (
            ["status"],
            ["versions"],
            ["tasks"],
            ["rejects"],
            ["migrate"],
            ["history", user],
            ["ingest --dry-run", shop / "events.csv"],
            ["items", shop / "items.csv"],
            ["graph", shop / "graph.csv"],
            ["recommend", user],
            ["similar", item],
            ["interests", user],
            ["audience", item],
            ["export --what items", out],
            ["export", out],
            ["refresh --flush"],
            ["rollback"],
            ["release"],
            ["forget", user],
        ):
            cells[line].append(timed(*line.split(), *more, "--db", url))
            print(size, line, _cell(cells[line][-1]), file=sys.stderr)
    bench.url("copy", empty=True)
    table(["Command", *_HEADS], [[f"`{line}`", *map(_cell, used)] for line, used in cells.items()])


def routes(bench: Bench) -> None:
    cells = defaultdict(list)
    for size in SIZES:
        url = bench.store(size)
        users = users_of(url)
        with served(bench.copy(size)) as (client, _):
            items = ids(client.get(f"/recommend/{users[-1]}?k=100"))
            for n, user in enumerate(users[:20]):
                event = {"user_id": user, "item_id": items[n], "timestamp": SHOPS[size].end + n * SECOND}
                cart = "&".join(f"items={item}" for item in items[n : n + 3])
                for name, path, body in (
                    ("GET /recommend/USER", f"/recommend/{user}", None),
                    ("the same in one category", f"/recommend/{user}?category=Garden", None),
                    ("the same with diversity", f"/recommend/{user}?diversity=0.5", None),
                    ("POST /recommend, 100 users", "/recommend", {"users": users[100 * n :][:100]}),
                    ("POST /session", "/session", {"items": items[n : n + 5]}),
                    ("POST /rerank, 100 items", "/rerank", {"user_id": user, "items": items}),
                    ("GET /similar/ITEM", f"/similar/{items[n]}", None),
                    *(
                        (f"kind={kind}", f"/recommend/{user}?kind={kind}", None)
                        for kind in ("again", "trending", "new")
                    ),
                    ("kind=together, of three items", f"/recommend/{user}?kind=together&{cart}", None),
                    ("GET /interests/USER", f"/interests/{user}", None),
                    ("POST /events", "/events", [event]),
                    ("POST /items", "/items", [{"item_id": items[n], "title": f"Title {n}"}]),
                    ("GET /metrics", "/metrics", None),
                    ("GET /, the dashboard", "/", None),
                ):
                    began = time.perf_counter()
                    client.request("POST" if body else "GET", path, json=body).raise_for_status()
                    cells[name, size].append(1000 * (time.perf_counter() - began))
    bench.url("copy", empty=True)
    _medians("Route", cells)


def python_calls(bench: Bench) -> None:
    cells = defaultdict(list)
    for size in SIZES:
        users = users_of(url := bench.copy(size))
        with Freshrec(url) as rec:
            items = [item.item_id for item in rec.recommend(users[-1], 100).items]
            for n, user in enumerate(users[:20]):
                event = {"user_id": user, "item_id": items[n], "timestamp": SHOPS[size].end + n * SECOND}
                for name, call in {
                    "recommend": partial(rec.recommend, user),
                    "recommend_table, 1,000 users": partial(rec.recommend_table, users[n::20][:1000]),
                    "recommend_session": partial(rec.recommend_session, items[n : n + 5]),
                    "similar": partial(rec.similar, items[n]),
                    "interests": partial(rec.interests, user),
                    "history": partial(rec.history, user),
                    "status": rec.status,
                    "ingest, one event": partial(rec.ingest, [event]),
                    "recommend, just after that": partial(rec.recommend, user),
                    "merge": partial(rec.merge, users[-2 - n], user),
                    "recommend, just after a merge": partial(rec.recommend, user),
                }.items():
                    cells[name, size].append(1000 * seconds_of(call))
    bench.url("copy", empty=True)
    _medians("Call", cells)


def _medians(what: str, cells: dict[tuple[str, str], list[float]]) -> None:
    names = dict.fromkeys(name for name, _ in cells)
    rows = [[name, *(f"{np.median(cells[name, s]):.1f} ({max(cells[name, s]):.0f})" for s in SIZES)] for name in names]
    table([f"{what}: median (slowest) of 20, in ms", *_HEADS], rows)


def models(bench: Bench) -> None:
    """CPU time. Each base is short, since how well it was trained does not change what a window or a list costs."""
    cells = defaultdict(list)
    for size in SIZES:
        for recipe in (
            "transformer+imsr",
            "comirec-sa+imsr",
            "comirec-dr+imsr",
            "mind+imsr",
            "kgpatls+fpskd",
            "cdhrm+fpskd",
        ):
            model, update = recipe.split("+")
            url = bench.url("copy", empty=True)
            shutil.copy(_untrained(bench, size), url.removeprefix("sqlite:///"))
            settings = {"model": model, "update": update, "base_epochs": 1, "max_examples": 100_000}
            with Freshrec(url, **settings) as rec, mock.patch("time.perf_counter", time.process_time):
                if model == "kgpatls":
                    rec.graph(bench.shop(size) / "graph.csv")
                versions = rec.replay(window="6h", last=2)
                users = users_of(url)[:1000]
                rec.recommend(users[0])
                listing = seconds_of(lambda rec=rec, users=users: list(rec.recommend_many(users)))
            refresh = np.mean([version.metrics["seconds"] for version in versions[1:3]])
            cells[recipe].append(f"{refresh:.1f} s, {1000 * listing / len(users):.2f} ms")
            print(size, recipe, cells[recipe][-1], file=sys.stderr)
    bench.url("copy", empty=True)
    table(["Recipe: a 6h window's refresh, and a list", *_HEADS], [[f"`{one}`", *row] for one, row in cells.items()])


def _untrained(bench: Bench, size: str) -> str:
    path = bench.folder / f"{size}-untrained.db"
    if not path.exists():
        _ingest(bench, size)
    return str(path)
