"""The stored figures as people read them: a shelf's days, and an experiment with its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.errors import NotFoundError
from freshrec.pipeline.experiments.arms import Experiment
from freshrec.pipeline.experiments.goals import in_force
from freshrec.pipeline.experiments.intervals import compare
from freshrec.pipeline.experiments.verdict import Arm, Comparison, judge
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY, HOUR
from freshrec.pipeline.store.figures import StoredExperiment, read_days, read_experiments, read_hours
from freshrec.pipeline.store.lists import count_lost

_MOMENTS = 40
_RATES = {"click_rate": pl.col("clicked") / pl.col("lists"), "goal_rate": pl.col("converted") / pl.col("lists")}


@dataclass(frozen=True)
class Day:
    """One shelf and arm on one day in UTC. The rates are shares of its lists, and the value is of their goal events."""

    day: str
    shelf: str
    experiment: str | None
    arm: str | None
    lists: int
    users: int
    click_rate: float
    goal_rate: float
    value: float


@dataclass(frozen=True)
class Report:
    name: str
    key: str
    shelf: str
    description: str
    running: bool
    """Whether the settings declare it now."""
    goal: list[str]
    winner: str | None
    verdict: str
    sizes_fit: bool
    arms: dict[str, Arm]
    comparisons: list[Comparison]
    """The leading arm against each of the others."""
    lost_lists: int
    """Of all shelves, since the store began."""
    other_runs: list[str]
    """The keys of the experiments that had this name and other arms."""


@dataclass(frozen=True)
class Course:
    """A comparison as it stood at each of some times."""

    times: list[int]
    difference: list[float]
    low: list[float]
    high: list[float]


def read_shelf_days(conn: Connection) -> list[Day]:
    """The newest day comes first."""
    days = read_days(conn).sort("day", "shelf", "experiment", "arm", descending=[True, False, False, False])
    date = pl.from_epoch("day", "us").dt.to_string("%F")
    days = days.with_columns(date, pl.col("experiment", "arm").replace("", None), **_RATES)
    return [Day(**row) for row in days.drop("clicked", "converted").to_dicts()]


def known_experiments(conn: Connection, declared: Sequence[Experiment], settings: Settings) -> list[StoredExperiment]:
    """Those that the settings declare, even with no list yet, and then the other stored ones, newest first."""
    stored = {one.key: one for one in read_experiments(conn)}
    running = []
    for one in declared:
        begun = stored.pop(one.key, None)
        goal, start = (begun.goal, begun.started_at) if begun else (list(in_force(conn, settings).goal), 0)
        running.append(StoredExperiment(one.key, one.name, one.shelf, one.shares, one.description, goal, start))
    return [*running, *stored.values()]


def read_experiment(
    conn: Connection, name: str, declared: Sequence[Experiment], settings: Settings
) -> tuple[Report, list[Course]]:
    """By its name or its key, with the course of each comparison."""
    known = known_experiments(conn, declared, settings)
    if (found := next((one for one in known if name in (one.name, one.key)), None)) is None:
        names = (
            ", ".join(dict.fromkeys(one.name for one in known)) or "none yet; add [experiments.NAME] to freshrec.toml"
        )
        raise NotFoundError(f"There is no experiment {name[:80]!r}. There are: {names}.")
    days = read_days(conn, found.key)
    # Once the lists have stopped, everyone is treated alike, and further goal events would only blur the result.
    end = max(days["day"], default=0) + DAY + settings.attribution_window
    times, users, converted = _so_far(read_hours(conn, found.key).filter(pl.col("hour") < end), list(found.shares))
    arms = _arms(found.shares, users[:, -1].tolist(), converted[:, -1].tolist(), days)
    running = any(one.key == found.key for one in declared)
    judged = judge(arms, found.goal)
    courses = []
    for comparison in judged.comparisons:
        pair = [list(arms).index(arm) for arm in (comparison.arm, comparison.against)]
        courses.append(Course(times, *(one.tolist() for one in compare(users[pair], converted[pair], len(arms))[:3])))
    report = Report(
        *(found.name, found.key, found.shelf, found.description, running, found.goal),
        *(judged.winner, judged.sentence, judged.sizes_fit, arms, judged.comparisons),
        lost_lists=count_lost(conn),
        other_runs=[one.key for one in known if one.name == found.name and one.key != found.key],
    )
    return report, courses


def _so_far(hours: pl.DataFrame, arms: list[str]) -> tuple[list[int], Array, Array]:
    """Some evenly spaced times, and each arm's users and converted users [arms, times] before each."""
    first, last = min(hours["hour"], default=0), max(hours["hour"], default=0)
    unit = DAY if last - first > _MOMENTS * HOUR else HOUR
    start = first // unit * unit
    step = unit * ((last - start) // unit // _MOMENTS + 1)
    times = list(range(start + step, last + step + 1, step))
    counts = np.zeros((len(arms), len(times), 2), np.int64)
    places = np.array([arms.index(arm) for arm in hours["arm"]], int), (hours["hour"].to_numpy() - start) // step
    np.add.at(counts, places, hours.select("users", "converted").to_numpy())
    return times, counts[..., 0].cumsum(1), counts[..., 1].cumsum(1)


def _arms(shares: Mapping[str, float], users: list[int], converted: list[int], days: pl.DataFrame) -> dict[str, Arm]:
    sums = days.group_by("arm").agg(pl.col("lists", "clicked", "converted", "value").sum())
    of_lists = {arm: own for arm, *own in sums.select("arm", "lists", *_RATES.values(), "value").iter_rows()}
    return {
        arm: Arm(share, size, reached, reached / max(size, 1), *of_lists.get(arm, (0, 0.0, 0.0, 0.0)))
        for (arm, share), size, reached in zip(shares.items(), users, converted, strict=True)
    }
