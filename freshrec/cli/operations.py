"""Commands for whoever runs the store."""

import math
from typing import Annotated

import msgspec
import typer

import freshrec
from freshrec.cli.app import Json, command
from freshrec.cli.output import say, show, show_json, show_table
from freshrec.cli.scoreboard import describe_version
from freshrec.formatting import when
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
lazy from freshrec.pipeline.store.needs import EVENTS_LOOKED_AT
lazy from freshrec.pipeline.training.status import Status

PANEL = "Operate"


@command(PANEL)
def status(settings: Settings, as_json: Json = False) -> None:
    """Say whether all is well, and show events, lag, tasks, the live version and its settings."""
    with freshrec.Freshrec(settings) as rec:
        now = rec.status()
    if as_json:
        return show_json(now)
    live = f"{now.live_version}, covering events up to {when(now.covered_until)}" if now.live_version else "none yet"
    tasks = now.tasks
    lines = {
        "healthy" if now.health.ok else "NOT HEALTHY": now.health.summary,
        "store": f"{rec.store.name}, {now.database_bytes / 1e6:,.1f} MB",
        "events": f"{now.events:,}" + (f", the newest at {when(now.newest_event)}" if now.events else ""),
        "rejects": f"{now.rejects:,}",
        "catalogue": _describe_coverage(now),
        "live version": live,
        "settings": ", ".join(f"{name}={value}" for name, value in now.settings.items()) or None,
        "tasks": f"{tasks.total:,}: {tasks.waiting:,} waiting, {tasks.failing:,} failing, "
        f"{tasks.set_aside:,} set aside",
        "last failure": now.task_error,
        "exclusions": "; ".join(_describe_exclusion(*one) for one in now.exclusions) or None,
        "next refresh": ", ".join(filter(None, [when(now.next_refresh), now.next_refresh_note])),
    }
    show("\n".join(f"{name:<13} {value}" for name, value in lines.items() if value is not None))
    if now.partitions:
        rows = [
            [f"{p.topic}[{p.partition}]", p.offset, p.lag, when(p.event_time), when(p.checked_at)]
            for p in now.partitions
        ]
        show_table(["partition", "offset", "lag", "event time", "checked"], rows)
    for gap in (gap for partition in now.partitions for gap in partition.gaps):
        show(
            f"Gap in {gap.topic}[{gap.partition}]: expected offset {gap.expected}, "
            f"resumed at {gap.resumed} ({gap.reason})."
        )
    return None


@command(PANEL)
def versions(settings: Settings, as_json: Json = False) -> None:
    """List the kept versions."""
    with freshrec.Freshrec(settings) as rec:
        kept, live = rec.versions(), rec.status().live_version
    if as_json:
        return show_json([msgspec.to_builtins(version) | {"live": version.number == live} for version in kept])
    if not kept:
        return show("No version yet: there is not enough data, or no refresh has run.")
    rows = (
        [
            f"{v.number}{' (live)' * (v.number == live)}",
            v.parent,
            f"{v.settings['model']}+{v.settings['update']}",
            when(v.cutoff.end),
            v.events,
            v.metrics.get("next_event_recall"),
            v.checkpoint.size // 1000,
            f"{v.verdict}: {v.reason}",
        ]
        for v in kept
    )
    return show_table(["version", "parent", "recipe", "up to", "events", "recall before", "kB", "gate"], rows)


@command(PANEL)
def tasks(
    settings: Settings,
    set_aside: Annotated[list[int] | None, typer.Option(help="Skip this task; may be repeated.")] = None,
    restore: Annotated[list[int] | None, typer.Option(help="Undo that; the next refresh learns it.")] = None,
    as_json: Json = False,
) -> None:
    """List the tasks that wait or were set aside."""
    with freshrec.Freshrec(settings) as rec:
        if set_aside:
            rec.set_aside(set_aside)
        if restore:
            rec.restore(restore)
        found = rec.tasks()
    if as_json:
        return show_json(found)
    rows = [
        [t.id, when(t.end), t.events, "set aside" if t.set_aside else "waiting", t.attempts, t.error] for t in found
    ]
    return show_table(["task", "up to", "events", "state", "failures", "last failure"], rows) if rows else show("None.")


@command(PANEL)
def promote(settings: Settings, number: int) -> None:
    """Make a kept version live, even one that the gate refused. Learning goes on from it."""
    with freshrec.Freshrec(settings) as rec:
        show(f"Version {rec.promote(number).number} is live.")


@command(PANEL)
def rollback(
    settings: Settings, to: Annotated[int | None, typer.Argument(help="By default the live version's parent.")] = None
) -> None:
    """Go back to an earlier version, weights and memories together, and hold it."""
    with freshrec.Freshrec(settings) as rec:
        show(f"Version {rec.rollback(to).number} is live and held. `freshrec release` lets learning go on.")


@command(PANEL)
def release(settings: Settings) -> None:
    """Let learning go on after a rollback."""
    with freshrec.Freshrec(settings) as rec:
        rec.release()
    show("Released. The next refresh learns every task that the live version does not cover.")


@command(PANEL)
def exclude(
    settings: Settings,
    user: Annotated[list[str] | None, typer.Option(help="Leave this user out; may be repeated.")] = None,
    start: Annotated[str | None, typer.Option("--from", help="Leave out events from this time on.")] = None,
    until: Annotated[str | None, typer.Option(help="...and before this time.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Drop all exclusions instead.")] = False,
    rebuild: Annotated[bool, typer.Option("--retrain/--no-retrain", help="Rebuild without them now.")] = True,
) -> None:
    """Leave a bot or a time range out of learning, and rebuild the model, signals and blend without it."""
    with freshrec.Freshrec(settings) as rec:
        if clear and (user or start or until):
            raise FreshrecError("--clear drops all exclusions. Give it alone, then add those that should stay.")
        if clear:
            rec.clear_exclusions()
        else:
            for one in user or (None,):
                rec.exclude(one, start, until)
        show("The exclusions are dropped." if clear else "Those events are left out of all later learning.")
        if rebuild and rec.status().live_version:
            say("Rebuilding; the live version serves until then.")
            show(describe_version(rec.retrain()))


@command(PANEL)
def forget(settings: Settings, user: str, as_json: Json = False) -> None:
    """Erase a user, and the visitors merged into them, from the events, the rejects and every kept version."""
    with freshrec.Freshrec(settings) as rec:
        removed = rec.forget(user)
    if as_json:
        show_json({"events": removed})
    else:
        show(f"Erased {removed:,} events, and all that the kept versions held of this user.")


@command(PANEL)
def migrate(settings: Settings) -> None:
    """Create the schema, or bring it up to this release."""
    with freshrec.Freshrec(settings) as rec:
        show(f"{rec.store.name} {'is now' if rec.store.migrate() else 'was already'} up to date.")


def _describe_coverage(now: Status) -> str | None:
    if now.catalogue_coverage is None:
        return None
    share = math.floor(1000 * now.catalogue_coverage) / 10  # Rounded down, so that 100% means all.
    only = "; only its items are served" * now.whole_catalogue
    return f"covers {share:g}% of the newest {min(now.events, EVENTS_LOOKED_AT):,} events{only}"


def _describe_exclusion(user: str | None, start: int | None, end: int | None) -> str:
    parts = (("user", user), ("from", when(start)), ("until", when(end)))
    return " ".join(f"{name} {value}" for name, value in parts if value)
