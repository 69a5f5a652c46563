"""Parquet and Arrow files, a slice at a time."""

from collections.abc import Callable, Iterator

import polars as pl

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, require_columns
from freshrec.pipeline.ingestion.parser.frames import frame_rows, readable_columns, rows_at_once
from freshrec.pipeline.ingestion.parser.rows import RawRows
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.lines import HEAD_LINES
from freshrec.producers.parts import EmptyInputError, Part
from freshrec.producers.sources import InputFile

CHUNK_ROWS = 200_000
MAX_STREAM_BYTES = 256 * 1024 * 1024
_ROWS_OF_LISTS = 10_000  # Each may be many events.


def _scan_stream(part: Part) -> pl.LazyFrame:
    """Polars reads an Arrow stream only whole."""
    if part.path.stat().st_size > MAX_STREAM_BYTES:
        raise FreshrecError(
            f"{part.shown} is an Arrow stream of over {MAX_STREAM_BYTES >> 20} MiB, which would be read whole. "
            "Write it as Parquet or as an Arrow file."
        )
    return pl.read_ipc_stream(part.path).lazy()


COLUMNAR: dict[bytes, tuple[str, Callable[[Part], pl.LazyFrame]]] = {
    b"PAR1": ("Parquet", lambda part: pl.scan_parquet(part.path.resolve(), glob=False, hive_partitioning=False)),
    b"ARRO": ("Arrow", lambda part: pl.scan_ipc(part.path.resolve(), glob=False, hive_partitioning=False)),
    b"\xff\xff\xff\xff": ("Arrow", _scan_stream),
}
"""The name and the reader of each format, by its first four bytes."""


def open_columnar(part: Part, kind: Kind, settings: ReadingSettings) -> InputFile:
    name, scan = COLUMNAR[part.start()[:4]]

    def slices(count: int) -> Iterator[tuple[int, pl.DataFrame]]:
        try:
            offset, table = 0, scan(part)
            while (frame := table.slice(offset, count).collect()).height:
                more = {key: pl.lit(value) for key, value in part.partition.items() if key not in frame}
                yield offset + 1, frame.with_columns(**more)
                offset += frame.height
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise FreshrecError(f"{part.shown} is not a sound {name} file ({error}). Export it again.") from None

    def chunks() -> Iterator[RawRows]:
        count = _ROWS_OF_LISTS if "item_id" in found and first.dtypes[found["item_id"]].is_nested() else CHUNK_ROWS
        for row, frame in slices(min(count, rows_at_once(first)) if kind.has_attributes else count):
            yield frame_rows(frame, kind, settings, part.origin, row)

    if not (start := next(slices(HEAD_LINES), None)):
        raise EmptyInputError(f"{part.shown} is empty.")
    first = readable_columns(start[1], kind, settings)
    try:
        found = require_columns(first.columns, kind, settings)
    except ColumnError as error:
        raise ColumnError(f"{error}\nIts columns: {', '.join(first.columns)}") from None
    texts = first.select(pl.col(pl.String, pl.Categorical).cast(pl.String)).get_columns()
    sample = pl.concat([pl.Series(dtype=pl.String), *texts])
    return InputFile(name, {field: first.columns[index] for field, index in found.items()}, chunks, sample)
