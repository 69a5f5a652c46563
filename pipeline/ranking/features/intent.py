"""For a candidate that the user has had: how far along they are with it, and whether it is due again."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.ranking.features.audience import leanings
from freshrec.pipeline.ranking.features.base import FeatureGroup, FeatureInputs
from freshrec.pipeline.settings.units import HOUR, MINUTE
from freshrec.pipeline.signals.audience import TRAITS

_CYCLE = TRAITS.index("cycle")


class IntentFeatures(FeatureGroup):
    """Those that start with `open` are 0 unless some events are valued, and the user's last with the item was not."""

    names = ("due", "due_for_user", "open", "open_chance", "open_lately", "open_order", "valued")
    initial_weights = frozendict(open=1.0, open_chance=1.0, open_lately=0.6, open_order=1.0)
    reason = "seen before"

    def compute(self, inputs: FeatureInputs, out: Array) -> None:
        signals, history, age = inputs.context.signals, inputs.context.history, inputs.context.age
        traits, usual, valued = inputs.described(leanings)[0], signals.audiences.usual, signals.valued
        if "history.count" not in inputs.evidence:  # No candidate is in a history.
            return
        # With each history sorted by item, a candidate's events are one run, newest first.
        rows = np.arange(len(history), dtype=np.int64)[:, None]
        order = np.argsort(history["item"], 1, kind="stable")
        keys = (np.take_along_axis(history["item"], order, 1) + (rows << 32)).ravel()
        first, stop = (np.searchsorted(keys, inputs.items + (rows << 32), side) for side in ("left", "right"))
        query, place = np.nonzero((stop > first) & (inputs.items > 0))
        first, stop = first[query, place], stop[query, place]
        newest, oldest = order.ravel()[first], order.ravel()[stop - 1]

        found, since = np.zeros((len(query), 7), np.float32), np.log1p(age[query, newest] / HOUR)
        found[:, 0] = (since - usual[_CYCLE] - traits[query, place, _CYCLE]).clip(-4, 4)
        cycle = (age[query, oldest] - age[query, newest]) / np.maximum(stop - first - 1, 1)
        found[:, 1] = (since - np.log1p(cycle / HOUR)).clip(-4, 4) * (cycle > 0)
        if valued is not None:
            is_valued = np.isin(np.take_along_axis(history["type"], order, 1).ravel(), valued)
            chance = signals.funnel.chances(history["type"][query, newest])
            lately = np.maximum(12 - np.log1p(age[query, newest] / MINUTE), 0)
            opened = np.stack([chance > 0, np.log1p(50 * chance), lately, np.maximum(4 - np.log1p(newest), 0)], 1)
            found[:, 2:6] = opened * ~is_valued[first, None]
            counts = np.concatenate([[0], np.cumsum(is_valued)])
            found[:, 6] = np.log1p(counts[stop] - counts[first])
        out[query, place] = found
