"""Whether people come back to items, which decides whether lists leave out what a user has seen."""

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Prefixed, Tables
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.settings.units import DAY

_SHARE = 0.05
_MARGIN = 0.005
_HALF_LIFE_EVENTS = 20_000
# A user's events past this many in the span have less and less say, so that the decision goes by people.
_EVENTS_A_USER, _SPAN = 20, 30 * DAY


class Repeats:
    def __init__(self, tables: Tables, name: str) -> None:
        self._whole = Prefixed(tables.whole, f"{name}.")
        self._whole.update({"counts": np.zeros(2), "common": np.zeros(1, np.uint8)})

    @property
    def common(self) -> bool:
        return bool(self._whole["common"][0])

    def observe(self, timelines: Timelines, positions: Array, repeated: Array) -> None:
        """Count these events, of which some are `repeated`.

        The decision changes once the recent share of repeats is clearly on the other side.
        """
        order = np.argsort(-timelines.time[positions], kind="stable")
        positions, repeated = positions[order], repeated[order]
        say = np.minimum(1, _EVENTS_A_USER / timelines.events_within(positions, _SPAN)) ** 2
        decayed = say * np.exp2(np.maximum(-np.cumsum(say) / _HALF_LIFE_EVENTS, -60))
        counts = self._whole["counts"] * np.exp2(-say.sum() / _HALF_LIFE_EVENTS)
        repeats, events = counts = counts + np.array([decayed @ repeated, decayed.sum()])
        self._whole["counts"] = counts
        if events and abs(repeats / events - _SHARE) > _MARGIN + 2 * np.sqrt(_SHARE * (1 - _SHARE) / events):
            self._whole["common"] = np.array([repeats / events > _SHARE], np.uint8)
