"""A small simulated shop, a store that has learned it, and a server on a store."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import httpx
import polars as pl

import freshrec
from freshrec import Freshrec
from freshrec.http import serve
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.services import free_ports
from tests.streams import wait_until

TINY = {"dimension": 16, "epochs": 1, "base_epochs": 2, "queries": 60, "neighbours": 16, "window": "7d"}
SHOP = freshrec.Shop(users=120, items=100, events=4000, days=28)
END = SHOP.start + 28 * DAY
"""Just after the shop's last event, and the start of a window."""


@cache
def shop():
    return freshrec.simulate(SHOP)


def learn_shop(url: str, **settings) -> Freshrec:
    rec = Freshrec(url, **TINY | settings)
    rec.items(shop().items)
    rec.replay(shop().events, window="7d", last=2)
    return rec


@cache
def _learned() -> tempfile.TemporaryDirectory:
    folder = tempfile.TemporaryDirectory(prefix="freshrec-")
    learn_shop(f"sqlite:///{folder.name}/shop.db").close()
    return folder


def shop_store(folder: Path, **settings) -> Freshrec:
    """A copy of one SQLite store with four versions, which is trained once for all tests."""
    shutil.copy(Path(_learned().name, "shop.db"), folder / "shop.db")
    return Freshrec(f"sqlite:///{folder / 'shop.db'}", **TINY | settings)


def load_live(rec: Freshrec) -> LoadedVersion:
    with rec.store.read() as conn:
        return LoadedVersion.load(conn, live_version(conn), rec.settings)


def tensors_of(loaded: LoadedVersion) -> list[tuple[str, bytes]]:
    pieces = ((part, piece) for part, tables in loaded.parts.items() for piece in tables.snapshot())
    return sorted((f"{part}/{key}", array.tobytes()) for part, piece in pieces for key, array in piece.items())


def synced(view: View, rec: Freshrec) -> View:
    with rec.store.read() as conn:
        view.sync(conn)
    return view


def clicks(user: str, items: list[str], start: int = END, **fields) -> list[dict]:
    return [
        {"user_id": user, "item_id": item, "timestamp": start + n * 1_000_000, **fields} for n, item in enumerate(items)
    ]


def in_category(category: str) -> list[str]:
    """Its items that have events."""
    items = shop().items.filter(pl.col("categories").list.contains(category))["item_id"]
    return sorted(set(items) & set(shop().events["item_id"]))


def week(number: int, events: int = 150) -> pl.DataFrame:
    """Some of the shop's events again, in the given week after its end."""
    again = shop().events.sample(events, seed=number)
    return again.with_columns(timestamp=END + 7 * DAY * number + pl.col("timestamp") % (7 * DAY))


def ids(answer) -> list[str]:
    """The items of a recommendation, or of a reply that holds one."""
    if isinstance(answer, httpx.Response):
        assert answer.status_code == 200, answer.text
        return [item["item_id"] for item in answer.json()["items"]]
    return [item.item_id for item in answer.items]


def metric(client: httpx.Client, name: str) -> float | None:
    lines = (line.rpartition(" ") for line in client.get("/metrics").text.splitlines())
    return next((float(value) for key, _, value in lines if key == name), None)


def client_of(port: int) -> httpx.Client:
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)


def answers(client: httpx.Client, path: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(path).status_code == 200
    return False


@contextmanager
def serving(rec: Freshrec, until: str = "/readyz", **changes) -> Iterator[httpx.Client]:
    (port,), stop = free_ports(1), threading.Event()
    # So that a busy test machine is not taken for a database that hangs.
    settings = rec.settings.replace(**{"port": port, "database_patience": "30s"} | changes)
    thread = threading.Thread(target=serve, args=(settings, stop))
    thread.start()
    try:
        with client_of(port) as client:
            wait_until(lambda: answers(client, until))
            yield client
    finally:
        stop.set()
        thread.join()
