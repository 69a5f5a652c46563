"""The state of a store at a glance."""

from dataclasses import dataclass

from sqlalchemy import Connection

from freshrec.pipeline.ingestion.windows import watermark
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.dialects import database_size
from freshrec.pipeline.store.events import count_events, newest_batch, time_range
from freshrec.pipeline.store.memories import Exclusion, read_exclusions
from freshrec.pipeline.store.rejects import count_rejects
from freshrec.pipeline.store.senders import PartitionStatus, partition_status, read_senders
from freshrec.pipeline.store.tasks import TaskCounts, count_tasks, last_task, tasks_after
from freshrec.pipeline.store.versions import live_version, read_live
lazy from freshrec.pipeline.training.triggers import next_run


@dataclass(frozen=True)
class Status:
    """Times are microseconds since the Unix epoch."""

    events: int
    rejects: int
    newest_event: int | None
    watermark: int | None
    """The event time up to which windows may close."""
    live_version: int | None
    live_since: int | None
    covered_until: int | None
    held: bool
    tasks: TaskCounts
    task_error: str | None
    lag: int
    partitions: list[PartitionStatus]
    exclusions: list[Exclusion]
    database_bytes: int
    checkpoint_bytes: int
    next_refresh: int | None
    """None while nothing waits to be learned, or while it waits for an operator or for later events."""
    next_refresh_note: str


def read_status(conn: Connection, settings: Settings) -> Status:
    version, held, partitions = live_version(conn), read_live(conn).held, partition_status(conn)
    covered, stored, last = version.last_task if version else 0, time_range(conn), last_task(conn)
    waiting = next((task for task in tasks_after(conn, covered) if not task.set_aside), None)
    now, due = wall_clock(), None
    if held:
        note = "held after a rollback; run `freshrec release`"
    elif waiting:
        due, note = max(now, waiting.retry_at or 0), "a task is waiting for `schedule` or `refresh`"
    elif stored is None or (last and stored[1] < last.end and last.batch == newest_batch(conn)):
        note = "after new events arrive"
    elif read_senders(conn):
        due = max(now, (stored[1] // settings.window + 1) * settings.window + settings.lateness)
        note = "when the open window closes"
    else:
        note = "at the next `refresh`; `refresh --flush` includes the last, open window"
    return Status(
        events=count_events(conn),
        rejects=count_rejects(conn),
        newest_event=stored[1] if stored else None,
        watermark=watermark(conn, settings, now),
        live_version=version.number if version else None,
        live_since=version.created_at if version else None,
        covered_until=version.cutoff.end if version else None,
        held=held,
        tasks=count_tasks(conn, covered),
        task_error=waiting.error if waiting else None,
        lag=sum(partition.lag for partition in partitions),
        partitions=partitions,
        exclusions=read_exclusions(conn),
        database_bytes=database_size(conn),
        checkpoint_bytes=version.checkpoint.snapshot_size + version.checkpoint.deltas_size if version else 0,
        next_refresh=_on_schedule(due, settings),
        next_refresh_note=note,
    )


def _on_schedule(due: int | None, settings: Settings) -> int | None:
    if due is None or settings.cron is None:
        return due
    return next_run(settings, due)
