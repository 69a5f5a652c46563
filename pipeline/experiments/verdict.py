"""From the arms' figures to a winner, or the reason why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from freshrec.pipeline.experiments.intervals import compare, sizes_fit


@dataclass(frozen=True)
class Arm:
    share: float
    users: int
    converted: int
    """The users with a goal event after their first list."""
    conversion: float
    """Their share of the users: the figure that decides."""
    lists: int = 0
    click_rate: float = 0
    goal_rate: float = 0
    value: float = 0


@dataclass(frozen=True)
class Comparison:
    """One arm's conversion less another's, with its interval."""

    arm: str
    against: str
    difference: float
    low: float
    high: float
    detectable: float


@dataclass(frozen=True)
class Verdict:
    winner: str | None
    sentence: str
    sizes_fit: bool
    comparisons: list[Comparison]


def judge(arms: Mapping[str, Arm], goal: Sequence[str]) -> Verdict:
    """An arm wins once its intervals against all others are above zero, if the arms have the sizes that they should."""
    leader, *others = sorted(arms, key=lambda name: -arms[name].conversion)
    comparisons = [_comparison(arms, leader, other) for other in others]
    fit = sizes_fit([arm.users for arm in arms.values()], [arm.share for arm in arms.values()])
    empty = [name for name, arm in arms.items() if not arm.users]
    closest, winner = min(comparisons, key=lambda one: one.low), None
    did = f"had a {' or '.join(goal)} event" if goal else "showed interest in an item"
    figures = (
        f"{arms[leader].conversion:.1%} of the users of {leader} {did}, "
        f"against {arms[closest.against].conversion:.1%} of those of {closest.against}. "
        f"The true difference is between {100 * closest.low:+.1f} and {100 * closest.high:+.1f} points."
    )
    if not fit:
        total = sum(arm.users for arm in arms.values())
        sizes = ", ".join(f"{name} has {arm.users / total:.1%} for {arm.share:.1%}" for name, arm in arms.items())
        sentence = (
            f"No winner can be named, because the arms' sizes do not fit their shares: of {total:,} users, {sizes}. "
            "Look for requests that fail in one arm, or are made for only some of its users."
        )
    elif empty:
        sentence = f"No winner so far: no user has had a list in {' or '.join(empty)}."
    elif closest.low > 0:
        winner, sentence = leader, f"The winner is {leader}: {figures}"
    else:
        beaten = [one.against for one in comparisons if one.low > 0]
        sentence = (
            f"No winner so far: {figures} The data could have shown a difference of about "
            f"{100 * closest.detectable:.1f} points."
        ) + (f" Already {leader} beats {' and '.join(beaten)}." if beaten else "")
    return Verdict(winner, sentence, fit, comparisons)


def _comparison(arms: Mapping[str, Arm], name: str, other: str) -> Comparison:
    users, converted = np.array([(arms[one].users, arms[one].converted) for one in (name, other)]).T
    return Comparison(name, other, *map(float, compare(users, converted, len(arms))))
