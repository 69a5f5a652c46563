"""The cost of training, of a refresh and of a replay."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import numpy as np
import polars as pl
import torch

import freshrec
from benchmarks.peers import run_script
from benchmarks.speed.bench import GLOBO, Bench, Result, seconds_of
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import parse_moment
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.updates import UPDATES
from freshrec.pipeline.updates.examples import Examples, TrainingBatch, TrainingData
from freshrec.pipeline.updates.negatives import SamePeriod
from freshrec.pipeline.updates.training import train
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.producers.files import read_events
from freshrec.producers.simulator import Simulation
from tests.services import free_ports, fresh_database


def _examples(made: Simulation, end: int, settings: Settings) -> Examples:
    """All of a simulated log, for an untrained model."""
    loaded = LoadedVersion(settings, settings)
    loaded.vocabularies.items.add(made.items["item_id"].to_list())
    users, owners, records = loaded.users.encode(made.events)
    timelines, fresh = loaded.users.decode({}, users).merged(owners, records)
    data = TrainingData(timelines, fresh, fresh[:0], end, SamePeriod())
    return Examples(loaded.weights.model, data, fresh[:0], settings)


def training(_: Bench) -> Iterator[Result]:
    """Ours includes making the batches, and has 256 negatives to the peer's 10. Nearly every history is full."""
    for items, wanted in ((4000, 20), (1_000_000, 100)):
        shop = freshrec.Shop(users=400, items=items, events=300_000, days=400)
        made = freshrec.simulate(shop)
        for name in ("comirec-sa", "comirec-dr", "mind"):
            settings, rng = Settings(model=name), np.random.default_rng(0)
            examples = _examples(made, shop.end, settings)
            began = time.perf_counter()
            train(examples.model, examples, UPDATES["imsr"](examples.model, settings, rng).loss, 2, rng)
            ours = 2 * len(examples.fresh) / (time.perf_counter() - began)
            theirs, least = float(run_script("rechub", name, items)), wanted // (2 if name == "mind" else 1)
            yield Result(
                f"Training {name}, {items:,} items",
                f"{ours:,.0f} targets/s ({ours / settings.stride:,.0f} histories/s)",
                f"torch-rechub {theirs:,.0f}/s",
                f"{ours / theirs:.1f}",
                f"≥ {least}",
                ours / theirs >= least,
            )


def default_training(bench: Bench) -> Iterator[Result]:
    """Both sides train on the same log, on one thread, and make their own batches. Nearly every history is full.

    RecTools draws negatives for each target, which on a small catalogue costs more than its full softmax does.
    """
    shop, settings = freshrec.Shop(users=400, items=4000, events=300_000, days=400), Settings(threads=1)
    examples = _examples(freshrec.simulate(shop), shop.end, settings)
    timelines, path = examples.timelines, bench.folder / "sasrec.npz"
    np.savez(path, user=timelines.owner, item=timelines.item, time=timelines.time)
    _targets_per_second(examples, settings)  # The first pass also sets up the weights.
    ours = _targets_per_second(examples, settings)
    for loss, name in (("sampled_softmax", f"{settings.negatives} negatives"), ("softmax", "full softmax")):
        theirs = float(run_script("sasrec_speed", path, settings.dimension, settings.history, settings.negatives, loss))
        yield Result(
            f"Training the default model, {settings.model}, {shop.items:,} items",
            f"{ours:,.0f} targets/s",
            f"RecTools' SASRec, {name}, {theirs:,.0f}/s",
            f"{ours / theirs:.1f}",
            "≥ 2",
            ours / theirs >= 2,
        )


def _targets_per_second(examples: Examples, settings: Settings) -> float:
    """In one pass. An event counts once, however many examples have it as a target, and padding does not count."""
    rng, trained = np.random.default_rng(0), np.zeros(len(examples.timelines.time), bool)
    loss = UPDATES[settings.update](examples.model, settings, rng).loss

    def counting_loss(batch: TrainingBatch) -> torch.Tensor:
        example, ahead = np.nonzero(batch.targets.weights.cpu().numpy() > 0)
        trained[batch.positions[example] + ahead] = True
        return loss(batch)

    seconds = seconds_of(lambda: train(examples.model, examples, counting_loss, 1, rng))
    return trained.sum() / seconds


def time_als(bench: Bench, events: pl.DataFrame, listed: int, **limits: str) -> dict[str, float]:
    """On all cores unless limited. implicit asks for BLAS to have one thread, since it has threads of its own."""
    path = bench.folder / "als.npz"
    np.savez(path, **{name: events[f"{name}_id"].rank("dense").to_numpy() - 1 for name in ("user", "item")})
    with mock.patch.dict(os.environ, {"OPENBLAS_NUM_THREADS": "1"} | limits):
        return json.loads(run_script("als_speed", path, listed))


def globo_events() -> pl.DataFrame:
    return pl.concat(part.events for part in read_events(GLOBO.events, Settings()))


