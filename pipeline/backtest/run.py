"""Running a backtest on a scratch store that holds the log."""

from collections.abc import Mapping, Sequence

import polars as pl

from freshrec.pipeline.backtest.split import TimeSplit
from freshrec.pipeline.backtest.summary import Backtest, summarise
from freshrec.pipeline.progress import track
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.versions.recipes import check_needs, check_pair, parse_recipe

_BASELINES = {"popular", "trending", "trend", "own history", "own-history", "item knn", "item-knn", "knn"}


def parse_recipes(compare: str | Sequence[str], settings: Settings) -> dict[str, Settings]:
    """The settings of each recipe that is named; with none, of the recipe in the settings."""
    names = [name.strip() for name in (compare.split(",") if isinstance(compare, str) else compare)]
    # The baselines always run, so naming one is no mistake.
    names = [name for name in names if name and name.lower() not in _BASELINES]
    recipes = {name: parse_recipe(name, settings) for name in names or [f"{settings.model}+{settings.update}"]}
    for recipe in recipes.values():
        check_pair(recipe)
    return recipes


def run_backtest(split: TimeSplit, recipes: Mapping[str, Settings], given: pl.DataFrame | None) -> Backtest:
    """Score the recipes, the baselines and any lists that were given, on the same queries."""
    with Store(f"sqlite:///{split.path}") as store, store.read() as conn:
        for recipe in recipes.values():
            check_needs(conn, recipe)
    entries = [split.run_recipe(name, recipes[name]) for name in track(list(recipes), "Recipes")]
    entries += split.run_best_variants(split.baselines.families(split.plan.length))
    if given is not None:
        entries.append(split.take_lists("your lists", given))
    return summarise(split, entries)
