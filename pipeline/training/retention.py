"""Removing what is no longer needed, and never what a kept version needs."""

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.vocabularies import Vocabularies
from freshrec.pipeline.retrieval.index import Index
from freshrec.pipeline.settings.operating import RetentionSettings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.signals.counts import Signals
from freshrec.pipeline.store import events, memories, rejects, versions
from freshrec.pipeline.store.versions import Version

_DEAD_SHARE = 0.05


def prune(conn: Connection, settings: RetentionSettings) -> None:
    stored, live = versions.list_versions(conn), versions.live_version(conn)
    # Refused candidates are counted apart, so that a run of them cannot push out every good version.
    kept = [
        version
        for verdict in ("accepted", "refused")
        for version in [one for one in stored if one.verdict == verdict][-settings.keep_versions :]
    ]
    if newest := [version.number for version in kept if version.verdict == "accepted"]:
        kept = [version for version in kept if version.number >= newest[0]]
    kept += [live] if live else []
    numbers = {version.number for version in kept}
    for version in stored:
        if version.number not in numbers and not _expire(conn, version, kept):
            kept.append(version)
    versions.delete_chunks_except(conn, {number for version in kept for number, _ in version.checkpoint.chain})

    memories.delete_cleared_exclusions(conn, min((version.fence for version in kept), default=0))

    limits = [version.idle_before for version in kept if version.idle_before is not None]
    if kept and len(limits) == len(kept):
        memories.delete_idle(conn, min(limits))
    if live and settings.keep_events:
        # A rollback relearns what came after its version, so the oldest kept one sets the limit.
        events.delete_before(conn, live.clock - settings.keep_events, min(kept, key=lambda v: v.last_task).cutoff)
    if settings.keep_rejects:
        rejects.prune_rejects(conn, wall_clock() - settings.keep_rejects)


def _expire(conn: Connection, version: Version, kept: list[Version]) -> bool:
    """Remove a version, unless kept ones disagree on whether they descend from it."""
    family = [other.descends_from(version.number) for other in kept if other.root == version.root]
    if not family:
        memories.delete_root(conn, version.root)
    elif all(family):
        memories.delete_superseded(conn, version)
    elif not any(family):
        memories.delete_memories(conn, version.number)
    else:
        return False
    memories.delete_exemplars(conn, version.number)
    versions.delete_version(conn, version.number)
    return True


def free_dead_items(
    vocabularies: Vocabularies, signals: Signals, index: Index, settings: RetentionSettings, version: int
) -> Array:
    """Free the rows of items without an event for `keep_items`, once there are enough to be worth a sweep.

    An item that the catalogue offers, now or later, stays.
    """
    trend = signals.trend
    if not settings.keep_items:
        return np.zeros(0, np.int64)
    dead = np.flatnonzero(trend.known() & (trend.last_seen() < trend.clock - settings.keep_items))
    dead = dead[signals.content.offered_until(dead) <= trend.clock]
    if not len(dead) or len(dead) < _DEAD_SHARE * trend.known().sum():
        return dead[:0]
    signals.content.forget(dead)
    vocabularies.free_items(dead, version)
    index.update(dead)
    signals.drop(dead)
    return dead
