"""Queries on the learned shop, for the tests that every candidate source and feature group must pass."""

from dataclasses import replace

import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import EVENT_SCHEMA
from freshrec.pipeline.retrieval.context import Context
from freshrec.pipeline.serving.baskets import read_baskets
from tests.shops import END, SHOP, clicks, load_live, shop, shop_store

USERS = [f"u{n}" for n in range(1, 25)]


class Queried:
    """Users of the shop, a newcomer, and one who has only disliked an item, each asked about at END."""

    def __init__(self, folder):
        with shop_store(folder) as rec:
            vectors = np.random.default_rng(0).normal(size=(100, 8)).tolist()
            rec.items([{"item_id": f"i{n + 1}", "vector": vector} for n, vector in enumerate(vectors)])
            rec.items(
                shop().items.with_columns(item_id="unsold-" + pl.col("item_id"), available_from=SHOP.start).head(30)
            )
            rec.ingest([event for n in (1, 5) for event in clicks(f"rater-{n}", [f"i{n}"], END - 10**8, rating=n)])
            rec.refresh(flush=True)
            self.loaded = load_live(rec)
            newer = [
                *clicks("new", ["i1", "novelty"], END - 10**7, event_type="view"),
                *clicks("critic", ["i2"], END - 1, event_type="dislike"),
            ]
            future = [event for user in USERS for event in clicks(user, ["i3", "i4"], END, event_type="view")]
            with rec.store.read() as conn:
                self.timelines = self.loaded.users.with_events(conn, _frame(newer), USERS)[0]
                self.with_future = self.loaded.users.with_events(conn, _frame(newer + future), USERS)[0]
                self.baskets = read_baskets(conn, self.loaded)
        self.users = np.flatnonzero(self.timelines.events.lengths)

    def context(self, users=None, timelines=None, model=True, search=None):
        queries = (timelines or self.timelines).as_of(self.users if users is None else users, END)
        eligibility = (search or self.loaded.ranker.default_search()).eligibility
        return Context.of(queries, eligibility, self.loaded.weights.model if model else None)

    def search(self, exclude_seen):
        search = self.loaded.ranker.default_search()
        eligibility = replace(search.eligibility, exclude_seen=exclude_seen, moment=END, seen_types=None)
        return replace(search, eligibility=eligibility, baskets=self.baskets)


def _frame(records):
    return pl.DataFrame(records, EVENT_SCHEMA)
