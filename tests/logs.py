"""Timelines and untrained versions from a few typed events."""

import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import EVENT_SCHEMA
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.streams import T0


def timelines_of(events, **settings):
    """Events are (user, item, microseconds after T0). Gives an untrained version, the timelines and every position."""
    rows = [(user, item, T0 + int(offset), "", None, None, None) for user, item, offset in events]
    settings = Settings(dimension=8, **settings)
    loaded = LoadedVersion(settings, settings)
    return loaded, *loaded.users.with_events(None, pl.DataFrame(rows, EVENT_SCHEMA, orient="row"))


def random_events(seed, count, span, users=8, items=12):
    rng = np.random.default_rng(seed)
    columns = rng.integers(users, size=count), rng.integers(items, size=count), rng.integers(span, size=count)
    return [(f"u{user}", f"i{item}", int(time)) for user, item, time in zip(*columns, strict=True)]
