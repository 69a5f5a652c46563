"""The long-running commands."""

from functools import partial
from typing import Annotated

import typer

from freshrec import services
from freshrec.cli.app import KAFKA, RECIPE, Json, command
from freshrec.cli.data import summary
from freshrec.cli.output import show, show_json
from freshrec.cli.ranks import run_on_all_ranks
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings

PANEL = "Services"
LISTENING = ("host", "port", "workers")

Start = Annotated[str | None, typer.Option("--from", help="Where a new store starts: earliest, latest or a time.")]


@command(PANEL, *KAFKA, "items_topic", "schema_registry", "columns")
def consume(
    settings: Settings,
    start: Start = None,
    drain: Annotated[bool, typer.Option("--drain", help="Stop at the end of the topic.")] = False,
    as_json: Json = False,
) -> None:
    """Store events and catalogue changes from Kafka, exactly once. Start several to share the partitions."""
    counts = services.consume(settings, services.begin(settings), start=start, drain=drain)
    if as_json:
        show_json(counts)
    else:
        show(summary(counts))


@command(PANEL, *RECIPE, "window", "interval", "cron")
def schedule(settings: Settings) -> None:
    """Close windows as they end, and refresh."""
    # Every rank catches the signals, so that the others finish a refresh that is under way, and stop when rank 0 does.
    run_on_all_ranks(settings, partial(services.schedule, settings, services.begin(settings)))


@command(PANEL, *LISTENING, answers=True)
def serve(settings: Settings) -> None:
    """Answer over HTTP, with the dashboard and metrics."""
    serve_until_stopped(settings)


@command(PANEL, *KAFKA, "items_topic", "schema_registry", *RECIPE, *LISTENING, "window", "interval", "cron", "columns")
def run(settings: Settings, start: Start = None) -> None:
    """Consume, schedule and serve, each in a process of its own. Without --brokers, events come by HTTP."""
    if settings.items_topic and not settings.brokers:
        raise FreshrecError("items_topic needs Kafka. Give --brokers HOST:PORT, or leave it out.")
    parts: list[services.Service] = [services.schedule, services.serve]
    if settings.brokers:
        parts.append(partial(services.consume, start=start))
    services.run_together(settings, parts)


def serve_until_stopped(settings: Settings, *, open_browser: bool = False) -> None:
    services.serve(settings, services.begin(settings), open_browser=open_browser)
