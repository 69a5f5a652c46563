"""The gate: a candidate goes live only if it is finite and not clearly worse than the live version.

Both are judged on held-out events of earlier, accepted windows. A holdout from the new window would favour
a candidate that a bot flood had poisoned.
"""

from dataclasses import dataclass

import numpy as np
import torch

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.models.base import Model
from freshrec.pipeline.settings.learning import GateSettings
from freshrec.pipeline.updates.examples import usable
from freshrec.pipeline.versions.weights import Weights

_NEGATIVES = 128
_LEAST_EVENTS = 30
_WINDOW_SAMPLE = 512
_SURE = 3.0  # Standard errors.
_TOLERANCE = 0.1
_NOISE = 1 / 3


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class Fit:
    """How well a model tells each event's item from those of other events at about that time."""

    concordance: Array
    """From -1, last, through 0, chance, to 1, first."""
    likelihood: Array
    """The log of how much likelier than chance it finds the item. It moves sooner than the rank."""


NO_FIT = Fit(np.zeros(0), np.zeros(0))


@torch.no_grad()
def measure_fit(model: Model, timelines: Timelines, positions: Array) -> Fit:
    """NaN where the position is -1. No memory is read, since those were made from these events."""
    fit = Fit(np.full(len(positions), np.nan), np.full(len(positions), np.nan))
    places = np.flatnonzero(positions >= 0)
    places = places[np.argsort(timelines.time[positions[places]], kind="stable")]
    for part in np.array_split(places, -(-len(places) // _NEGATIVES)) if len(places) else []:
        interests = model.encode(model.histories(timelines.at(positions[part]), remembers=False))
        scores = model.score(interests, model.tensor(timelines.item[positions[part]].astype(np.int64))).cpu()
        fit.concordance[part] = (scores.diagonal()[:, None] - scores).sign().mean(1).numpy()
        fit.likelihood[part] = (scores.log_softmax(1).diagonal().numpy() + np.log(len(part))).clip(-5)
    return fit


def window_concordance(model: Model, timelines: Timelines, fresh: Array) -> Array:
    """The live model's concordance on a sample of the new events, among those about items that it knows."""
    trained, positions = model.items.trained, usable(timelines, fresh)
    positions = positions[trained(timelines.item[positions]) & trained(timelines.item[positions - 1])]
    return measure_fit(model, timelines, positions[:: 1 + len(positions) // _WINDOW_SAMPLE]).concordance


def judge(weights: Weights, settings: GateSettings, before: Fit, after: Fit, on_window: Array) -> Verdict:
    """`before` and `after` are the two versions' fit to the same held-out events.

    Tastes drift, so a sound window may cost some fit to older events. A window in which the live model
    finds no pattern has nothing to offer in return, and may cost none.
    """
    if not weights.tables.finite():
        return Verdict(False, "training diverged: the weights are not finite", {})
    both = ~np.isnan(before.concordance) & ~np.isnan(after.concordance)
    if both.sum() < _LEAST_EVENTS:
        return Verdict(True, "finite; too few held-out events to compare", {})
    live, new = float(before.concordance[both].mean()), float(after.concordance[both].mean())
    figures = f"concordance {new:.3f} against the live version's {live:.3f}, on {both.sum()} held-out events"
    metrics = {"gate_live": live, "gate_candidate": new}
    worse = _surely_positive((before.concordance - after.concordance)[both]) and live - new > max(
        _TOLERANCE * live, 0.02
    )
    if len(on_window) >= _LEAST_EVENTS:
        metrics["gate_window"] = float(on_window.mean())
        harmed = _surely_positive((before.likelihood - after.likelihood)[both])
        if harmed and _surely_positive(_NOISE * live - on_window):
            worse, figures = True, f"{figures}; the window looks like noise (concordance {on_window.mean():.3f})"
    if worse and settings.gate:
        return Verdict(False, f"clearly worse: {figures}", metrics)
    return Verdict(True, figures, metrics)


def _surely_positive(values: Array) -> bool:
    return bool(values.mean() > _SURE * values.std() / np.sqrt(len(values)))
