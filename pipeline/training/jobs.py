"""Which tasks the next refresh takes, and what becomes of those that fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.learning import LearningSettings, recorded_settings
from freshrec.pipeline.settings.units import DAY, HOUR, SECOND, wall_clock
from freshrec.pipeline.store.events import count_events, count_late
from freshrec.pipeline.store.heartbeats import describe_error
from freshrec.pipeline.store.merges import merged_until
from freshrec.pipeline.store.tasks import Task, changed_tasks, read_tasks, record_failure, set_aside, tasks_after
from freshrec.pipeline.store.versions import Live, Version, list_versions, live_version, read_live
from freshrec.pipeline.versions.recipes import check_needs, must_rebuild, settle_recipe

NOISE = "plainly noise"
_FIRST_PAUSE = 10 * SECOND
_BACKFILL_SHARE = 0.25
_BACKFILL_AGE = 2 * DAY


@dataclass(frozen=True)
class Job:
    """All that one refresh needs to know. It holds no secret, because it is sent to the other ranks."""

    settings: LearningSettings
    window: int
    live: Live
    parent: Version | None
    """The live version."""
    tasks: list[Task]
    """Consecutive tasks that the live version does not cover, the last of them not set aside."""
    last: Task
    """The last task that the new version will cover."""
    scores_live: bool
    """Whether the live version is scored on the tasks, and the candidate compared with it. Not so in a rebuild."""
    merged_until: int
    """The time of the last merge that the new version will follow."""
    backfilled: int = 0
    """The events from long before their time that have come since the last training from nothing."""
    judges_noise: bool = False

    @property
    def due(self) -> list[Task]:
        return _due(self.tasks, None)


def next_job(conn: Connection, settings: LearningSettings, window: int, until: int | None = None) -> Job | None:
    """The job for the tasks that are due and end by `until`, or for a rebuild if the settings call for one."""
    live, parent, settings = read_live(conn), live_version(conn), settle_recipe(conn, settings)
    if live.held:
        raise FreshrecError(f"Version {live.version} is held after a rollback. Run `freshrec release` to learn again.")
    if (
        parent is None
        or parent.outdated
        or must_rebuild(parent, settings)
        or changed_tasks(conn, parent.last_task, parent.left_out)
    ):
        if parent and live.newest > parent.number and _was_refused(conn, live.newest, settings):
            raise FreshrecError(
                f"Version {live.newest}, a rebuild, was refused. Change the settings, or run `freshrec retrain`."
            )
        return rebuild_job(conn, settings, window, until)
    uncovered = tasks_after(conn, parent.last_task)
    if not (due := _due(uncovered, until)):
        return None
    if due[0].attempts:
        # Halving what failed finds the one bad window in a backlog, and learns the good ones.
        failed = list(takewhile(lambda task: task.attempts >= due[0].attempts, due))
        due = failed[: max(1, len(failed) // 2)]
    backfilled = _count_backfilled(conn, parent, due[-1])
    # Learning old events on top of new ones would make the model old, so much history calls for a rebuild.
    if backfilled >= _BACKFILL_SHARE * count_events(conn) > 0 and not due[0].attempts:
        return rebuild_job(conn, settings, window, until)
    tasks, judges_noise = _spanning(uncovered, due), settings.gate and not _noise_has_lasted(uncovered, due[0])
    return Job(settings, window, live, parent, tasks, due[-1], True, merged_until(conn), backfilled, judges_noise)


def settings_job(conn: Connection, settings: LearningSettings, window: int) -> Job | None:
    """The job that only records settings, if any that were given differ from the live version's."""
    parent, settings = live_version(conn), settle_recipe(conn, settings)
    if parent is None or settings.record() == recorded_settings(parent.settings).record():
        return None
    (last,) = read_tasks(conn, [parent.last_task])
    backfilled = _count_backfilled(conn, parent, last)
    return Job(settings, window, read_live(conn), parent, [], last, True, merged_until(conn), backfilled)


def rebuild_job(conn: Connection, settings: LearningSettings, window: int, until: int | None = None) -> Job | None:
    """The job that trains from nothing on every task that ends by `until`; None if there is no task."""
    live, parent, settings = read_live(conn), live_version(conn), settle_recipe(conn, settings)
    covered = parent.last_task if parent else 0
    recent = tasks_after(conn, covered - 1)
    uncovered = [task for task in recent if task.id > covered]
    due = _due(uncovered, until)
    if not due and not parent:
        return None
    check_needs(conn, settings)
    tasks, last = _spanning(uncovered, due), due[-1] if due else recent[0]
    return Job(settings, window, live, parent, tasks, last, scores_live=False, merged_until=merged_until(conn))


def must_wait(conn: Connection) -> bool:
    """Whether a rollback holds the live version, or the next task has failed and its pause is not over."""
    parent = live_version(conn)
    due = _due(tasks_after(conn, parent.last_task if parent else 0), None)
    return read_live(conn).held or (bool(due) and (due[0].retry_at or 0) > wall_clock())


def _due(tasks: list[Task], until: int | None) -> list[Task]:
    return [task for task in tasks if not task.set_aside and (until is None or task.end <= until)]


def _spanning(tasks: list[Task], due: list[Task]) -> list[Task]:
    """The tasks up to the last due one, with those that were set aside."""
    return [task for task in tasks if due and task.id <= due[-1].id]


def _count_backfilled(conn: Connection, parent: Version, last: Task) -> int:
    """The events that were days old, or older than the store's first window, when they came."""
    before = min(parent.cutoff.end, max(parent.clock - _BACKFILL_AGE, read_tasks(conn, [1])[0].start))
    return int(parent.running.get("backfilled", [0])[0]) + count_late(conn, parent.cutoff.batch, last.batch, before)


def _noise_has_lasted(uncovered: list[Task], first_due: Task) -> bool:
    """After three windows and a day of noise, this is how the traffic is now, and learning must go on."""
    noise = [task for task in uncovered if task.id < first_due.id and NOISE in (task.error or "")]
    return len(noise) >= 3 and first_due.start - noise[0].start >= DAY


def _was_refused(conn: Connection, number: int, settings: LearningSettings) -> bool:
    return any(
        one.number == number
        and one.verdict == "refused"
        and recorded_settings(one.settings).record() == settings.record()
        for one in list_versions(conn)
    )


def record_refusal(conn: Connection, job: Job, reason: str, noise: Sequence[Task]) -> None:
    """Noise is set aside, and a rebuild is tried again later. Other tasks go into a version with the old weights."""
    reason = f"refused by the gate: {reason}"
    if noise:
        set_aside(conn, [task.id for task in noise], reason)
    elif not job.scores_live:
        record_failure(conn, [task.id for task in job.due], reason, _retry_at(job))


def record_error(conn: Connection, job: Job, error: Exception) -> None:
    """An error may be the machine's fault and not the events', so only an operator sets such a task aside."""
    # A plain error names its own cause, such as a damaged version. After a rollback or another process's
    # refresh, what this one was reading may have been deleted. Neither is the tasks' doing.
    if isinstance(error, FreshrecError) or read_live(conn).fence != job.live.fence:
        return
    record_failure(conn, [task.id for task in job.due], describe_error(error), _retry_at(job))


def _retry_at(job: Job) -> int:
    return wall_clock() + min(_FIRST_PAUSE << min(job.last.attempts, 20), HOUR)
