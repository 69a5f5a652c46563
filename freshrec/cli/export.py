"""The command that writes the live version's output to a file."""

from pathlib import Path
from typing import Annotated, Any

import typer

import freshrec
from freshrec.cli.answers import PANEL, report_unmatched
from freshrec.cli.app import Json, command
from freshrec.cli.output import show, show_json
from freshrec.cli.request import with_request
from freshrec.pipeline.settings import Settings


@command(PANEL, answers=True)
@with_request
def export(
    settings: Settings,
    options: dict[str, Any],
    file: Annotated[Path, typer.Argument(help="Its name ends in .parquet or .csv.")],
    what: Annotated[str, typer.Option(help="lists, items or interests (vectors), or log (of shelves).")] = "lists",
    as_json: Json = False,
) -> None:
    """Write a list for every user, the vectors of items or interests, or the lists that shelves served."""
    with freshrec.Freshrec(settings) as rec:
        rows = rec.export(file, what, **options)
        report_unmatched(rec, options)
    if as_json:
        show_json({"rows": rows})
    else:
        show(f"Wrote {rows:,} rows to {file}.")
