"""The one parser for every source.

A source becomes `RawRows` (`records` for JSON, `frames` for tables), which `checks` and `catalogue` split into
clean rows and rejects.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from freshrec.pipeline.data.ids import MAX_ID_BYTES, normalise_id
from freshrec.pipeline.data.schemas import (
    EVENT_SCHEMA,
    GRAPH_SCHEMA,
    ITEM_SCHEMA,
    REJECT_SCHEMA,
    Parsed,
    ParsedTable,
    StoredColumns,
)
from freshrec.pipeline.ingestion.interest import interest
from freshrec.pipeline.ingestion.parser.catalogue import check_graph, check_items
from freshrec.pipeline.ingestion.parser.checks import check_events
from freshrec.pipeline.ingestion.parser.columns import EVENTS, GRAPH, items_kind
from freshrec.pipeline.ingestion.parser.frames import frame_rows
from freshrec.pipeline.ingestion.parser.records import MAX_NESTING, MAX_RECORD_BYTES, record_rows
from freshrec.pipeline.settings.reading import ReadingSettings

__all__ = [
    "EVENT_SCHEMA",
    "GRAPH_SCHEMA",
    "ITEM_SCHEMA",
    "MAX_ID_BYTES",
    "MAX_NESTING",
    "MAX_RECORD_BYTES",
    "REJECT_SCHEMA",
    "Parsed",
    "ParsedTable",
    "interest",
    "normalise_id",
    "parse_frame",
    "parse_graph",
    "parse_item_records",
    "parse_records",
]


@dataclass(frozen=True)
class ParsedRecords(Parsed):
    places: NDArray[np.int64]
    """For each event, the index of its record."""


def parse_records(
    values: Sequence[bytes | None], origin: Callable[[int], str], settings: ReadingSettings
) -> ParsedRecords:
    """Make each JSON record an event or a reject, whatever it holds and whatever else is in the batch.

    A record with a list of items gives one for each. `origin` is called with a record's index, for rejects only.
    """
    rows, rejected = record_rows(values, origin, EVENTS, settings), list[int]()

    def trace(indices: list[int]) -> tuple[Sequence[str], Sequence[str]]:
        rejected.extend(indices)
        return rows.trace(indices)

    parsed = check_events(replace(rows, trace=trace), settings)
    places = np.array(rows.records, np.int64) if isinstance(rows.records, list) else np.arange(len(values))
    return ParsedRecords(parsed.events, parsed.rejects, np.delete(places, rejected))


def parse_item_records(
    values: Sequence[bytes | None], origin: Callable[[int], str], settings: ReadingSettings, stored: StoredColumns
) -> ParsedTable:
    """The same for catalogue rows. More attributes than a catalogue may have raise FreshrecError."""
    rows = record_rows(values, origin, items_kind(stored.attribute_keys), settings)
    return check_items(rows, settings, stored.vector_length)


def parse_frame(frame: pl.DataFrame, settings: ReadingSettings, source: str) -> Parsed:
    """Read events from a table. Origins are `source:row`, from 1. Missing columns raise FreshrecError."""
    return check_events(frame_rows(frame, EVENTS, settings, source), settings)


def parse_graph(frame: pl.DataFrame, settings: ReadingSettings, source: str) -> ParsedTable:
    """Read the edges of a knowledge graph."""
    return check_graph(frame_rows(frame, GRAPH, settings, source))
