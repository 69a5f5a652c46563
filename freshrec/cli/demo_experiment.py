"""The demo's experiment: two simulated weeks in which freshrec's lists meet a fixed list of bestsellers."""

import numpy as np
import polars as pl

import freshrec
from freshrec.pipeline.experiments.arms import EXTERNAL, Experiment
from freshrec.pipeline.experiments.log import store_lists
from freshrec.pipeline.settings.units import DAY, HOUR
from freshrec.pipeline.store.lists import ITEM_SEPARATOR, new_request_id
from freshrec.producers.simulator import Simulation
from freshrec.producers.visitors import respond

NAME = "simulated-visitors"
SHELVES = {"home": {"k": 8}}
_EXPERIMENT = {
    "shelf": "home",
    "arms": {"personal": {}, "bestsellers": EXTERNAL},
    "description": "These visitors are simulated. They click what suits their interests, and buy some of it. "
    "The figures show how an experiment reads, not what freshrec would earn you.",
}
_DAYS, _VISITS_A_USER = 14, 2


def run_experiment(rec: freshrec.Freshrec, shop: Simulation) -> None:
    """Log lists on the days after the shop's last event, and learn the visitors' responses."""
    experiment, rng, k = Experiment(NAME, _EXPERIMENT, SHELVES), np.random.default_rng(0), SHELVES["home"]["k"]
    users = shop.events["user_id"].unique().sort()
    bestsellers = shop.events["item_id"].value_counts().sort("count", "item_id")["item_id"].tail(k).to_list()
    people = pl.DataFrame(
        {
            "user_id": answer.user_id,
            "arm": (arm := experiment.arm_of(answer.user_id or "")),
            "version": answer.version,
            "item_id": [item.item_id for item in answer.items] if arm == "personal" else bestsellers,
        }
        for answer in rec.recommend_many(users, k)
    )
    start = (shop.events["timestamp"].sort()[-1] // DAY + 1) * DAY
    times = np.sort(rng.integers(start, start + _DAYS * DAY - HOUR, _VISITS_A_USER * len(users)))
    visits = people[rng.integers(len(users), size=len(times))].with_columns(
        timestamp=times, request_id=pl.Series(map(new_request_id, times.tolist()))
    )
    items = pl.when(arm="personal").then(pl.col("item_id").list.join(ITEM_SEPARATOR)).otherwise(pl.lit(""))
    lists = visits.with_columns(shelf=pl.lit(experiment.shelf), experiment=pl.lit(experiment.key), items=items)
    with rec.store.write() as conn:
        store_lists(conn, lists.drop("item_id"), [experiment], rec.settings)
    rec.replay(respond(shop, visits.drop("arm", "version").explode("item_id")), window="7d", last=2)
