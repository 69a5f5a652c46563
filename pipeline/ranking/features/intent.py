"""For a candidate that the user has had: how far along they are with it, and whether it is due again."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.kernels import (
    Events2,
    Flags2,
    Floats1,
    Floats2,
    Longs1,
    Longs2,
    Out3,
    empty_set,
    fill_set,
    kernel,
    longs,
    records,
    slot_of,
)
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
        if "history.count" not in inputs.evidence:  # No candidate is in a history.
            return
        signals, history, valued = inputs.context.signals, inputs.context.history, inputs.context.signals.valued
        cycles = inputs.described(leanings)[:, _CYCLE] + signals.audiences.usual[_CYCLE]
        is_valued, chances = np.zeros(history.shape, bool), np.zeros(history.shape, np.float32)
        if valued is not None:
            types = history["type"]
            is_valued, chances = (
                (types[..., None] == np.intersect1d(valued, types)).any(2),
                signals.funnel.chances(types),
            )
        now = longs(inputs.context.queries.now)
        _intents(records(history), now, is_valued, chances, inputs.items, inputs.places, cycles, out)


@kernel
def _intents(
    history: Events2,
    now: Longs1,
    is_valued: Flags2,
    chances: Floats2,
    items: Longs2,
    places: Longs2,
    cycles: Floats1,
    out: Out3,
) -> None:
    """`cycles` are those of the distinct items. Where no events are valued, `chances` are 0."""
    table = empty_set(items.shape[1])
    for q in range(len(items)):
        fill_set(table, items[q])
        found = np.zeros((4, len(table)), np.int32)
        newest, oldest, events, valued = found[0], found[1], found[2], found[3]
        for n in range(history.shape[1]):
            slot = slot_of(table, history[q, n]["item"])
            if table[slot]:
                newest[slot], oldest[slot] = newest[slot] if events[slot] else n, n
                events[slot] += 1
                valued[slot] += is_valued[q, n]
        for c in range(items.shape[1]):
            slot = slot_of(table, items[q, c])
            if not events[slot]:
                continue
            last = newest[slot]
            age, first_age = (
                max(now[q] - history[q, last]["time"], 0),
                max(now[q] - history[q, oldest[slot]]["time"], 0),
            )
            since, cycle = np.log1p(age / HOUR), (first_age - age) / max(events[slot] - 1, 1)
            out[0, q, c] = min(max(since - cycles[places[q, c]], -4), 4)
            out[1, q, c] = min(max(since - np.log1p(cycle / HOUR), -4), 4) if cycle > 0 else 0
            if chances[q, last] > 0 and not is_valued[q, last]:
                out[2, q, c], out[3, q, c] = 1, np.log1p(50 * chances[q, last])
                out[4, q, c], out[5, q, c] = max(12 - np.log1p(age / MINUTE), 0), max(4 - np.log1p(last), 0)
            out[6, q, c] = np.log1p(valued[slot])
