"""Learning a stored log as if it had streamed in: a base, then its last windows one by one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.clock import steady_end
from freshrec.pipeline.data.timelines import LEAST_EVENTS
from freshrec.pipeline.errors import NotEnoughDataError
from freshrec.pipeline.ingestion.windows import cut_tasks
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE
from freshrec.pipeline.store.events import count_events, newest_times
from freshrec.pipeline.store.tasks import last_task
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training.refresh import Refresher

_LENGTHS = [MINUTE, 10 * MINUTE, *(n * HOUR for n in (1, 3, 6, 12))]
_LENGTHS += [n * DAY for n in (1, 3, 7, 14, 30, 60, 90, 180, 365)]
_EVENTS_TO_SCORE = 50_000


@dataclass(frozen=True)
class Plan:
    """It follows from the stored events and the flags alone, so a replay that is run again resumes."""

    length: int
    edges: list[int]
    """The end of the base, then the end of each whole window."""
    end: int | None
    """Of all events, with any in a last, partial window. None leaves those unlearned."""


def plan_replay(conn: Connection, length: int | None, last: int, until: int | None) -> Plan:
    times = np.array(newest_times(conn, 4 * _EVENTS_TO_SCORE, until), np.int64)
    if len(times) < LEAST_EVENTS:
        raise NotEnoughDataError(
            f"There is not enough data to train on: {len(times)} of the {LEAST_EVENTS} events needed at the least."
            + (" Give a later --until." if until is not None and count_events(conn) > len(times) else "")
        )
    steady = steady_end(times) + 1

    def edges(length: int) -> list[int]:
        stop = until if until is not None and until < steady + length else min(steady, _busy_end(times, length))
        return [(stop // length - n) * length for n in range(last, -1, -1)]

    if length is None:
        length = _pick_length(times, {length: edges(length) for length in _LENGTHS})
    return Plan(length, edges(length), int(times[-1]) + 1)


def replay(refresher: Refresher, plan: Plan) -> Iterator[Version]:
    """Yield each version as it is made. The refresher's window must be the plan's."""
    ends = list(plan.edges)
    with refresher.exclusive():
        with refresher.store.write() as conn:
            if plan.end is not None:
                # Events older than the last task's end are late, and get a task with that same end.
                ends.append(max(plan.end, ends[-1], last.end if (last := last_task(conn)) else plan.end))
            cut_tasks(conn, ends, plan.length)
        for number, end in enumerate(ends, 1):
            try:
                yield from refresher.catch_up_now(end)
            except NotEnoughDataError:
                if number == len(ends):
                    raise


def _busy_end(times: Array, length: int) -> int:
    """The end of the last window with real traffic. An export often trails off, and a trickle says little."""
    windows, counts = np.unique(times // length, return_counts=True)
    last = np.flatnonzero(counts >= np.median(np.repeat(counts, counts)) / 20)[-1]
    trickle = counts[last + 1 :].sum() <= 0.02 * len(times)
    return int(windows[last if trickle else -1] + 1) * length


def _pick_length(times: Array, options: dict[int, list[int]]) -> int:
    """The shortest length whose windows are nearly all in use and hold enough to judge by, with a base left."""
    chosen = min(options)
    for length, edges in options.items():
        before = np.searchsorted(times, edges)
        if before[0] < 0.4 * len(times):
            break
        chosen, counts = length, np.diff(before)
        if counts.sum() >= min(_EVENTS_TO_SCORE, 0.15 * len(times)) and (counts > 0).sum() >= 0.75 * len(counts):
            break
    return chosen
