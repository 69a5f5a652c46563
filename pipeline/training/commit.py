"""Storing a version. Its checkpoint, its users' rows and the end of its tasks commit together, or not at all."""

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.settings.operating import RetentionSettings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store import memories, versions
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.tasks import tasks_set_aside
from freshrec.pipeline.store.versions import Version
from freshrec.pipeline.training import exemplars, retention
from freshrec.pipeline.training.gate import Verdict
from freshrec.pipeline.training.jobs import Job, record_refusal
from freshrec.pipeline.training.next_version import NextVersion
from freshrec.pipeline.versions import checkpoints
from freshrec.pipeline.versions.users import memory_rows

_USERS_AT_ONCE = 50_000
_EVENTS_AT_ONCE = 500_000


def commit(
    store: Store, job: Job, made: NextVersion, verdict: Verdict, metrics: dict[str, float], keep: RetentionSettings
) -> Version:
    """Raises ConflictError, and stores nothing, if the fence has been raised since the job was chosen."""
    loaded, timelines, number = made.loaded, made.learner.timelines, job.live.newest + 1
    ancestor, signals, index, freed = loaded.version, loaded.signals, loaded.weights.index, made.fresh[:0]
    if verdict.accepted:  # After a refusal the same tables are stored again, with the old weights.
        freed = retention.free_dead_items(loaded.vocabularies, signals, index, keep, number)
    if ancestor and checkpoints.snapshot_due(ancestor.checkpoint):
        index.partition(job.settings, made.learner.rng)  # Replicas build the index anew from a snapshot anyway.
    checkpoint, chunks = checkpoints.pack(loaded.parts, number, ancestor.checkpoint if ancestor else None)
    with store.write() as conn:
        now_live = number if verdict.accepted else job.live.version
        held = job.live.held and not verdict.accepted
        versions.raise_fence(conn, job.live.fence, version=now_live, newest=number, held=held)
        root = ancestor.root if ancestor else number
        users, events = _add_users(conn, made, freed, number, root)
        version = Version(
            number=number,
            created_at=wall_clock(),
            parent=job.live.version,
            root=root,
            skipped=_skipped(conn, ancestor, number),
            first_task=ancestor.last_task + 1 if ancestor else 1,
            last_task=job.last.id,
            cutoff=job.last.cutoff,
            clock=signals.trend.clock,
            events=events,
            settings=loaded.settings.record(),
            metrics=metrics
            | {
                "users": users,
                "excludes_seen": float(signals.excludes_seen),
                "lacks_goal": float(signals.lacks_goal),
            },
            verdict="accepted" if verdict.accepted else "refused",
            reason=verdict.reason,
            checkpoint=checkpoint,
            idle_before=None if keep.keep_users is None else signals.trend.clock - keep.keep_users,
            fence=job.live.fence,
            left_out=[task.id for task in tasks_set_aside(conn) if task.id <= job.last.id],
            weights_from=verdict.weights_from,
            running=made.record.running,
            merged_until=job.merged_until,
        )
        versions.add_version(conn, version, chunks)
        memories.add_exemplars(conn, exemplars.to_rows(made.learner.exemplars, timelines, number))
        if not verdict.accepted:
            record_refusal(conn, job, verdict.reason, verdict.noise)
        retention.prune(conn, keep)
    return version


def _add_users(conn: Connection, made: NextVersion, freed: Array, number: int, root: int) -> tuple[int, int]:
    """Store the rows of the users who have changed. Count those with a new event, and the events that were learned."""
    users = events = 0
    for timelines, fresh, merged in made.slices():
        active = unique(timelines.owner[fresh])
        users, events = users + len(active), events + int((timelines.events.values["muted"][fresh] == 0).sum())
        written = unique(np.concatenate([active, merged]))
        by_events = np.cumsum(timelines.events.lengths[written]) // _EVENTS_AT_ONCE
        by_users = np.arange(len(written)) // _USERS_AT_ONCE
        for some in np.split(written, np.flatnonzero(np.diff(by_events + by_users)) + 1):
            memories.add_memories(conn, memory_rows(timelines.take(some).without(freed), number, root))
    return users, events


def _skipped(conn: Connection, ancestor: Version | None, number: int) -> list[int]:
    """The version numbers since the root that are not ancestors, less those of which nothing is stored any more."""
    if ancestor is None:
        return []
    skipped = {*ancestor.skipped, *range(ancestor.number + 1, number)}
    return sorted(skipped - (memories.unused_numbers(conn, skipped) - {v.number for v in versions.list_versions(conn)}))
