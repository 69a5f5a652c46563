"""Which contender to use on a log, and by how much it wins at each horizon."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from freshrec.pipeline.backtest.split import Predictions
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.evaluation.metrics import Interval, mean_interval
from freshrec.pipeline.evaluation.scoring import Horizon

LEAST_USERS = 50
"""With fewer users scored in all there is no verdict."""


@dataclass(frozen=True)
class Recalls:
    """Each contender's Recall@20 on the queries of one horizon, with each query's user and weight."""

    by_name: Mapping[str, Array]
    users: Array
    weights: Array

    def mean(self, name: str) -> float:
        return float(np.average(self.by_name[name], weights=self.weights))


def choose_winner(entries: list[Predictions], horizons: Mapping[Horizon, Recalls]) -> tuple[str | None, str]:
    """The winner's name, if there is one, and the verdict. To win is to lead surely at a horizon, and trail at none."""
    if (count := len({user for one in horizons.values() for user in one.users.tolist()})) < LEAST_USERS:
        return None, (
            f"No verdict: {count} returning users could be scored, and it takes {LEAST_USERS}. "
            "Give a longer --window, a larger --last, or more history."
        )

    @cache
    def lead(horizon: Horizon, one: str, other: str) -> Interval:
        recalls = horizons[horizon]
        return mean_interval(recalls.by_name[one] - recalls.by_name[other], recalls.users, recalls.weights)

    def beats(one: str, others: Mapping[Horizon, str]) -> bool:
        leads = [lead(horizon, one, other) for horizon, other in others.items()]
        return any(gap.low > 0 for gap in leads) and all(gap.high >= 0 for gap in leads)

    def standing(name: str) -> float:
        """The horizons count alike, however many queries each has."""
        return sum(one.mean(name) / (max(map(one.mean, one.by_name)) or 1) for one in horizons.values())

    def figures(name: str) -> str:
        return " ".join(_describe(h, one, name, peers[h], lead(h, name, peers[h])) for h, one in horizons.items())

    seconds = {entry.name: entry.per_window("seconds") or 0 for entry in entries if entry.kind == "recipe"}
    others = [entry.name for entry in entries if entry.kind != "recipe"]
    best, peers = max(seconds, key=standing), {h: max(others, key=one.mean) for h, one in horizons.items()}
    if beats(peer := max(others, key=standing), dict.fromkeys(horizons, best)):
        return peer, f"Use {peer}: no recipe matches it on this log. The best recipe is {best}. {figures(best)}"
    if not beats(best, peers):
        return None, f"No clear winner. The best recipe is {best}. {figures(best)}"
    level = [name for name in seconds if beats(name, peers) and not beats(best, dict.fromkeys(horizons, name))]
    if seconds[cheapest := min(level, key=seconds.__getitem__)] < seconds[best] / 2:
        return cheapest, f"Use {cheapest}. {figures(cheapest)} It is within noise of {best}, in under half its time."
    close = ", ".join(name for name in level if name != best)
    return best, f"Use {best}. {figures(best)}" + (f" Within noise of it: {close}." if close else "")


def _describe(horizon: Horizon, recalls: Recalls, name: str, peer: str, lead: Interval) -> str:
    ours, theirs = recalls.mean(name), recalls.mean(peer)
    share = f"{lead.mean / theirs:+.1%}, " if theirs else ""
    sureness = "a sure lead" if lead.low > 0 else "surely behind" if lead.high < 0 else "which may be chance"
    return (
        f"{horizon.replace('_', ' ').capitalize()}: Recall@20 {ours:.4f} against {theirs:.4f} for {peer} "
        f"({share}{sureness}; 95% interval of the difference {lead.low:+.4f} to {lead.high:+.4f})."
    )
