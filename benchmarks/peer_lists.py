"""Each peer's lists for a log's queries. They are computed once and cached.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.peer_lists [--logs A,B] [--peers A,B] [--tune]

This fills the cache, and prints each peer's best variant with its recall. The lists stay valid until the events or the
queries change, so after editing or tuning a peer, delete its files from .cache/benchmarks/peers. With `--tune`, EASE,
STAN, eSASRec and HSTU instead search their settings on the earlier windows, and write them to peers/tuned.json.

Those four use CUDA if there is a GPU. Without one they take hours on each of the larger logs, so only this command
computes their lists. The tables leave a cell empty where the cache has none.
"""

import argparse
import hashlib
import inspect
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.logs import CACHE, LOGS
from benchmarks.peers import run_script
from benchmarks.runs import digest, recalls, reported_split
from benchmarks.tables import table
from freshrec.pipeline.backtest.baselines import Baseline
from freshrec.pipeline.backtest.split import Case, Predictions, TimeSplit
from freshrec.pipeline.data.arrays import Array, hash_text
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon, QuerySet

CLASSIC_PEERS = ("trending", "ALS", "item kNN", "own history")
TUNED_PEERS = ("EASE", "STAN", "eSASRec", "HSTU")
PEERS = CLASSIC_PEERS + TUNED_PEERS
_SCRIPTS = {peer: peer.lower() for peer in ("ALS", *TUNED_PEERS)}
_TUNED = Path(__file__).with_name("peers") / "tuned.json"
_TUNING_WINDOWS = 3
_TUNING_QUERIES = 4000

type Variants = dict[str, Array]
"""By the variant's name, its [Q, K] lists for all queries of a split in their order."""


def variants(log: str, peer: str, *, slow: bool = False) -> list[Predictions]:
    """Own history has no variants where seen items are left out.

    Nor has a tuned peer whose lists are not in the cache, unless `slow` allows computing them and it has settings.
    """
    if peer in TUNED_PEERS and not cache_path(log, _SCRIPTS[peer]).exists():
        tuned = f"{peer} {log}" in json.loads(_TUNED.read_text())
        if not (slow and tuned):
            return []
    split = reported_split(log)
    if script := _SCRIPTS.get(peer):
        found = _cached(cache_path(log, script), split, partial(_run, split, log, script))
    else:
        path = cache_path(log, f"counted {digest(Path(inspect.getfile(Baseline)))}")
        counted = _cached(path, split, partial(_count, split))
        found = {name: lists for name, lists in counted.items() if name.startswith(peer)}
    cuts = np.cumsum([len(one.queries) for one in split.query_sets.values()])[:-1]
    return [
        Predictions(name, "baseline", dict(zip(split.query_sets, np.split(lists, cuts), strict=True)))
        for name, lists in found.items()
    ]


def best_variant(log: str, horizon: Horizon, entries: list[Predictions]) -> Predictions:
    return max(entries, key=lambda entry: recalls(log, horizon, entry).mean())


def cache_path(log: str, name: str) -> Path:
    """The key follows from ids and times, so it outlasts a store that numbers its users and items anew."""
    split = reported_split(log)
    timelines, liked = split.timelines, split.timelines.weight > 0
    users = timelines.user_hash[timelines.owner[liked]]
    items = hash_text([name or "" for name in split.items.names])[timelines.item[liked]]
    events = np.sort(users * items + timelines.time[liked].astype(np.uint64))
    parts = [events, _query_keys(split)[:, _query_order(split)], np.array(split.baselines.exclude_seen)]
    fingerprint = hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:12]
    return CACHE / "peers" / f"{log} {fingerprint} {name}.npz"


