"""ADER's protocol (Mi et al., RecSys 2020) on diginetica-periods, through the Python API.

    FRESHREC_DATA=/path/to/logs python -m benchmarks.ader [--sample 2000] [--recipe RECIPE] [--periods 16]

Each weekly period is learned in turn. The next period's events on items that are not yet known are then dropped, and
each remaining item of its sessions is predicted from the items before it. Seen items may be listed, and nothing of
that period has been learned. The figures are means over the periods, in percent.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl

from benchmarks.logs import Log
from benchmarks.tables import table
from freshrec import Freshrec
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.versions.recipes import parse_recipe

DIGINETICA = Log("diginetica-periods", "7d", "2016-04-28")
PERIODS = 16
PUBLISHED = (50.21, 17.32)
K = 20

type Query = tuple[list[str], str]
"""A session's first items, and the one that came next."""


def read_periods() -> list[pl.DataFrame]:
    """A user's id is the number of the period, a dash, and the session."""
    events = pl.read_csv(DIGINETICA.events, schema_overrides={"user_id": pl.String, "item_id": pl.String})
    numbered = events.with_columns(period=pl.col("user_id").str.split("-").list.first().cast(pl.Int64))
    return numbered.sort("period", "timestamp", maintain_order=True).partition_by("period", include_key=False)


def queries_of(period: pl.DataFrame, known: set[str]) -> list[Query]:
    sessions = period.filter(pl.col("item_id").is_in(known)).group_by("user_id", maintain_order=True).agg("item_id")
    return [(items[:n], items[n]) for items in sessions["item_id"].to_list() for n in range(1, len(items))]


def reciprocal_rank(rec: Freshrec, query: Query) -> float:
    prefix, target = query
    listed = [item.item_id for item in rec.recommend_session(prefix, K, exclude_seen=False).items]
    return 1 / (listed.index(target) + 1) if target in listed else 0


def score_periods(rec: Freshrec, count: int, sample: int, seed: int) -> Iterator[tuple[int, float, float]]:
    """For each period after the first: the number of queries scored, Recall@20 and MRR@20."""
    periods, known, rng = read_periods(), set(), np.random.default_rng(seed)
    for learned, scored in pairwise(periods[: count + 1]):
        rec.ingest(learned)
        rec.refresh(flush=True)
        known.update(learned["item_id"])
        queries = queries_of(scored, known)
        ranks = np.array([reciprocal_rank(rec, queries[n]) for n in rng.permutation(len(queries))[: sample or None]])
        yield len(ranks), 100 * (ranks > 0).mean(), 100 * ranks.mean()


def main(recipe: str, count: int, sample: int, seed: int) -> None:
    with tempfile.TemporaryDirectory(prefix="freshrec-") as folder:
        settings = Settings(db=f"sqlite:///{folder}/ader.db", window=DIGINETICA.window, seed=seed)
        with Freshrec(parse_recipe(recipe, settings) if recipe else settings) as rec:
            scores = list(score_periods(rec, count, sample, seed))
    rows = [[str(n), f"{size:,}", f"{recall:.2f}", f"{mrr:.2f}"] for n, (size, recall, mrr) in enumerate(scores, 1)]
    table(["Period", "Queries", "Recall@20", "MRR@20"], rows)
    means = {recipe or "freshrec": (len(scores), *np.mean(scores, 0)[1:]), "ADER, as published": (PERIODS, *PUBLISHED)}
    rows = [[name, str(periods), f"{recall:.2f}", f"{mrr:.2f}"] for name, (periods, recall, mrr) in means.items()]
    table(["Contender", "Periods", "Recall@20", "MRR@20"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", default="", help="As in a backtest, such as finetune+epochs=5.")
    parser.add_argument("--periods", type=int, default=PERIODS, choices=range(1, PERIODS + 1), metavar="N")
    parser.add_argument("--sample", type=int, default=2000, help="Queries for each period. 0 scores them all.")
    parser.add_argument("--seed", type=int, default=0, help="Of the sample and of the training.")
    options = parser.parse_args()
    main(options.recipe, options.periods, options.sample, options.seed)