def _refreshes(rec: freshrec.Freshrec, source: object, **plan: object) -> tuple[list[float], list[Version]]:
    """The seconds from each commit to the next, and the versions after the base."""
    stamps = []
    made = rec.replay(source, **plan, on_step=lambda step: stamps.append(time.perf_counter()))
    return [after - before for before, after in pairwise(stamps[2:])], made[1:]


def refresh(bench: Bench) -> Iterator[Result]:
    with fresh_database(bench.postgres) as url, freshrec.Freshrec(url) as rec:
        seconds, versions = _refreshes(rec, GLOBO.events, window=GLOBO.window, until=GLOBO.until)
    theirs = time_als(bench, globo_events().filter(pl.col("timestamp") < parse_moment(GLOBO.until)), 1)["fit"]
    ours, events = np.mean(seconds), np.mean([version.events for version in versions])
    yield Result(
        "A whole refresh on globo-news, in Postgres",
        f"{ours:.2f} s for {events:,.0f} events",
        f"implicit's ALS fit {theirs:.1f} s, on all cores",
        f"{theirs / ours:.1f}",
        "≥ 2",
        theirs / ours >= 2,
    )


def growth(bench: Bench) -> Iterator[Result]:
    """The same twelve windows after one shop's history, and after ten shops' with their own users and items."""
    shop, windows, costs = freshrec.Shop(users=5000, items=4000, events=200_000, days=40), 12, []
    edge = shop.start + (shop.end - shop.start) * (shop.days - windows) // shop.days
    settings = {"base_epochs": 1, "keep_versions": 20, "index_above": 2000}  # Both keep an index up to date.
    for copies in (1, 10):
        others = [
            freshrec.simulate(replace(shop, seed=n))
            .events.filter(pl.col("timestamp") < edge)
            .with_columns(pl.col("user_id", "item_id") + f"-{n}")
            for n in range(1, copies)
        ]
        log = pl.concat([freshrec.simulate(shop).events, *others])
        with fresh_database(bench.postgres) as url, freshrec.Freshrec(url, **settings) as rec:
            seconds, versions = _refreshes(rec, log, window="1d", last=windows, until=_day(shop.end))
            with rec.store.read() as conn:
                query = "SELECT sum(length(timeline) + length(interests)) FROM memories WHERE version > 1"
                memories = conn.exec_driver_sql(query).scalar_one() / len(versions)
        # A snapshot comes once the deltas outweigh the last one, so in the long run it doubles their bytes.
        # Counting only the snapshots that fall in these windows would favour the large store, which has fewer.
        deltas = [(s, v.checkpoint.size) for s, v in zip(seconds, versions, strict=True) if len(v.checkpoint.chain) > 1]
        time_taken, size = np.mean(deltas, 0)
        costs.append((time_taken, (2 * size + memories) / 1e6))
    for (small, large), what, unit in zip(zip(*costs, strict=True), ("time", "bytes"), ("s", "MB"), strict=True):
        yield Result(
            f"A refresh with ten times the history, users and items: {what}",
            f"{large:.2f} {unit}",
            f"{small:.2f} {unit} at a tenth",
            f"{large / small:.2f}",
            "≤ 1.5",
            large / small <= 1.5,
        )


def _day(moment: int) -> str:
    return str(np.datetime64(moment, "us").astype("datetime64[D]"))


def replay(bench: Bench) -> Iterator[Result]:
    used = bench.replay(GLOBO.name)
    met = used.seconds <= 300 and used.megabytes <= 2048
    what = "`freshrec replay` of all globo-news, in SQLite"
    yield Result(what, f"{used.seconds:.0f} s", "", "", "≤ 300 s, ≤ 2 GB", met, used.megabytes)


def ranks(bench: Bench) -> Iterator[Result]:
    """A base of two weeks, and two refreshes of as much again, each timed from reading its events until its commit."""
    shop = freshrec.Shop(users=25_000, items=10_000, events=750_000, days=42, seed=15)
    freshrec.simulate(shop).events.write_parquet(log := bench.folder / "ranks.parquet")
    plan = "--window=14d", "--last=2", f"--until={_day(shop.end)}"
    one, two = (_replay_on_ranks(bench, count, log, *plan) for count in (1, 2))
    # A refresh first scores the version before it.
    for what, timed, scored in (("A base", slice(1), slice(1, 2)), ("A large refresh", slice(1, None), slice(2, None))):
        alone, together = (np.mean([v["metrics"]["seconds"] for v in versions[timed]]) for versions in (one, two))
        recalls = [versions[scored][0]["metrics"]["next_event_recall"] for versions in (one, two)]
        yield Result(
            f"{what} of {np.mean([version['events'] for version in one[timed]]):,.0f} events on two ranks",
            f"{together:.1f} s, then Recall@20 {recalls[1]:.4f}",
            f"one rank {alone:.1f} s, {recalls[0]:.4f}",
            f"{alone / together:.2f}",
            "≥ 1.5",
            alone / together >= 1.5,
        )


def _replay_on_ranks(bench: Bench, count: int, *arguments: object) -> list[dict]:
    address = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *address]
    command = [*torchrun, "-m", "freshrec", "replay", *arguments, "--db", bench.url("copy", empty=True), "--json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))["versions"]
