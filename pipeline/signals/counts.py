"""Everything that is counted rather than trained. A refresh and a server advance it by the same `fold`."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.progress import track
from freshrec.pipeline.settings.learning import SignalSettings
from freshrec.pipeline.signals.covisits import Covisits
from freshrec.pipeline.signals.trend import Trend

_DOMAINS_PER_ITEM = 4
_EVENTS_AT_ONCE = 100_000
_REPEATS_SHARE = 0.05
_EVENTS_TO_DECIDE = 1000


class Signals:
    """The shared counts of a version."""

    def __init__(self, tables: Tables, settings: SignalSettings) -> None:
        self.tables = tables
        self.trend = Trend(tables)
        self.covisits = Covisits(tables, settings.neighbours)
        self.domains = tables.rows("signals.domains", (_DOMAINS_PER_ITEM,), np.int16)  # Newest first.
        self.items, self.domain_names = tables.vocabulary("items"), tables.vocabulary("domains")
        self._whole = tables.whole
        self._whole["signals.repeats"] = np.zeros(2, np.int64)

    @property
    def repeats_share(self) -> float:
        repeats, events = self._whole["signals.repeats"]
        return float(repeats / max(events, 1))

    @property
    def excludes_seen(self) -> bool:
        """Whether people on this log so seldom come back to an item that seen ones are left out."""
        return self.repeats_share < _REPEATS_SHARE

    def decide_repeats(self, timelines: Timelines, positions: Array) -> None:
        """The first training decides. If it had only a handful of events, the next ones have a say too."""
        if self._whole["signals.repeats"][1] < _EVENTS_TO_DECIDE:
            positions = positions[timelines.influence[positions] > 0]
            counted = np.array([timelines.repeats(positions), len(positions)])
            self._whole["signals.repeats"] = self._whole["signals.repeats"] + counted

    def fold(self, timelines: Timelines, positions: Array, until: int | None = None) -> None:
        """Count the events at these positions; `until` is the end of the period that they fill."""
        positions = positions[timelines.weight[positions] > 0]
        positions = positions[np.argsort(timelines.time[positions], kind="stable")]
        # A slice rewrites the co-visits of all its items, so a large catalogue needs large slices to pay for that.
        step = _EVENTS_AT_ONCE
        if len(positions) > 2 * step:
            step = max(step, len(unique(timelines.item[positions])) // 2)
        starts = range(0, max(len(positions), 1), step)
        for start in track(starts, "Counting") if len(starts) > 1 else starts:
            part = positions[start : start + step]
            items = timelines.item[part]
            # An event in a flood weighs next to nothing, but still makes its item known.
            weights = np.maximum(timelines.influence[part], 1e-9)
            self.trend.fold(items, timelines.time[part], weights, until if start == starts[-1] else None)
            self.covisits.fold(timelines, part, self.trend.clock)
            self._note_domains(items, timelines.events.values["domain"][part])

    def drop(self, items: Array) -> None:
        """Take items whose rows were just freed out of the other items' co-visits, and out of the pool."""
        self.covisits.drop(items)
        self.trend.repool(items[:0])

    def _note_domains(self, items: Array, domains: Array) -> None:
        for domain in unique(domains[domains > 0]):
            rows = unique(items[domains == domain])
            rows = rows[(self.domains.data[rows] != domain).all(1)]
            self.domains.write(rows, np.insert(self.domains.data[rows, :-1], 0, domain, axis=1))
