"""Simulated visitors of the simulated shop, who respond to what they are shown."""

import numpy as np
import polars as pl

from freshrec.pipeline.settings.units import MINUTE
from freshrec.producers.simulator import Simulation

_CLICK, _CLICK_IF_INTERESTED, _BUY = 0.005, 0.12, 0.3


def respond(shop: Simulation, shown: pl.DataFrame) -> pl.DataFrame:
    """The views and purchases that follow rows of `request_id`, `user_id`, `item_id` and `timestamp`.

    A visitor is far more likely to view an item of a category that interests them.
    """
    categories = shop.items.select("item_id", category="categories").explode("category")
    liked = shop.interests.join(categories, "category").select("user_id", "item_id", liked=True).unique()
    shown, rng = shown.join(liked, ["user_id", "item_id"], "left", maintain_order="left"), np.random.default_rng(0)
    views = shown.filter(rng.random(len(shown)) < np.where(shown["liked"].is_null(), _CLICK, _CLICK_IF_INTERESTED))
    views = views.drop("liked").with_columns(pl.col("timestamp") + MINUTE, event_type=pl.lit("view"))
    bought = views.filter(rng.random(len(views)) < _BUY)
    price = pl.Series(rng.uniform(5, 80, len(bought)).round(2))
    bought = bought.with_columns(pl.col("timestamp") + MINUTE, event_type=pl.lit("purchase"), value=price)
    return pl.concat([views, bought], how="diagonal")
