"""Bringing a version's timelines into line with merges that were made after it."""

from collections.abc import Sequence

from freshrec.pipeline.data.merges import Merges
from freshrec.pipeline.data.timelines import Exclusion, Timelines
from freshrec.pipeline.signals.counts import Signals


def apply_merges(merges: Merges, timelines: Timelines, exclusions: Sequence[Exclusion], signals: Signals) -> Timelines:
    """Move the events. An exclusion names whoever has an event now, so the counts of a moved one may be corrected."""
    if not merges:
        return timelines
    as_counted = merges.move(timelines.excluding(exclusions))
    moved = as_counted.excluding(exclusions)
    signals.correct(as_counted, moved)
    return moved
