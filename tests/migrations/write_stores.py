"""Write the stores of a released format, with the lists that they gave, for the tests of `migrate`.

Run it with the released code first on the path, and name the folder to fill:

    git worktree add ../released COMMIT
    cd ../released && PYTHONPATH=. python ../freshrec/tests/migrations/write_stores.py FOLDER

The events are simulated. Each store has been through a branch, retention, an exclusion and an erasure, and holds
events that no version covers yet.
"""

import json
import lzma
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import polars as pl

import freshrec

DAY = 86_400_000_000
RECIPES = {"comirec-sa": "imsr", "comirec-dr": "imsr", "mind": "random-replay", "kgpatls": "fpskd", "cdhrm": "finetune"}
SETTINGS = {
    "dimension": 8,
    "neighbours": 6,
    "epochs": 1,
    "base_epochs": 2,
    "queries": 40,
    "exemplars": 50,
    "window": "7d",
    "type_weights": {"purchase": 3},
    "min_rating": 2,
    "keep_versions": 4,
    "keep_events": "20d",
    "keep_items": "12d",
}
USERS = ["u1", "u2", "u3", "u4", "u7", "u9", "ada", "stranger"]
REQUESTS = [
    {"explain": True},
    {"exclude_seen": False, "explain": True},
    {"domain": "gear", "exclude": ["i1", "i2"], "diversity": 0.5, "untouched": 1},
    {"among": [f"i{n}" for n in range(1, 30)]},
]


def simulated_shop(model):
    """The default model's shop is large enough for an index."""
    items, events = (520, 4000) if model == "comirec-sa" else (90, 1000)
    return freshrec.simulate(freshrec.Shop(users=40, items=items, events=events, days=42, noise=0.3))


def varied(events):
    """Add ratings, negative types, and a second type for some events at the same moment."""
    place = pl.int_range(pl.len())
    kind = pl.when(place % 31 == 5).then(pl.lit("dislike")).when(place % 37 == 7).then(pl.lit("impression"))
    events = events.with_columns(
        event_type=kind.otherwise("event_type"), rating=pl.when(place % 4 == 0).then((place % 5 + 1).cast(pl.Float64))
    )
    twins = events.gather_every(23).with_columns(event_type=pl.lit("add to list"))
    return pl.concat([events, twins]).sort("timestamp", maintain_order=True)


def fill(rec, shop):
    events, start = varied(shop.events), freshrec.Shop().start
    week = (pl.col("timestamp") - start) // (7 * DAY)
    rec.items(shop.items)
    rec.items([{"item_id": "i3", "hidden": True}, {"item_id": "unsold", "domain": "gear"}])
    if rec.settings.model == "kgpatls":
        rec.graph(shop.graph)
    rec.replay(events.filter(week < 4), window="7d", last=1)
    rec.rollback()
    rec.release()
    rec.exclude("u5")
    for number in (4, 5):
        rec.ingest(events.filter(week == number))
        rec.refresh(flush=True)
    rec.forget("u6")
    clicks = [("ada", "i7"), ("ada", "novelty"), ("u1", "i8"), ("u2", None)]
    rec.ingest([{"user_id": u, "item_id": i, "timestamp": start + 42 * DAY + n} for n, (u, i) in enumerate(clicks)])


def answers(rec):
    """What the live version says, as plain data."""
    lists = [one for options in REQUESTS for one in rec.recommend_many(USERS, 8, **options)]
    lists.append(rec.recommend_session(["i7", "i8"], 8))
    found = [{"source": one.source, "version": one.version, "items": one.items} for one in lists]
    found.append({"items": rec.similar("i7", 8)})
    if rec.versions()[-1].settings["model"] not in ("kgpatls", "cdhrm"):
        found += rec.interests("u1")
    return msgspec.to_builtins(found)


def record(rec):
    """Each kept version's answers, and what the store holds. The live version stays what it was."""
    live, by_version = rec.status().live_version, {}
    for version in rec.versions():
        rec.promote(version.number)
        with freshrec.Freshrec(rec.settings) as fresh:
            by_version[version.number] = answers(fresh)
    rec.promote(live)
    return {"live": live, "answers": by_version, "versions": msgspec.to_builtins(rec.versions())}


def write(model, url, path):
    with freshrec.Freshrec(url, model=model, update=RECIPES[model], index_above=256, **SETTINGS) as rec:
        fill(rec, simulated_shop(model))
        path.with_suffix(".json.xz").write_bytes(lzma.compress(json.dumps(record(rec)).encode()))
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as conn:
            dump = "\n".join(conn.iterdump())
    else:
        dump = subprocess.check_output(["pg_dump", "--no-owner", "--rows-per-insert=500", url], text=True)
        dump = "\n".join(line for line in dump.splitlines() if not line.startswith(("\\", "--")))
    path.with_suffix(".sql.xz").write_bytes(lzma.compress(dump.encode()))


if __name__ == "__main__":
    from tests.services import Postgres, fresh_database

    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        for name in RECIPES:
            write(name, f"sqlite:///{scratch}/{name}.db", Path(sys.argv[1], f"{name}-sqlite"))
            with fresh_database(postgres.url) as address:
                write(name, address, Path(sys.argv[1], f"{name}-postgres"))
