"""Which contender to use on a log, and by how much it wins."""

import numpy as np

from freshrec.pipeline.backtest.split import Predictions
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.evaluation.metrics import Interval, mean_interval

LEAST_USERS = 50
"""With fewer users scored in all there is no verdict."""


def choose_winner(entries: list[Predictions], recalls: dict[str, Array], users: Array) -> tuple[str | None, str]:
    """The winner's name, if there is one, and a sentence. `recalls` and `users` have a value for each query."""
    if (count := len(np.unique(users))) < LEAST_USERS:
        return None, (
            f"No verdict: {count} returning users could be scored, and it takes {LEAST_USERS}. "
            "Give a longer --window, a larger --last, or more history."
        )
    ranked = sorted(entries, key=lambda entry: -recalls[entry.name].mean())

    def lead(one: Predictions, other: Predictions) -> Interval:
        return mean_interval(recalls[one.name] - recalls[other.name], users)

    def margin(one: Predictions, other: Predictions) -> str:
        gap, base = lead(one, other), recalls[other.name].mean()
        share = f"{gap.mean / base:+.1%}, " if base else ""
        return (
            f"Recall@20 {recalls[one.name].mean():.4f} against {base:.4f} for {other.name} "
            f"({share}95% interval of the difference {gap.low:+.4f} to {gap.high:+.4f})"
        )

    recipes = [entry for entry in ranked if entry.kind == "recipe"]
    peer, best = next(entry for entry in ranked if entry.kind != "recipe"), recipes[0]
    if lead(best, peer).high < 0:
        return peer.name, f"Use {peer.name}: no recipe matches it on this log. {margin(peer, best)}."
    if lead(best, peer).low <= 0:
        return None, f"No clear winner. The best recipe is {best.name}: {margin(best, peer)}."
    level = [entry for entry in recipes if lead(best, entry).low <= 0 and lead(entry, peer).low > 0]
    cheapest = min(level, key=lambda entry: entry.per_window("seconds") or 0)
    if (cheapest.per_window("seconds") or 0) < (best.per_window("seconds") or 0) / 2:
        cost = f"It is within noise of {best.name}, in under half its time."
        return cheapest.name, f"Use {cheapest.name}: {margin(cheapest, peer)}. {cost}"
    others = ", ".join(entry.name for entry in level if entry is not best)
    return best.name, f"Use {best.name}: {margin(best, peer)}." + (f" Within noise of it: {others}." if others else "")
