"""Commands that show what shelves' lists led to."""

from typing import Annotated

import typer

import freshrec
from freshrec.cli.app import Json, command
from freshrec.cli.output import say, show, show_json, show_table
from freshrec.pipeline.settings import Settings
lazy from freshrec.pipeline.experiments.reports import Report

PANEL = "Measure"
_OF_LISTS = ("lists", "click_rate", "goal_rate", "value")


@command(PANEL)
def shelves(settings: Settings, as_json: Json = False) -> None:
    """Show each shelf's and arm's lists, users, click rate, goal rate and value, by day."""
    with freshrec.Freshrec(settings) as rec:
        days = rec.shelf_days()
    if as_json:
        return show_json(days)
    if not days:
        return show("No shelf has had a list yet.")
    columns = ("day", "shelf", "experiment", "arm", "users", *_OF_LISTS)
    return show_table(columns, ([getattr(day, name) for name in columns] for day in days))


@command(PANEL)
def experiment(
    settings: Settings, name: Annotated[str, typer.Argument(help="Its name, or its key.")], as_json: Json = False
) -> None:
    """Bring an experiment's figures up to date, and name its winner if there is one."""
    with freshrec.Freshrec(settings) as rec:
        report = rec.experiment(name)
    (show_json if as_json else show_experiment)(report)


def show_experiment(report: Report) -> None:
    if report.description:
        show(report.description)
    columns = ("users", "converted", "conversion", *_OF_LISTS)
    rows = ([name, *(getattr(arm, column) for column in columns)] for name, arm in report.arms.items())
    show_table(["arm", *columns], rows, f"Experiment {report.name} on {report.shelf}{', ended' * (not report.running)}")
    show(report.verdict)
    if report.lost_lists:
        say(f"{report.lost_lists:,} lists were served and could not be logged. They are in none of these figures.")
    if report.other_runs:
        say(f"This name has also had other arms, which are counted apart: {', '.join(report.other_runs)}.")
