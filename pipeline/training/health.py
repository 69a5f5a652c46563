"""The one judgement of whether events arrive, learning keeps up and lists are served.

`status`, the dashboard and the metrics all show it. It is made from the store alone, so any process can make it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from freshrec.pipeline.ingestion.windows import is_late
from freshrec.pipeline.settings.stream import WindowSettings
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, format_span
from freshrec.pipeline.store.heartbeats import DEAD_AFTER, Service, ServiceKind
from freshrec.pipeline.store.senders import POSTED, PartitionStatus, Sender
from freshrec.pipeline.store.tasks import TaskCounts
from freshrec.pipeline.store.versions import Version

CHECKS = ("events", "learning", "serving")

_RECENT = 10 * MINUTE
_LONGEST_QUIET = 3 * HOUR
_MOST_BEHIND = 3  # Windows.
_NAMES_SHOWN = 6
_START_LEARNING = "Start `freshrec schedule`, or run `freshrec refresh`."


@dataclass(frozen=True)
class Check:
    ok: bool
    text: str
    """How things stand, and if that is not well, what to do."""


@dataclass(frozen=True)
class Health:
    ok: bool
    summary: str
    """What is wrong, or else how all three stand."""
    checks: dict[str, Check]


@dataclass(frozen=True)
class Services:
    """The heartbeats, as they stand at `now`."""

    known: Sequence[Service]
    now: int

    def of_kind(self, kind: ServiceKind) -> list[Service]:
        return [one for one in self.known if one.kind == kind]

    def running(self, kind: ServiceKind) -> Service | None:
        return next((one for one in self.of_kind(kind) if one.is_running(self.now)), None)

    def errors(self, kind: ServiceKind) -> Iterator[str]:
        for one in self.of_kind(kind):
            if one.error and self.now - one.seen_at < DAY:
                state = "is failing" if one.is_running(self.now) else "stopped with an error"
                yield f"The {kind} {state}: {one.error.rstrip('.')}."


@dataclass(frozen=True)
class Learning:
    """How far learning has got."""

    live: Version | None
    refused: Version | None
    """The last candidate, if the gate refused it."""
    held: bool
    events: int
    tasks: TaskCounts
    task_error: str | None
    windows_behind: int
    """The whole windows that have passed since the oldest event that is not learned."""


def summarise(events: Check, learning: Check, serving: Check) -> Health:
    checks = dict(zip(CHECKS, (events, learning, serving), strict=True))
    shown = [one for one in checks.values() if not one.ok] or checks.values()
    return Health(all(one.ok for one in shown), " ".join(one.text for one in shown), checks)


def check_events(
    services: Services, senders: Sequence[Sender], partitions: Sequence[PartitionStatus], settings: WindowSettings
) -> Check:
    now = services.now
    troubles = [*services.errors("consumer"), *_sender_troubles(senders, settings, now)]
    troubles += [
        f"Records of {one.topic}[{one.partition}] were lost before they were read: {one.gaps[-1].reason}."
        for one in partitions
        if one.gaps and now - one.gaps[-1].noticed_at < DAY
    ]
    last = max((one.active_at for one in senders if one.active_at and not one.of_items), default=None)
    if last is None:
        return _check(troubles, "No live event has arrived yet.")
    if not troubles and now - last > max(_LONGEST_QUIET, _MOST_BEHIND * settings.window):
        troubles.append(f"No event has arrived for {format_span(now - last)}. Check what sends them.")
    return _check(troubles, f"Events arrive; the last came {format_span(now - last)} ago.")


def _sender_troubles(senders: Sequence[Sender], settings: WindowSettings, now: int) -> Iterator[str]:
    # A topic that has not been read for a day, while other senders go on, was dropped on purpose.
    newest = max((one.checked_at for one in senders), default=now)
    unread = [
        one
        for one in senders
        if one.key != POSTED and now - one.checked_at > DEAD_AFTER and newest - one.checked_at < DAY
    ]
    if unread:
        since = format_span(now - max(one.checked_at for one in unread))
        yield f"No consumer has read {_names(unread)} for {since}. Start `freshrec consume`."
    if rejecting := [one for one in senders if _sends_only_rejects(one, settings, now)]:
        yield f"Only rejects come from {_names(rejecting)}. `freshrec rejects` says why."
    if late := [
        one
        for one in senders
        if one.active_at and now - one.active_at < _RECENT and is_late(one, one.active_at, settings)
    ]:
        gap = format_span(max((one.lead_time or 0) - (one.event_time or 0) for one in late))
        yield f"The times of events from {_names(late)} are {gap} behind the others'. Check that sender's clock."


def _sends_only_rejects(sender: Sender, settings: WindowSettings, now: int) -> bool:
    if sender.read_at is None or now - sender.read_at > _RECENT:
        return False
    return sender.read_at - (sender.active_at or 0) >= settings.idle_after


def _names(senders: Sequence[Sender]) -> str:
    names = ["HTTP or Python" if one.key == POSTED else f"{one.topic}[{one.partition}]" for one in senders]
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def check_learning(services: Services, learning: Learning) -> Check:
    scheduler, tasks = services.running("scheduler"), learning.tasks
    troubles = list(services.errors("scheduler"))
    if learning.held:
        troubles.append("A rollback holds the live version. `freshrec release` lets learning go on.")
    if tasks.failing and not troubles:
        troubles.append(f"Learning fails ({learning.task_error}). `freshrec tasks` lists the tasks, and can skip one.")
    if not troubles:
        troubles += _falling_behind(scheduler, learning) if scheduler else _without_scheduler(services, learning)
    if refused := learning.refused:
        troubles.append(f"The gate refused version {refused.number}: {refused.reason}. `freshrec versions` has more.")
    if learning.live is None:
        fine = (
            "The first window to close will train a version." if learning.events else "There is nothing to learn yet."
        )
    else:
        fine = "Learning keeps up." if scheduler else "Learning is up to date; no scheduler is running."
    return _check(troubles, fine)


def _falling_behind(scheduler: Service, learning: Learning) -> Iterator[str]:
    if learning.tasks.waiting >= _MOST_BEHIND:
        yield f"Learning is behind: {learning.tasks.waiting:,} tasks are waiting. If that lasts, lengthen `window`."
    elif learning.windows_behind >= _MOST_BEHIND and not learning.tasks.waiting and not scheduler.settings.get("cron"):
        yield f"Learning is {learning.windows_behind:,} windows behind, because a sender or a load holds them open."


def _without_scheduler(services: Services, learning: Learning) -> Iterator[str]:
    waiting, behind = learning.tasks.waiting, learning.windows_behind
    if stopped := services.of_kind("scheduler"):
        yield f"The scheduler stopped {format_span(services.now - stopped[0].seen_at)} ago. {_START_LEARNING}"
    elif learning.live is None and learning.events:
        yield "No scheduler is running, so nothing is trained. Start `freshrec schedule`, or run `freshrec retrain`."
    elif waiting:
        yield f"No scheduler is running. Tasks waiting: {waiting:,}. {_START_LEARNING}"
    elif behind >= _MOST_BEHIND:
        yield f"No scheduler is running, and learning is {behind:,} windows behind. {_START_LEARNING}"


def check_serving(services: Services, live: Version | None) -> Check:
    troubles = list(services.errors("server"))
    if services.running("server"):
        return _check(troubles, f"Version {live.number} is serving." if live else "Lists hold what is trending.")
    if lost := [one for one in services.of_kind("server") if not one.stopped and services.now - one.seen_at < DAY]:
        troubles.append(
            f"The server fell silent {format_span(services.now - lost[0].seen_at)} ago. Start `freshrec serve`."
        )
    return _check(troubles, "No server is running.")


def _check(troubles: Sequence[str], fine: str) -> Check:
    return Check(not troubles, " ".join(dict.fromkeys(troubles)) or fine)
