"""Open a file of any supported format as chunks of unchecked rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, require_columns
from freshrec.pipeline.ingestion.parser.frames import flatten, frame_rows, rows_at_once
from freshrec.pipeline.ingestion.parser.records import record_layouts, record_rows
from freshrec.pipeline.ingestion.parser.rows import PROBLEM, RawRows
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers import lines as text_lines
from freshrec.producers.delimited import Table, table_rows
from freshrec.producers.headers import find_table

PARQUET_CHUNK_ROWS = 200_000
_FORMAT_NAMES = {",": "CSV", "\t": "tab-separated text"}


@dataclass(frozen=True)
class InputFile:
    format: str
    columns: dict[str, str]
    """The column that is used for each field."""
    chunks: Callable[[], Iterator[RawRows]]
    """Reads the file from its start, at each call."""


def open_source(
    path: Path,
    kind: Kind,
    settings: ReadingSettings,
    find_layout: Callable[[pl.DataFrame, Kind, ReadingSettings], Table] = find_table,
) -> InputFile:
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise FreshrecError(f"{path} {problem}. Give the path of a CSV, JSON lines or Parquet file.")
    with _explained(path):
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PK\x03\x04":
            raise FreshrecError(f"{path} is a workbook or a zip archive. Save it as CSV in UTF-8, or unpack it.")
        if magic == b"PAR1":
            return _open_parquet(path, kind, settings)
        head = text_lines.read_head(path)
        starts = head["text"].str.strip_chars_start()
        if starts.str.contains(r"^\[\s*(\{|\]|$)")[0]:
            raise FreshrecError(f"{path} is a JSON array. Write one object a line, as `jq -c '.[]'` does.")
        if starts[0].startswith("{") or 2 * starts.str.starts_with('{"').sum() >= head.height:
            return _open_json_lines(path, head, kind, settings)
        table = find_layout(head, kind, settings)
        return InputFile(
            _FORMAT_NAMES.get(table.separator, f"text separated by {table.separator!r}"),
            {field: table.header[at] if table.header else f"column {at + 1}" for field, at in table.columns.items()},
            partial(table_rows, path, table),
        )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        raise ColumnError(f"{path}: {error}") from None
    except OSError as error:
        raise FreshrecError(f"Cannot read {path}: {error.strerror or error}.") from None


def _open_parquet(path: Path, kind: Kind, settings: ReadingSettings) -> InputFile:
    def read(offset: int, count: int) -> pl.DataFrame:
        try:
            return pl.scan_parquet(path.resolve(), glob=False).slice(offset, count).collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise FreshrecError(f"{path} is not a sound Parquet file ({error}). Export it again.") from None

    def chunks() -> Iterator[RawRows]:
        offset, count = 0, min(PARQUET_CHUNK_ROWS, rows_at_once(first)) if kind.has_attributes else PARQUET_CHUNK_ROWS
        while (frame := read(offset, count)).height:
            yield frame_rows(frame, kind, settings, path.name, offset + 1)
            offset += frame.height

    first = flatten(read(0, 1))
    try:
        found = require_columns(first.columns, kind, settings)
    except ColumnError as error:
        raise ColumnError(f"{error}\nIts columns: {', '.join(first.columns)}") from None
    return InputFile("Parquet", {field: first.columns[index] for field, index in found.items()}, chunks)


def _open_json_lines(path: Path, head: pl.DataFrame, kind: Kind, settings: ReadingSettings) -> InputFile:
    def parse(lines: pl.DataFrame) -> RawRows:
        numbers = lines["line"]
        return record_rows(_values(lines), lambda index: f"{path.name}:{numbers[index]}", kind, settings)

    def chunks() -> Iterator[RawRows]:
        for block in text_lines.read_lines(path, text_lines.BLOCK_CHARS):
            yield parse(block.filter(text_lines.is_filled()))

    columns = dict(pair for layout in record_layouts(_values(head), kind, settings) for pair in layout)
    optional = {"user_id"} if settings.session_as_user else set()
    missing = [field for field in kind.fields if field.required and field.name not in columns.keys() | optional]
    if missing:
        names = ", ".join(field.name for field in missing)
        flag = ",".join(f"{field.key}=…" for field in missing)
        problem = f"no field found for {names}; give names or dotted paths with --columns {flag}"
        if not columns and PROBLEM in (fields := parse(head).fields) and fields[PROBLEM][0]:
            problem = f"{fields[PROBLEM][0]} (each line must be one whole object)"
        raise ColumnError(f"{problem}\nLine {head['line'][0]} is: {head['text'][0][:300]}")
    return InputFile("JSON lines", columns, chunks)


def _values(lines: pl.DataFrame) -> list[bytes]:
    # NUL stands for a byte that was not UTF-8. Put one back, so that the reject says so.
    values: list[bytes] = lines["text"].cast(pl.Binary).to_list()
    for index in lines["text"].str.contains("\0", literal=True).arg_true():
        values[index] = values[index].replace(b"\0", b"\xff")
    return values
