"""The tables of docs/explanation/kgpatls-fpskd.md and docs/explanation/cdhrm.md.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.methods [graph] [fpskd] [domains] [cost]

Every recipe replays through the production refresh. All times are CPU seconds of this process, on one thread.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import get_args
from unittest import mock

import numpy as np
import polars as pl
import torch

from benchmarks.logs import LOGS, WINDOWS
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.backtest.split import Predictions, TimeSplit
from freshrec.pipeline.data.arrays import top
from freshrec.pipeline.data.timelines import KEPT_ITEMS
from freshrec.pipeline.evaluation.clicks import ClickScores
from freshrec.pipeline.evaluation.metrics import K, mean_interval, recall
from freshrec.pipeline.evaluation.scoring import WindowScores, make_query_set
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.models import Fusion
from freshrec.pipeline.settings.units import DAY, SECOND, parse_duration, parse_moment
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.replay import plan_replay, replay
from freshrec.pipeline.versions.loaded import LoadedVersion
from freshrec.pipeline.versions.recipes import parse_recipe
from freshrec.producers.simulator import Shop, simulate

Row = dict[str, object]
ALONE = Settings(ranker="model", dimension=32, base_epochs=4, max_examples=300_000, queries=1, gate=False)
"""The papers measure a model by itself. The gate is off so that every recipe learns every window, and the
refresh's own lists are cut to one query because these tables do not use them."""


@dataclass(frozen=True)
class Case:
    name: str
    events: pl.DataFrame
    graph: pl.DataFrame | None
    window: int
    until: int


def real(name: str, graph: str | None = None) -> Case:
    log = LOGS[name]
    events = pl.read_csv(log.events, infer_schema=False)
    triples = pl.read_csv(log.folder / f"{graph}.csv.gz", infer_schema=False) if graph else None
    return Case(name, events, triples, parse_duration(log.window), parse_moment(log.until))


def simulated(shop: Shop, days: int) -> Case:
    made = simulate(shop)
    return Case("simulated shop", made.events, made.graph, days * DAY, shop.end)


