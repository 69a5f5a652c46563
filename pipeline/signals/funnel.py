"""Which events are what a site is after, and how often each other type of event leads to one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines, text_codes
from freshrec.pipeline.settings.units import HOUR
from freshrec.pipeline.signals.repeats import Repeats

_PHRASES = (
    *(f"{thing} {done}" for thing in ("order", "purchase", "checkout") for done in ("completed", "complete")),
    *("order placed", "placed order", "place order", "completed order", "ordered product", "product purchased"),
    *("ecommerce purchase", "in app purchase", "purchase event", "transaction item"),
)
PURCHASES = (
    *("purchase", "purchased", "buy", "bought", "order", "ordered", "transaction", "paid", "sale"),
    *("purchases", "orders", "transactions", "sales"),
    *(gap.join(words.split()) for words in _PHRASES for gap in (" ", "_", "-", ".", "")),
)
"""The types that are taken for purchases where no goal is set."""
_PURCHASE_CODES = text_codes(PURCHASES)
_HALF_LIFE_EVENTS = 50_000
_MOST_TYPES = 64


class Funnel:
    def __init__(self, tables: Tables) -> None:
        self._whole, self.repeats = tables.whole, Repeats(tables, "funnel.repeats")
        self._whole |= {
            "funnel.purchases": np.zeros(2),  # Decayed counts of purchases, and of other events.
            "funnel.types": np.zeros(0, np.uint32),
            "funnel.steps": np.zeros((0, 2)),  # For each type: its events that led to a valued one, and all of them.
        }

    def valued(self, goal: Sequence[str]) -> Array | None:
        """The codes of the goal, or else of purchases if the log has those beside other events. None if all count."""
        if goal:
            return text_codes(goal)
        purchases, others = self._whole["funnel.purchases"]
        return _PURCHASE_CODES if purchases > 0.25 and others > 0.01 * purchases else None

    def observe(self, timelines: Timelines, positions: Array, goal: Sequence[str]) -> None:
        """Count these events, to tell whether there are purchases, and whether valued events are repeated."""
        positions = positions[timelines.liked[positions] & ~timelines.flooded[positions]]
        positions = positions[np.argsort(-timelines.time[positions], kind="stable")]
        types, decay = timelines.events.values["type"], np.exp2(-np.arange(len(positions) + 1) / _HALF_LIFE_EVENTS)
        counts = np.bincount(~np.isin(types[positions], _PURCHASE_CODES), decay[:-1], 2)
        self._whole["funnel.purchases"] = self._whole["funnel.purchases"] * decay[-1] + counts
        if (valued := self.valued(goal)) is None:
            return
        kept = np.isin(types, valued)
        own = replace(timelines, events=timelines.events.where(kept))
        places = (np.cumsum(kept) - 1)[positions[kept[positions]]]
        before, own_types = own.previous[places], own.events.values["type"]
        gap = own.time[places] - own.time[before]
        # The same event again within the hour is a slip. Another one, such as a comment after a like, is a repeat.
        counted = (before < 0) | (gap >= HOUR) | ((gap > 0) & (own_types[places] != own_types[before]))
        self.repeats.observe(own, places[counted], before[counted] >= 0)

    def fold(self, timelines: Timelines, positions: Array, valued: Array) -> None:
        """Count each event, and for each valued one the user's event of that item just before it."""
        types, steps = timelines.events.values["type"], self._whole["funnel.steps"]
        led = timelines.previous[timelines.of_types(positions, valued)]
        parts = self._whole["funnel.types"], types[led[led >= 0]], types[positions]
        codes, places = np.unique(np.concatenate(parts), return_inverse=True)
        old, *counted = np.split(places, np.cumsum([len(part) for part in parts[:2]]))
        counts = np.stack([np.bincount(part, minlength=len(codes)) for part in counted], 1).astype(float)
        counts[old] += steps * np.exp2(-len(positions) / _HALF_LIFE_EVENTS)
        kept = np.sort(np.argsort(-counts[:, 1], kind="stable")[:_MOST_TYPES])
        self._whole |= {"funnel.types": codes[kept], "funnel.steps": counts[kept]}

    def chances(self, types: Array) -> Array:
        """For each type code, the chance that the user's next event of the same item is a valued one."""
        codes, (led, events) = self._whole["funnel.types"], self._whole["funnel.steps"].T
        usual = (led.sum() + 1) / (events.sum() + 20)
        table = np.append((led + 10 * usual) / (events + 10), usual).astype(np.float32)
        place = np.searchsorted(codes, types)
        chances: Array = table[np.where(np.pad(codes, (0, 1))[place] == types, place, -1)]
        return chances
