"""Which events count as a response to a list, and which of those as the goal."""

from collections.abc import Sequence

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.store.versions import live_version


def in_force(conn: Connection, settings: LearningSettings) -> LearningSettings:
    """The settings, with the store's own goal and weights of types unless others were given."""
    live = live_version(conn)
    return settings.over(live.settings if live else {})


def is_goal(goal: Sequence[str]) -> pl.Expr:
    """Of events that show interest. Where no goal is set, all of them are one."""
    return pl.col("event_type").is_in(list(goal)) if goal else pl.col("event_type").is_not_null()
