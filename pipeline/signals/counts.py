"""Everything that is counted rather than trained. A refresh and a server advance it by the same `fold`."""

import numpy as np

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.data.timelines import Timelines, text_codes
from freshrec.pipeline.progress import track
from freshrec.pipeline.settings.learning import SignalSettings
from freshrec.pipeline.signals.audience import Audiences
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.signals.covisits import Covisits
from freshrec.pipeline.signals.funnel import Funnel
from freshrec.pipeline.signals.repeats import Repeats
from freshrec.pipeline.signals.trend import Trend

_DOMAINS_PER_ITEM = 4
_EVENTS_AT_ONCE = 100_000


class Signals:
    """The shared counts of a version."""

    def __init__(self, tables: Tables, settings: SignalSettings) -> None:
        self.tables, self.settings = tables, settings
        self.trend = Trend(tables, settings.trend_half_life)
        self.covisits = Covisits(tables, settings.neighbours)
        self.repeats = Repeats(tables, "repeats")
        self.funnel = Funnel(tables)
        self.audiences = Audiences(tables)
        self.content = Content(tables, self.trend)
        self.domains = tables.rows("signals.domains", (_DOMAINS_PER_ITEM,), np.int16)  # Newest first.
        self.items, self.domain_names = tables.vocabulary("items"), tables.vocabulary("domains")

    @property
    def goal(self) -> Array | None:
        """The type codes of the events that lists are ranked for; None for all."""
        return text_codes(self.settings.goal) if self.settings.goal else None

    @property
    def valued(self) -> Array | None:
        """The goal, or else purchases where they are some of the events. A user has had the items of these events."""
        return self.funnel.valued(self.settings.goal)

    @property
    def lacks_goal(self) -> bool:
        """Whether there are purchases beside other events, and no goal is set."""
        return not self.settings.goal and self.valued is not None

    @property
    def excludes_seen(self) -> bool:
        repeats = self.repeats if self.valued is None else self.funnel.repeats
        return not repeats.common if self.settings.exclude_seen is None else self.settings.exclude_seen

    def seen_types(self, asked: bool | None) -> Array | None:
        """The events that make an item seen. Where `exclude_seen` is asked for, purchases get no special place."""
        return self.valued if asked is None and self.settings.exclude_seen is None else self.goal

    def observe(self, timelines: Timelines, positions: Array) -> None:
        """Count these events for the decisions of what is seen, and whether that is left out."""
        counted = positions[timelines.influence[positions] > 0]
        self.repeats.observe(timelines, counted, timelines.is_repeat(counted))
        self.funnel.observe(timelines, positions, self.settings.goal)

    def fold(self, timelines: Timelines, positions: Array, until: int | None = None) -> None:
        """Count the events at these positions; `until` is the end of the period that they fill."""
        positions = positions[timelines.liked[positions]]
        positions = positions[np.argsort(timelines.time[positions], kind="stable")]
        # A slice rewrites the co-visits of all its items, so a large catalogue needs large slices to pay for that.
        step = _EVENTS_AT_ONCE
        if len(positions) > 2 * step:
            step = max(step, len(unique(timelines.item[positions])) // 2)
        valued, half_life = self.valued, self.settings.covisit_half_life
        starts = range(0, max(len(positions), 1), step)
        for start in track(starts, "Counting") if len(starts) > 1 else starts:
            part = positions[start : start + step]
            items = timelines.item[part]
            weights = self._trend_weights(timelines, part)
            self.trend.fold(items, timelines.time[part], weights, until if start == starts[-1] else None)
            self.covisits.fold(timelines, part, self.trend.clock, half_life)
            self.audiences.fold(timelines, part, self.trend.clock, valued)
            if valued is not None:
                self.funnel.fold(timelines, part, valued)
            self._note_domains(items, timelines.events.values["domain"][part])

    def drop(self, items: Array) -> None:
        """Take items whose rows were just freed out of the other items' co-visits, and out of the pool."""
        self.covisits.drop(items)
        self.trend.drop(items)

    def correct(self, before: Timelines, after: Timelines) -> None:
        """Count events as `after` has them muted, where they were counted as `before` has."""
        if not (changed := before.liked != after.liked).any():
            return
        # Muting an event also changes what the same user's later events add.
        positions = np.flatnonzero(after.time >= after.time[changed].min())
        changes = self._trend_weights(after, positions) - self._trend_weights(before, positions)
        clock, valued, half_life = self.trend.clock, self.valued, self.settings.covisit_half_life
        self.covisits.correct(before, after, positions, clock, half_life)
        self.audiences.fold(before, positions, clock, valued, -1)
        self.audiences.fold(after, positions, clock, valued)
        positions, changes = positions[changes.any(1)], changes[changes.any(1)]
        self.covisits.drop(self.trend.correct(after.item[positions], after.time[positions], changes))

    def _trend_weights(self, timelines: Timelines, positions: Array) -> Array:
        # An event in a flood weighs next to nothing, but still makes its item known.
        weights: Array = np.maximum(timelines.novelty(positions, self.trend.half_lives), 1e-9)
        return weights * timelines.liked[positions, None]

    def _note_domains(self, items: Array, domains: Array) -> None:
        for domain in unique(domains[domains > 0]):
            rows = unique(items[domains == domain])
            rows = rows[(self.domains.data[rows] != domain).all(1)]
            self.domains.write(rows, np.insert(self.domains.data[rows, :-1], 0, domain, axis=1))
