"""Whatever a caller hands over, a path, a table or records, as parsed chunks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import Parsed, ParsedTable, StoredColumns
from freshrec.pipeline.ingestion.parser import parse_frame, parse_graph, parse_item_records, parse_records
from freshrec.pipeline.ingestion.parser.catalogue import check_item_chunks
from freshrec.pipeline.ingestion.parser.columns import items_kind
from freshrec.pipeline.ingestion.parser.frames import frame_rows, rows_at_once
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers import files
from freshrec.producers.sources import open_all
from freshrec.tables import Table, as_frame

type Input = str | PathLike[str] | Table | Sequence[Mapping[str, Any]]
_ROWS_AT_ONCE = 200_000
_ROWS_TO_COMMIT = 500_000
_CHUNKS_TO_COMMIT = 5  # Wide rows keep all of their chunk's text in memory.
_TYPES_COUNTED = 100


def _encodable(value: Any) -> Any:
    if isinstance(value, np.float32 | np.float16):
        return float(str(value))  # 3.49, not 3.490000009536743.
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, pl.Series):
        return value.to_list()
    return value.tolist() if hasattr(value, "tolist") else str(value)


_encoder = msgspec.json.Encoder(enc_hook=_encodable)


def event_chunks(
    sources: Sequence[Input], settings: ReadingSettings, until: int | None = None, types: Counter[str] | None = None
) -> Iterator[Parsed]:
    """Every file is opened first, so that a mistake in the last one stores nothing from the others."""

    def passed_on(chunk: Parsed) -> Parsed:
        events = chunk.events if until is None else chunk.events.filter(pl.col("timestamp") < until)
        if types is not None:
            types.update(dict(events["event_type"].value_counts(sort=True).head(_TYPES_COUNTED).iter_rows()))
        return Parsed(events, chunk.rejects)

    return map(passed_on, chain.from_iterable(open_all(lambda source: _events(source, settings), sources)))


def item_chunks(source: Input, settings: ReadingSettings, stored: StoredColumns) -> Iterator[ParsedTable]:
    if isinstance(source, str | PathLike):
        return files.read_items(Path(source), settings, stored)
    if isinstance(source, Sequence):
        records = [_encoder.encode(record) for record in source]
        return iter([parse_item_records(records, "record {}".format, settings, stored)])
    frame, kind = as_frame(source), items_kind(stored.attribute_keys)
    size = rows_at_once(frame)
    parts = (
        frame_rows(frame.slice(at, size), kind, settings, "table", at + 1) for at in range(0, len(frame) or 1, size)
    )
    return check_item_chunks(parts, settings, stored.vector_length)


def graph_chunks(source: Input, settings: ReadingSettings) -> Iterator[ParsedTable]:
    if isinstance(source, str | PathLike):
        return files.read_graph(Path(source), settings)
    return iter([parse_graph(as_frame(source), settings, "table")])


def _events(source: Input, settings: ReadingSettings) -> Iterator[Parsed]:
    if isinstance(source, str | PathLike):
        return files.read_events(Path(source), settings)
    if isinstance(source, Sequence):
        return iter([parse_records([_encoder.encode(record) for record in source], "record {}".format, settings)])
    parsed = parse_frame(as_frame(source), settings, "table")
    parts = list(parsed.events.iter_slices(_ROWS_AT_ONCE)) or [parsed.events]
    return (Parsed(part, parsed.rejects.clear() if n else parsed.rejects) for n, part in enumerate(parts))


def growing(chunks: Iterator[Parsed]) -> Iterator[Parsed]:
    """Join chunks as a load goes on. A commit rewrites an index page for each of its users, however few their rows."""
    given, waiting = 0, list[Parsed]()
    try:
        for chunk in chunks:
            waiting.append(chunk)
            rows = sum(len(one.events) + len(one.rejects) for one in waiting)
            if rows >= min(given // 4, _ROWS_TO_COMMIT) or len(waiting) == _CHUNKS_TO_COMMIT:
                given, ready, waiting = given + rows, waiting, []
                yield _joined(ready)
    finally:
        if waiting:  # Also what came before the damage in a file.
            yield _joined(waiting)


def _joined(chunks: list[Parsed]) -> Parsed:
    events = pl.concat([one.events for one in chunks], how="diagonal")  # Only some may have a request_id or value.
    return Parsed(events, pl.concat(one.rejects for one in chunks))


def read_ahead(chunks: Iterator[Parsed]) -> Iterator[Parsed]:
    """Parse the next chunk while the database works on this one."""
    with ThreadPoolExecutor(1, "read") as reader:
        coming = reader.submit(next, chunks, None)
        while (parsed := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield parsed
