"""Event time that a few stray timestamps cannot move."""

from bisect import bisect_right

# `status` imports this module, and must start without numpy.
lazy from freshrec.pipeline.data.arrays import Array

MAX_STRAYS = 1000
_SLOWDOWN = 10
RECENT_TIMES = MAX_STRAYS * (_SLOWDOWN + 1) + 1
"""How many of the newest times the functions below look at."""


def plausible_until(times: Array | list[int]) -> int | None:
    """The latest moment that these ascending times vouch for; None while there are too few to judge.

    The newest twentieth of the events, at most MAX_STRAYS, may take as long as ten times as many took
    just before them. What lies further ahead is stray until enough other events join it.
    """
    strays = min(MAX_STRAYS, len(times) // 20)
    if strays == 0:
        return None
    anchor = int(times[-1 - strays])
    return 2 * anchor - int(times[-1 - strays * (_SLOWDOWN + 1)])


def steady_end(times: Array | list[int]) -> int:
    """The newest of these ascending times that is not stray."""
    limit = plausible_until(times)
    return int(times[-1] if limit is None else times[bisect_right(times, limit) - 1])
