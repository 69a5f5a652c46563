"""The state of a store at a glance."""

from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from freshrec.pipeline.ingestion.windows import watermark
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.learning import changed_settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.dialects import database_size
from freshrec.pipeline.store.events import count_events, first_time_from, newest_batch, time_range
from freshrec.pipeline.store.heartbeats import Service, read_services
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.memories import Exclusion, read_exclusions
from freshrec.pipeline.store.needs import catalogue_coverage
from freshrec.pipeline.store.rejects import count_rejects
from freshrec.pipeline.store.senders import PartitionStatus, all_senders, partition_status, read_senders
from freshrec.pipeline.store.tasks import ORIGIN, Task, TaskCounts, changed_tasks, count_tasks, last_task, tasks_after
from freshrec.pipeline.store.versions import Version, list_versions, live_version, read_live
from freshrec.pipeline.training.health import (
    Health,
    Learning,
    Services,
    check_events,
    check_learning,
    check_serving,
    summarise,
)
lazy from freshrec.pipeline.training.triggers import next_run


@dataclass(frozen=True)
class Status:
    """Times are microseconds since the Unix epoch."""

    health: Health
    events: int
    rejects: int
    newest_event: int | None
    catalogue_coverage: float | None
    """The share of the newest 10,000 events whose item is in the catalogue; None if there is no event."""
    whole_catalogue: bool
    """Whether only the catalogue's items are served, as after `items --replace`."""
    watermark: int | None
    """The event time up to which windows may close."""
    live_version: int | None
    live_since: int | None
    covered_until: int | None
    settings: dict[str, Any]
    """The live version's learning settings that differ from the defaults."""
    held: bool
    refused_version: int | None
    """The last candidate, if the gate refused it."""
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


def read_status(conn: Connection, settings: Settings, own: Service | None = None) -> Status:
    """`own` is the asking service's heartbeat, which may be newer than the stored one."""
    known = [one for one in read_services(conn) if not own or one.id != own.id]
    services = Services([own, *known] if own else known, now := wall_clock())
    if scheduler := services.running("scheduler"):
        settings = settings.replace(**scheduler.settings)  # It closes the windows, so its settings count.
    mark, partitions, stored = watermark(conn, settings, now), partition_status(conn), time_range(conn)
    reached = min(now, max(stored[1], 0 if scheduler else mark or 0)) if stored else now
    learning = _read_learning(conn, settings, reached)
    version, (due, note) = learning.live, _next_refresh(conn, settings, learning, now)
    if due and not scheduler and not learning.tasks.waiting:
        due, note = None, "when `schedule` or `refresh` is run"
    return Status(
        health=summarise(
            check_events(services, list(all_senders(conn).values()), partitions, settings),
            check_learning(services, learning),
            check_serving(services, version),
        ),
        events=learning.events,
        rejects=count_rejects(conn),
        newest_event=stored[1] if stored else None,
        catalogue_coverage=catalogue_coverage(conn),
        whole_catalogue=read_ledger(conn).whole_catalogue,
        watermark=mark,
        live_version=version.number if version else None,
        live_since=version.created_at if version else None,
        covered_until=version.cutoff.end if version else None,
        settings=changed_settings(version.settings) if version else {},
        held=learning.held,
        refused_version=learning.refused.number if learning.refused else None,
        tasks=learning.tasks,
        task_error=learning.task_error,
        lag=sum(partition.lag for partition in partitions),
        partitions=partitions,
        exclusions=read_exclusions(conn),
        database_bytes=database_size(conn),
        checkpoint_bytes=version.checkpoint.snapshot_size + version.checkpoint.deltas_size if version else 0,
        next_refresh=_on_schedule(due, settings),
        next_refresh_note=note,
    )


def _read_learning(conn: Connection, settings: Settings, reached: int) -> Learning:
    """`reached` is the event time that the senders have come to."""
    version, waiting = live_version(conn), _first_waiting(conn)
    tasks = count_tasks(conn, version.last_task if version else 0)
    if version:  # A task that was restored or set aside after it was covered waits for a rebuild.
        tasks = replace(tasks, waiting=tasks.waiting + len(changed_tasks(conn, version.last_task, version.left_out)))
    last, window = last_task(conn), settings.window
    if last and "window" not in settings.model_fields_set:
        window = max(window, last.end - last.start)
    unlearned = first_time_from(conn, last.end if last else ORIGIN.end)
    return Learning(
        live=version,
        refused=_refused(conn, version),
        held=read_live(conn).held,
        events=count_events(conn),
        tasks=tasks,
        task_error=waiting.error if waiting else None,
        windows_behind=0 if unlearned is None else max(0, reached - unlearned) // window,
    )


def _refused(conn: Connection, live: Version | None) -> Version | None:
    """The last candidate, if it was refused. A version that keeps older weights follows its refused candidate."""
    number = live.number - 1 if live and live.weights_from else read_live(conn).newest
    if live and number == live.number:
        return None
    return next((one for one in list_versions(conn) if one.number == number and one.verdict == "refused"), None)


def _first_waiting(conn: Connection) -> Task | None:
    version = live_version(conn)
    return next((task for task in tasks_after(conn, version.last_task if version else 0) if not task.set_aside), None)


def _next_refresh(conn: Connection, settings: Settings, learning: Learning, now: int) -> tuple[int | None, str]:
    stored, last = time_range(conn), last_task(conn)
    if learning.held:
        return None, "held after a rollback; run `freshrec release`"
    if learning.tasks.waiting:
        waiting = _first_waiting(conn)
        return max(now, (waiting and waiting.retry_at) or 0), "a task is waiting for `schedule` or `refresh`"
    if stored is None or (last and stored[1] < last.end and last.batch == newest_batch(conn)):
        return None, "after new events arrive"
    if read_senders(conn):
        closes = (stored[1] // settings.window + 1) * settings.window + settings.lateness
        return max(now, closes), "when the open window closes"
    return None, "at the next `refresh`; `refresh --flush` includes the last, open window"


def _on_schedule(due: int | None, settings: Settings) -> int | None:
    if due is None or settings.cron is None:
        return due
    return next_run(settings, due)
