"""Two bounded samples of past events: examples to learn from again, and the gate's holdout."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, Ragged, unique
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.updates.examples import trainable, usable

HOLDOUT = 1000
_TIME = np.dtype("<i8")


@dataclass(frozen=True)
class Exemplars:
    """Ascending positions in some timelines. They are stored as a user and a time."""

    past: Array
    held_out: Array

    @classmethod
    def locate(cls, rows: pl.DataFrame, timelines: Timelines) -> Self:
        found = (locate(rows.filter(pl.col("held_out") == held), timelines) for held in (False, True))
        return cls(*(unique(positions[positions >= 0]) for positions in found))

    def renewed(self, timelines: Timelines, fresh: Array, size: int, rng: np.random.Generator) -> Exemplars:
        """New examples replace at most a quarter of the pool, and the holdout keeps its newest."""
        new = rng.permutation(trainable(timelines, fresh, max(1, len(fresh))))
        new = new[: max(size - len(self.past), min(size, len(new)) // 4)]
        past = np.concatenate([new, rng.permutation(self.past)])[:size]
        held = usable(timelines, fresh)
        held = np.union1d(self.held_out, timelines.at(held[timelines.held_out(held)]).stop)
        held = held[np.argsort(timelines.time[held], kind="stable")[-HOLDOUT:]]
        return Exemplars(unique(timelines.at(past).stop), np.sort(held))

    def rows(self, timelines: Timelines, version: int) -> pl.DataFrame:
        frames = []
        for held, positions in ((False, self.past), (True, self.held_out)):
            users, counts = np.unique(timelines.owner[positions], return_counts=True)
            times = Ragged.from_lengths(counts, timelines.time[positions].astype(_TIME)).to_blobs()
            columns = {"user_id": [timelines.users[user] for user in users], "timestamps": times}
            frame = pl.DataFrame(columns, {"user_id": pl.String, "timestamps": pl.Binary})
            frames.append(frame.with_columns(version=pl.lit(version), held_out=pl.lit(held)))
        return pl.concat(frames)


def locate(rows: pl.DataFrame, timelines: Timelines) -> Array:
    """The position of each stored pointer, or -1 where its event is gone."""
    times = Ragged.from_blobs(rows["timestamps"].to_list(), _TIME)
    if not len(timelines.time):
        return np.full(len(times.values), -1)
    numbers = {user: number for number, user in enumerate(timelines.users)}
    user = np.repeat(np.array([numbers.get(name, -1) for name in rows["user_id"]], np.int64), times.lengths)
    positions = timelines.before(np.maximum(user, 0), times.values).clip(max=len(timelines.time) - 1)
    return np.where((timelines.owner[positions] == user) & (timelines.time[positions] == times.values), positions, -1)