@contextmanager
def stored(log: Case) -> Iterator[Path]:
    """A closed scratch store with the log in it."""
    with tempfile.TemporaryDirectory(prefix="freshrec-") as folder:
        path = Path(folder, "log.db")
        with Freshrec(f"sqlite:///{path}") as rec:
            rec.ingest(log.events, until=datetime.fromtimestamp(log.until // SECOND, UTC))
            if log.graph is not None:
                rec.graph(log.graph)
        yield path


def replayed(
    path: Path, log: Case, settings: Settings, watch: Callable[[LoadedVersion, WindowScores], None] | None = None
) -> list[float]:
    """Replay in a copy of the store. Gives the seconds of each window's refresh, commit included."""
    with Store(f"sqlite:///{shutil.copy(path, path.with_name('copy.db'))}") as store:
        with store.read() as conn:
            plan = plan_replay(conn, log.window, WINDOWS, log.until)
        refresher = Refresher(store, settings.model_copy(update={"window": log.window}), watch)
        stamps = [time.process_time() for _ in replay(refresher, replace(plan, end=None))]
    return [after - before for before, after in pairwise(stamps)]


def show(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    values = [[row.get(name, "") for name in columns] for row in rows]
    print(f"{title}\n")
    table(columns, [[f"{value:.4f}" if isinstance(value, float) else str(value) for value in row] for row in values])


def figures(entry: Predictions) -> Row:
    row: Row = {"": entry.name}
    row |= {name.replace("_", " ").replace("auc", "AUC"): value for name, value in entry.clicks.items()}
    if entry.versions:
        row["training, s"] = f"{np.mean([one.metrics['training_seconds'] for one in entry.versions]):.2f}"
    return row


def controls(split: TimeSplit, log: Case) -> list[Row]:
    """Popularity, and each item's share of likes drawn towards the mean by five ratings."""
    popular = split.run_baselines({"popularity": split.baselines.standard(log.window)["popular"]})[0]
    timelines, answers = split.timelines, {}
    liked = timelines.events.values["rating"].astype(float) >= split.least_liked
    for end, sample in split.click_samples.items():
        past = timelines.time < split.windows[end].start
        likes = np.bincount(timelines.item[past], liked[past], len(sample.counts))
        answers[end] = ClickScores.by_item(sample, (likes + 5 * liked[past].mean()) / (sample.counts + 5))
    return [
        figures(popular),
        figures(Predictions("item's share of likes", "baseline", {}, clicks=split.click_metrics(answers))),
    ]


def graph() -> None:
    variants = {
        "KGPATLS": "",
        "KGCN's weighting": "+neighbour_weight=relation",
        "no short-term part": "+short_term=0",
        "both (KGCN)": "+neighbour_weight=relation+short_term=0",
    }
    for name, more in (("ml-100k", {"KGPATLS, another seed": "+seed=1", "two hops": "+hops=2"}), ("ml-1m", {})):
        runs = [(real(name, "kg"), variants | more)]
        if name == "ml-100k":
            nothing = pl.DataFrame({"head": ["e:a"], "relation": ["is"], "tail": ["e:b"]})
            runs.append((real(name, "kg-wrong-films"), {"wrong graph": ""}))
            runs.append((replace(real(name), graph=nothing), {"no graph": ""}))
        rows = []
        for log, recipes in runs:
            with stored(log) as path:
                split = TimeSplit(path, ALONE, log.window, WINDOWS, log.until)
                rows += [] if rows else controls(split, log)
                for label, changes in recipes.items():
                    settings = parse_recipe(f"kgpatls+finetune{changes}", ALONE)
                    rows.append(figures(split.run_recipe(label, settings)))
        show(f"KGPATLS on {name}", rows)


def fpskd() -> None:
    methods = {
        "fine-tuning": "finetune",
        "random replay": "random-replay",
        "FPSKD": "fpskd",
        "sampling only": "fpskd+distillation=0",
        "accurate only": "fpskd+accurate_share=1",
        "inaccurate only": "fpskd+accurate_share=0",
        "full retraining": "full",
        "FPSKD, tuned": "fpskd+exemplars=1000+distillation=4",
        "fine-tuning, 12 epochs": "finetune+epochs=12",
        "FPSKD, 12 epochs": "fpskd+epochs=12",
    }
    log = real("ml-100k", "kg")
    for model in ("kgpatls", "comirec-sa"):
        with stored(log) as path:
            # The pool is large enough that FPSKD and random replay learn from equally many exemplars.
            base = parse_recipe(f"{model}+random-replay+exemplars=6000", ALONE)
            split = TimeSplit(path, base, log.window, WINDOWS, log.until)
            with Store(f"sqlite:///{path}") as store:  # Every method goes on from this one base.
                refresher = Refresher(store, base.model_copy(update={"window": log.window}))
                list(replay(refresher, replace(split.plan, edges=split.plan.edges[:1], end=None)))
            entries = (split.run_recipe(name, parse_recipe(text, base)) for name, text in methods.items())
            show(f"Update methods for {model} on {log.name}", [figures(entry) for entry in entries])


@torch.no_grad()
def recall_within(loaded: LoadedVersion, scores: WindowScores, name: str) -> pl.DataFrame:
    """Next-event recall among one domain's unseen items, for users with an earlier event in that domain."""
    window, model, timelines = scores.window, loaded.weights.model, scores.window.timelines
    domain = loaded.vocabularies.domains.find([name])[0]
    inside = np.flatnonzero(timelines.events.values["domain"] == domain)
    first = np.full(len(timelines.users), window.end)
    np.minimum.at(first, timelines.owner[inside], timelines.time[inside])
    fresh = np.intersect1d(window.fresh, inside[timelines.time[inside] > first[timelines.owner[inside]]])
    query_set = make_query_set(replace(window, fresh=fresh), "next_event", window.start, 2000)
    queries, rows = query_set.queries, np.arange(len(loaded.vocabularies.items))
    rows = rows[(loaded.signals.domains.data[rows, 0] == domain) & model.items.trained(rows)]
    found = model.score(model.encode(model.histories(queries)), model.tensor(rows)).numpy()
    seen, column = queries.recent(KEPT_ITEMS), np.full(len(loaded.vocabularies.items), -1)
    column[rows] = np.arange(len(rows))
    places = np.nonzero(column[seen["item"]] >= 0)
    found[places[0], column[seen["item"][places]]] = -np.inf
    going = (seen["domain"] == domain) & (queries.now[:, None] - seen["time"] <= loaded.settings.session_gap)
    columns = {"user": timelines.user_hash[queries.user], "time": queries.now, "opens": ~going.any(1)}
    return pl.DataFrame(columns | {"recall": recall(rows[top(found, K)], query_set.targets), "domain": name})


def by_domain(path: Path, log: Case, settings: Settings) -> pl.DataFrame:
    names, found = log.events["domain"].unique(), []
    replayed(path, log, settings, lambda *seen: found.extend(recall_within(*seen, name) for name in names))
    return pl.concat(found)


def users_apart(log: Case, settings: Settings) -> pl.DataFrame:
    """One network with each user split by domain: it trains as long as the crossed one, but no loaded crosses."""
    apart = replace(log, events=log.events.with_columns(user_id=pl.format("{}:{}", "domain", "user_id")))
    with stored(apart) as path:
        return by_domain(path, apart, settings)


def gains(single: pl.DataFrame, crossed: pl.DataFrame | None) -> Row:
    """Each domain's recall on all queries and on those that open a session, with the gain's 95% interval."""
    row: Row = {}
    both = single.join(single if crossed is None else crossed, ["domain", "user", "time"], suffix="_crossed")
    assert len(both) == len(single)
    for suffix, queries in (("", both), (", a session's first", both.filter("opens"))):
        for (name,), part in queries.sort("domain", "user", "time").group_by("domain", maintain_order=True):
            alone, values = part["recall"].to_numpy(), part["recall_crossed"].to_numpy()
            gain = mean_interval((values - alone) / alone.mean(), part["user"].to_numpy())
            note = f"{gain.mean:+.1%}; {gain.low:+.1%} to {gain.high:+.1%}"
            row[f"{name}{suffix}"] = f"{values.mean():.4f} ({f'n = {len(part)}' if crossed is None else note})"
    return row


def domains() -> None:
    sparse = replace(simulated(Shop(users=4000, events=40_000), 3), name="simulated shop, short histories")
    for log, gap in ((real("amazon-food-kitchen"), "14d"), (simulated(Shop(), 3), "30m"), (sparse, "30m")):
        settings, parts = parse_recipe(f"cdhrm+finetune+session_gap={gap}", ALONE), []
        for events in log.events.partition_by("domain"):
            with stored(part := replace(log, events=events)) as path:
                parts.append(by_domain(path, part, settings))
        single = pl.concat(parts)
        rows = [{"": "one domain at a time"} | gains(single, None)]
        with stored(log) as path:
            for fusion in get_args(Fusion):
                rows.append({"": fusion} | gains(single, by_domain(path, log, settings.replace(fusion=fusion))))
        rows.append({"": "all, users kept apart"} | gains(users_apart(log, settings), None))
        show(f"CDHRM on {log.name}: Recall@20", rows)


def cost() -> None:
    long = simulated(Shop(events=500_000, users=1500, items=2000, days=1000), 3)
    both, rows = ["kgpatls+fpskd", "cdhrm+fpskd"], []
    cases = [(real("ml-100k", "kg"), both[:1]), (real("amazon-food-kitchen"), both[1:])]
    for days in (36, 108, 324, 972):  # The same windows, with more and more before them.
        events = long.events.filter(pl.col("timestamp") >= long.until - WINDOWS * long.window - days * DAY)
        cases.append((replace(long, name=f"simulated, {days} days before", events=events), both))
    for log, recipes in cases:
        row: Row = {"": log.name}
        # How well the base was trained does not change what a refresh costs.
        settings = Settings(base_epochs=1, max_examples=100_000, gate=False)
        with stored(log) as path:
            default = float(np.mean(replayed(path, log, settings)))
            row["default"] = f"{default:.2f}"
            for recipe in recipes:
                seconds = np.mean(replayed(path, log, parse_recipe(recipe, settings)))
                row[recipe] = f"{seconds:.2f} ({seconds / default:.1f}x)"
        rows.append(row)
    show("Seconds for a whole refresh", rows)


if __name__ == "__main__":
    tables = {one.__name__: one for one in (graph, fpskd, domains, cost)}
    if "FRESHREC_DATA" not in os.environ or not set(sys.argv[1:]) <= set(tables):
        sys.exit(__doc__)
    # Versions time themselves by the wall clock, which other work on the machine would stretch.
    with mock.patch("time.perf_counter", time.process_time):
        for chosen in sys.argv[1:] or tables:
            tables[chosen]()