def write_lists(path: Path, split: TimeSplit, found: Variants) -> None:
    """Keep the lists with the ids that their item numbers stand for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lists = np.array(list(found.values()), np.int32)[:, _query_order(split)]
    unfinished = path.with_suffix(".part.npz")
    np.savez_compressed(unfinished, variants=list(found), lists=lists, ids=[name or "" for name in split.items.names])
    unfinished.rename(path)


def script_input(split: TimeSplit, query_sets: dict[Case, QuerySet]) -> dict[str, Array]:
    """The arrays that a peer's script reads. Events are in the order of their user, and then of their time."""
    timelines, sets = split.timelines, list(query_sets.values())
    sizes = [len(one.queries) for one in sets]
    # A peer would take a return for a purchase, so it gets only the events of interest, and places among those.
    liked = timelines.weight > 0
    place = np.concatenate([[0], np.cumsum(liked)])
    return {
        "user": timelines.owner[liked],
        "item": timelines.item[liked],
        "time": timelines.time[liked],
        "length": np.array(split.plan.length),
        "exclude_seen": np.array(split.baselines.exclude_seen),
        "query_user": np.concatenate([one.queries.user for one in sets]),
        "query_first": place[np.concatenate([one.queries.stop - one.queries.length for one in sets])],
        "query_stop": place[np.concatenate([one.queries.stop for one in sets])],
        "query_start": np.repeat([split.windows[end].start for end, _ in query_sets], sizes),
        "query_time": np.concatenate([one.moments for one in sets]),
        "query_horizon": np.repeat([HORIZONS.index(horizon) for _, horizon in query_sets], sizes),
        "target_count": np.concatenate([one.targets.lengths for one in sets]),
        "target_item": np.concatenate([one.targets.values for one in sets]),
    }


def tuning_input(log: str) -> dict[str, Array]:
    """The last windows before the reported ones, with more queries than usual to make up for being few."""
    split = LOGS[log].earlier_split()
    ends = split.plan.edges[-_TUNING_WINDOWS:]
    query_sets = split.draw_query_sets(_TUNING_QUERIES)
    return script_input(split, {key: one for key, one in query_sets.items() if key[0] in ends})


def _query_keys(split: TimeSplit) -> Array:
    """[3, Q]: each query's user, moment and horizon."""
    keys = [
        [
            split.timelines.user_hash[one.queries.user].view(np.int64),
            one.moments,
            [HORIZONS.index(h)] * len(one.moments),
        ]
        for (_, h), one in split.query_sets.items()
    ]
    return np.concatenate(keys, 1)


def _query_order(split: TimeSplit) -> Array:
    """The order in which the cache keeps the queries. It is the same in every store."""
    return np.lexsort(_query_keys(split))


def _cached(path: Path, split: TimeSplit, compute: Callable[[], Variants]) -> Variants:
    if not path.exists():
        print(f"Computing {path.name}", file=sys.stderr)
        write_lists(path, split, compute())
    with np.load(path) as kept:
        numbers = split.items.find(kept["ids"].tolist()).astype(np.int64)
        lists = numbers[kept["lists"][:, np.argsort(_query_order(split))]]
        return dict(zip(kept["variants"].tolist(), lists, strict=True))


def _count(split: TimeSplit) -> Variants:
    """The backtest's built-in baselines, with some more half-lives."""
    baselines, length = split.baselines, split.plan.length
    families = baselines.families(length)
    families["trending"] += [*families.pop("popular"), *(Baseline(length * n) for n in (1 / 32, 1 / 8, 2, 8))]
    if "own history" in families:
        families["own history"] += [Baseline(length / 2, partial(baselines.own, length * n)) for n in (4, 64)]
    named = {f"{name}, variant {n}": one for name, family in families.items() for n, one in enumerate(family)}
    return {entry.name: np.concatenate(list(entry.lists.values())) for entry in split.run_baselines(named)}


def _run(split: TimeSplit, log: str, script: str) -> Variants:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source.npz"), Path(folder, "lists.npz")
        np.savez(source, log=log, **script_input(split, split.query_sets))
        run_script(script, source, target)
        return dict(np.load(target))


def _tune(log: str, peers: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(source := Path(folder, "source.npz"), log=log, **tuning_input(log))
        for peer in (peer for peer in peers if peer in TUNED_PEERS):
            print(f"{peer} on {log}\n{run_script(_SCRIPTS[peer], source, '--tune')}", flush=True)


def _print_best_variants(log: str, peers: list[str]) -> None:
    rows = []
    for peer in peers:
        entries = variants(log, peer, slow=True)
        for horizon in HORIZONS if entries else ():
            best = best_variant(log, horizon, entries)
            rows.append([log, horizon.replace("_", " "), peer, f"{recalls(log, horizon, best).mean():.4f}", best.name])
    table(["Log", "Horizon", "Peer", "Recall@20", "Variant"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", default=",".join(LOGS))
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    for chosen in options.logs.split(","):
        (_tune if options.tune else _print_best_variants)(chosen, options.peers.split(","))
