"""Results go to standard output; progress, notes and logs to standard error."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from freshrec.formatting import cell
from freshrec.logs import start_logging
from freshrec.pipeline import progress
from freshrec.pipeline.settings.operating import LogSettings

# Ids and titles are users' text: neither markup nor terminal control codes in them may act.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def show(text: str = "") -> None:
    print(_CONTROL.sub("\ufffd", text), flush=True)


def say(text: str) -> None:
    print(_CONTROL.sub("\ufffd", text), file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    print(msgspec.json.encode(value).decode())


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    table, rows = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False), list(rows)
    for place, name in enumerate(columns):
        numeric = any(isinstance(row[place], int | float) for row in rows)
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_CONTROL.sub("\ufffd", cell(value)) for value in row))
    width = None if sys.stdout.isatty() else 200
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def showing_progress(settings: LogSettings) -> Iterator[None]:
    start_logging(settings)
    if not sys.stderr.isatty():
        yield
        return
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bars = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())

    def display(steps: Iterable[Any], label: str) -> Iterator[Any]:
        task = bars.add_task(label, total=len(steps) if isinstance(steps, Sized) else None)
        bars.start()
        try:
            for step in steps:
                yield step
                bars.advance(task)
        finally:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()

    token = progress.display.set(display)
    try:
        yield
    finally:
        progress.display.reset(token)
        if bars.live.is_started:
            bars.stop()
