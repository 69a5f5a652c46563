"""Which tasks the next refresh takes, and what becomes of those that fail."""

from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import Connection

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.learning import LearningSettings, recorded_settings
from freshrec.pipeline.settings.units import HOUR, SECOND, wall_clock
from freshrec.pipeline.store.tasks import Task, record_failure, set_aside, tasks_after
from freshrec.pipeline.store.versions import Live, Version, list_versions, live_version, read_live
from freshrec.pipeline.updates import UPDATES
from freshrec.pipeline.versions.recipes import check_needs, must_rebuild, settle_recipe

_FIRST_PAUSE = 10 * SECOND


@dataclass(frozen=True)
class Job:
    """All that one refresh needs to know. It holds no secret, because it is sent to the other ranks."""

    settings: LearningSettings
    window: int
    live: Live
    parent: Version | None
    """The live version."""
    tasks: list[Task]
    """Consecutive tasks that the live version does not cover, the first and last of them not set aside."""
    last: Task
    """The last task that the new version will cover."""
    scores_live: bool
    """Whether the live version is scored on the tasks, and the candidate compared with it. Not so in a rebuild."""

    @property
    def start(self) -> int:
        return self.tasks[0].start

    @property
    def ancestor(self) -> Version | None:
        """The version that learning goes on from; None to train from nothing."""
        return self.parent if self.scores_live and not UPDATES[self.settings.update].retrains else None


def next_job(conn: Connection, settings: LearningSettings, window: int, until: int | None = None) -> Job | None:
    """The job for the tasks that are due and end by `until`, or for a rebuild if the settings call for one."""
    live, parent, settings = read_live(conn), live_version(conn), settle_recipe(conn, settings)
    if live.held:
        raise FreshrecError(f"Version {live.version} is held after a rollback. Run `freshrec release` to learn again.")
    if parent is None or must_rebuild(parent, settings):
        if parent and live.newest > parent.number and _was_refused(conn, live.newest, settings):
            raise FreshrecError(
                f"Version {live.newest}, rebuilt for the changed settings, was refused. "
                "Change them, or run `freshrec retrain`."
            )
        return rebuild_job(conn, settings, window, until)
    uncovered = tasks_after(conn, parent.last_task)
    if not (due := _due(uncovered, until)):
        return None
    if due[0].attempts:
        # Halving what failed finds the one bad window in a backlog, and learns the good ones.
        failed = list(takewhile(lambda task: task.attempts >= due[0].attempts, due))
        due = failed[: max(1, len(failed) // 2)]
    return Job(settings, window, live, parent, _spanning(uncovered, due), due[-1], scores_live=True)


def rebuild_job(conn: Connection, settings: LearningSettings, window: int, until: int | None = None) -> Job | None:
    """The job that trains from nothing on every task that ends by `until`; None if there is no task."""
    live, parent, settings = read_live(conn), live_version(conn), settle_recipe(conn, settings)
    covered = parent.last_task if parent else 0
    recent = tasks_after(conn, covered - 1)
    due = _due([task for task in recent if task.id > covered], until)
    if not due and not parent:
        return None
    check_needs(conn, settings)
    return Job(settings, window, live, parent, _spanning(recent, due), due[-1] if due else recent[0], scores_live=False)


def must_wait(conn: Connection) -> bool:
    """Whether a rollback holds the live version, or the next task has failed and its pause is not over."""
    parent = live_version(conn)
    due = _due(tasks_after(conn, parent.last_task if parent else 0), None)
    return read_live(conn).held or (bool(due) and (due[0].retry_at or 0) > wall_clock())


def _due(tasks: list[Task], until: int | None) -> list[Task]:
    return [task for task in tasks if not task.set_aside and (until is None or task.end <= until)]


def _spanning(tasks: list[Task], due: list[Task]) -> list[Task]:
    """From the first due task to the last, with those between them that were set aside."""
    return [task for task in tasks if due and due[0].id <= task.id <= due[-1].id]


def _was_refused(conn: Connection, number: int, settings: LearningSettings) -> bool:
    return any(
        one.number == number
        and one.verdict == "refused"
        and recorded_settings(one.settings).record() == settings.record()
        for one in list_versions(conn)
    )


def record_refusal(conn: Connection, job: Job, reason: str) -> None:
    """A refused task is retried once, by itself, and then set aside."""
    ids, reason = [task.id for task in job.tasks if not task.set_aside], f"refused by the gate: {reason}"
    if not job.scores_live:
        record_failure(conn, ids, reason, _retry_at(job))
    elif len(ids) == 1 and job.last.attempts:
        set_aside(conn, ids, reason)
    else:
        record_failure(conn, ids, reason, None)


def record_error(conn: Connection, job: Job, error: Exception) -> None:
    """An error may be the machine's fault and not the events', so only an operator sets such a task aside."""
    # A plain error names its own cause, such as a damaged version. After a rollback or another process's
    # refresh, what this one was reading may have been deleted. Neither is the tasks' doing.
    if isinstance(error, FreshrecError) or read_live(conn).fence != job.live.fence:
        return
    ids = [task.id for task in job.tasks if not task.set_aside]
    record_failure(conn, ids, f"{type(error).__name__}: {error}"[:500].replace("\0", ""), _retry_at(job))


def _retry_at(job: Job) -> int:
    return wall_clock() + min(_FIRST_PAUSE << min(job.last.attempts, 20), HOUR)
