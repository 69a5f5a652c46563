"""A bounded sample of past examples, to learn from again. They are stored as a user and a time."""

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, Ragged, unique
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.updates.examples import trainable

_TIME = np.dtype("<i8")


def renew(exemplars: Array, timelines: Timelines, fresh: Array, size: int, rng: np.random.Generator) -> Array:
    """The ascending positions of the next sample. New examples replace at most a quarter of it."""
    if not size:
        return exemplars[:0]
    new = rng.permutation(trainable(timelines, fresh, max(1, len(fresh))))
    new = new[: max(size - len(exemplars), min(size, len(new)) // 4)]
    return unique(timelines.at(np.concatenate([new, rng.permutation(exemplars)])[:size]).stop)


def to_rows(exemplars: Array, timelines: Timelines, version: int) -> pl.DataFrame:
    users, counts = np.unique(timelines.owner[exemplars], return_counts=True)
    times = Ragged.from_lengths(counts, timelines.time[exemplars].astype(_TIME)).to_blobs()
    columns = {"user_id": [timelines.users[user] for user in users], "timestamps": times}
    return pl.DataFrame(columns, {"user_id": pl.String, "timestamps": pl.Binary}).with_columns(version=pl.lit(version))


def locate(rows: pl.DataFrame, timelines: Timelines) -> Array:
    """The ascending positions of stored exemplars, less those whose event is gone or has been muted."""
    times = Ragged.from_blobs(rows["timestamps"].to_list(), _TIME)
    if not len(timelines.time):
        return np.zeros(0, np.int64)
    numbers = {user: number for number, user in enumerate(timelines.users)}
    user = np.repeat(np.array([numbers[name] for name in rows["user_id"]], np.int64), times.lengths)
    positions = timelines.before(user, times.values).clip(max=len(timelines.time) - 1)
    found = (timelines.owner[positions] == user) & (timelines.time[positions] == times.values)
    return unique(positions[found & (timelines.events.values["muted"][positions] == 0)])
