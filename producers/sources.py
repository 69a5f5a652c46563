"""An input that has been opened, whatever its format."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from freshrec.pipeline.ingestion.parser.rows import RawRows
from freshrec.producers.parts import EmptyInputError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputFile:
    format: str
    columns: dict[str, str]
    """The column that is used for each field."""
    chunks: Callable[[], Iterator[RawRows]]
    """Reads the file from its start, at each call."""
    sample: pl.Series
    """Its first lines or cells, as text."""


def open_all[Given, Opened](open_one: Callable[[Given], Opened], inputs: Iterable[Given]) -> list[Opened]:
    """Leave out the empty inputs, unless all are empty: an export in several files often has some."""
    opened, empty = [], []
    for one in inputs:
        try:
            opened.append(open_one(one))
        except EmptyInputError as error:
            empty.append(str(error))
    if empty and not opened:
        raise EmptyInputError(empty[0])
    if empty:
        _log.warning(f"{empty[0]} Skipped for having no rows: {len(empty):,} of {len(empty) + len(opened):,} files.")
    return opened
