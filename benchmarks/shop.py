"""The shop's tables in docs/quality.md: lists for a goal, for a cart, of what is due again, and of substitutes.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.shop [--earlier] [TABLE...]

The tables are `goal`, `carts` and `similar`. `--earlier` scores the windows before the reported ones, for tuning.
"""

import argparse
from collections import Counter
from itertools import pairwise

import numpy as np

from benchmarks.catalogue import replayed
from benchmarks.logs import LOGS, WINDOWS
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.backtest.carts import LEAST_ITEMS, simple_cart_lists
from freshrec.pipeline.backtest.split import Predictions, TimeSplit
from freshrec.pipeline.data.arrays import Array, Ragged
from freshrec.pipeline.evaluation.carts import CART_K, Carts
from freshrec.pipeline.evaluation.metrics import K, ndcg, recall
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, parse_duration, parse_moment

GOALS = {"retailrocket-buyers": "purchase", "deskdrop": "like,bookmark,comment,follow"}
_PRODUCT_PAGES = 300


def split_of(name: str, settings: Settings, earlier: bool) -> TimeSplit:
    log, length = LOGS[name], parse_duration(LOGS[name].window)
    return TimeSplit(log.store(), settings, length, WINDOWS, parse_moment(log.until) - earlier * WINDOWS * length)


def mean_ndcg(split: TimeSplit, entry: Predictions, horizon: Horizon) -> float:
    cases = [(key, one) for key, one in split.query_sets.items() if key[1] == horizon]
    return float(np.concatenate([ndcg(entry.lists[key], one.targets) for key, one in cases]).mean())


def goal(earlier: bool) -> None:
    """The contender without a goal scores every event, so that the goal's queries are among its own."""
    rows = []
    for name, types in GOALS.items():
        split = split_of(name, settings := Settings(goal=types), earlier)
        rules = split.baselines.standard(split.plan.length)
        peers = split.run_baselines({rule: rules[rule] for rule in ("trending", "newest own", "carted first")})
        peers.append(split.run_recipe("no goal", Settings(exclude_seen=False, queries=100_000)))
        ours = split.run_recipe("goal", settings)
        for horizon in HORIZONS:
            *theirs, mine = (mean_ndcg(split, entry, horizon) for entry in (*peers, ours))
            figures = [f"{one:.3f}" for one in theirs]
            rows.append([name, horizon.replace("_", " "), *figures, f"**{mine:.3f}**", f"{mine / max(theirs):.2f}"])
    table(["Log", "Horizon", "Trending", "Newest own", "Carted first", "No goal", "freshrec", "Ratio"], rows)


def numbered(split: TimeSplit, lists: list[list[str]], k: int) -> Array:
    return np.array([split.items.find([*listed, *[""] * (k - len(listed))]) for listed in lists])


def cart_row(rec: Freshrec, split: TimeSplit, start: int, end: int) -> list[str]:
    timelines, names = split.timelines, split.items.names
    carts = Carts.of(timelines, np.flatnonzero((start <= timelines.time) & (timelines.time < end)), LEAST_ITEMS, None)
    given = [[names[item] for item in carts.given.values[a:b]] for a, b in pairwise(carts.given.offsets)]
    answers = (rec.recommend_session(items, CART_K, kind="together") for items in given)
    lists = simple_cart_lists(timelines, np.flatnonzero(timelines.time < start), len(names), carts.given)
    lists["together"] = numbered(split, [[item.item_id for item in one.items] for one in answers], CART_K)
    *theirs, mine = (recall(one, carts.targets).mean() for one in lists.values())
    return [f"{len(given):,}", *(f"{one:.4f}" for one in theirs), f"**{mine:.4f}**", f"{mine / max(theirs):.2f}"]


def again_row(rec: Freshrec, split: TimeSplit, start: int) -> list[str]:
    query_set, timelines = split.query_sets[start + split.plan.length, "next_window"], split.timelines
    queries = query_set.queries
    answers = rec.recommend_many([timelines.users[user] for user in queries.user], K, kind="again")
    ours = numbered(split, [[item.item_id for item in one.items] for one in answers], K)
    # Of items that were bought equally often, the newest comes first.
    owned = (
        Counter(timelines.item[stop - n : stop][::-1].tolist())
        for stop, n in zip(queries.stop, queries.length, strict=True)
    )
    most = Ragged.from_blobs(
        [np.array([item for item, _ in one.most_common(K)]).tobytes() for one in owned], np.dtype(int)
    )
    theirs, mine = (
        recall(lists, query_set.targets).mean() for lists in (most.padded(np.arange(len(most)), K)[0], ours)
    )
    return [str(len(queries)), f"{theirs:.3f}", f"**{mine:.3f}**", f"{mine / theirs:.2f}"]


def substitutes_row(rec: Freshrec, split: TimeSplit, until: int) -> list[str]:
    """On the pages of the items of a seeded sample of recent events."""
    categories = dict(split.catalogue.select("item_id", "categories").rows())
    sizes, timelines = Counter(name for names in categories.values() for name in set(names)), split.timelines
    recent = timelines.item[(timelines.time < until) & (timelines.time >= until - 4 * split.plan.length)]
    pages = [split.items.names[item] for item in np.random.default_rng(0).choice(recent, _PRODUCT_PAGES)]
    alike, shared = [], []
    for page in (page for page in pages if categories.get(page)):
        similar, together = (
            {item.item_id for item in rec.recommend_session([page], CART_K, kind=kind).items}
            for kind in ("similar", "together")
        )
        rarest = min(categories[page], key=sizes.__getitem__)
        alike.append(np.mean([rarest in categories.get(item, ()) for item in similar]))
        shared.append(len(similar & together) / CART_K)
    return [f"{np.mean(alike):.0%}", f"{np.mean(shared):.0%}"]


def carts(earlier: bool) -> None:
    split = split_of("complete-journey", Settings(), earlier)
    end = split.plan.edges[-1] if earlier else parse_moment(LOGS["complete-journey"].until)
    with replayed(LOGS["complete-journey"], end - 14 * DAY) as rec:
        table(
            ["Baskets", "Bestsellers", "Pair counts", "`together`", "Ratio"],
            [cart_row(rec, split, end - 14 * DAY, end)],
        )


def similar(earlier: bool) -> None:
    rows = []
    for name in ("complete-journey", "amazon-beauty"):
        split = split_of(name, Settings(), earlier)
        with replayed(LOGS[name], until := split.plan.edges[-2]) as rec:
            rows.append([name, *substitutes_row(rec, split, until)])
            if name == "complete-journey":
                table(["Users", "Own most bought", "`again`", "Ratio"], [again_row(rec, split, until)])
    table(["Log", "`similar` in the item's rarest category", "Also in `together`"], rows)


TABLES = {"goal": goal, "carts": carts, "similar": similar}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--earlier", action="store_true")
    options = parser.parse_args()
    for chosen in options.tables:
        TABLES[chosen](options.earlier)
