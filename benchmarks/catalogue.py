"""What a shop sees of the catalogue's use: whether a user's interests differ, and whether new items are ranked well.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.catalogue [--logs A,B]

Each log is replayed up to its last window through the Python API, and asked about there.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

import numpy as np

from benchmarks.logs import LOGS, Log
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.backtest.split import TimeSplit
from freshrec.pipeline.data.arrays import unique

_LEAST_ITEMS, _USERS = 30, 500
_MOST_AMONG, _K = 1000, 5


@contextmanager
def replayed(log: Log, until: int) -> Iterator[Freshrec]:
    """A store that has learned the events before `until`, and holds no later one."""
    moment = str(np.datetime64(until, "us"))
    with tempfile.TemporaryDirectory(prefix="freshrec-") as folder, Freshrec(f"sqlite:///{folder}/log.db") as rec:
        rec.items(next(log.folder.glob("items.*")))
        rec.ingest(log.events, until=moment)
        rec.replay(window=log.window, last=3, until=moment)
        yield rec


def interests_row(rec: Freshrec, split: TimeSplit, until: int) -> list[str]:
    """Of a seeded sample of the users with many items."""
    timelines = split.timelines
    pairs = unique((timelines.owner.astype(np.int64) << 32 | timelines.item)[timelines.time < until])
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.bincount(pairs >> 32) >= _LEAST_ITEMS))[:_USERS]
    shown = [[{item.item_id for item in one.items} for one in rec.interests(timelines.users[user])] for user in users]
    repeats = [any(len(a & b) >= 2 for a, b in combinations(own, 2)) for own in shown]
    return [str(len(users)), f"{np.mean([len(own) for own in shown]):.2f}", f"{np.mean(repeats):.1%}"]


def new_items_row(rec: Freshrec, split: TimeSplit, until: int) -> list[str]:
    """Rank the catalogue's items without an earlier event, for each returning user who has one in the next window."""
    timelines, names = split.timelines, split.items.names
    earlier = {names[item] for item in unique(timelines.item[timelines.time < until])}
    new = sorted(set(split.catalogue["item_id"]) - earlier)
    among = set(np.random.default_rng(0).permutation(new)[:_MOST_AMONG].tolist())
    query_set, recalls = split.draw_query_sets(None)[until + split.plan.length, "next_window"], []
    for user, targets in zip(
        query_set.queries.user, np.split(query_set.targets.values, query_set.targets.offsets[1:-1]), strict=True
    ):
        if wanted := among.intersection(names[item] for item in targets):
            listed = rec.recommend(timelines.users[user], _K, among=sorted(among)).items
            recalls.append(len(wanted.intersection(item.item_id for item in listed)) / len(wanted))
    chance = _K / len(among)
    return [str(len(among)), str(len(recalls)), f"{np.mean(recalls):.3f}", f"{np.mean(recalls) / chance:.1f}"]


def main(logs: list[str]) -> None:
    interests = []
    for name in logs:
        split = LOGS[name].split()
        with replayed(LOGS[name], until := split.plan.edges[-2]) as rec:
            interests.append([name, *interests_row(rec, split, until)])
    table(["Log", "Users", "Interests a user", "Users with two that share two of five items"], interests)
    # By the last window hardly any item is still without an event, so this starts with the first reported one.
    split, rows = LOGS["amazon-beauty"].split(), []
    for until in split.plan.edges[:-1:3]:
        with replayed(LOGS["amazon-beauty"], until) as rec:
            rows.append([str(np.datetime64(until, "us"))[:10], *new_items_row(rec, split, until)])
    table(["amazon-beauty on", "Items ranked", "Users", "Recall@5", "Times chance"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", default="ml-100k,movietweetings,amazon-beauty")
    main(parser.parse_args().logs.split(","))
