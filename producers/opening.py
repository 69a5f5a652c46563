"""Open a file or a folder of any supported format as chunks of unchecked rows."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.columnar import COLUMNAR, open_columnar
from freshrec.producers.delimited import Table, table_rows
from freshrec.producers.headers import find_table
from freshrec.producers.json_files import open_json
from freshrec.producers.lines import HEAD_LINES, TextFile, is_filled
from freshrec.producers.parts import ZIP, EmptyInputError, Part, find_parts
from freshrec.producers.sources import InputFile, open_all
lazy from freshrec.producers.workbooks import sheets_as_text

type FindLayout = Callable[[pl.DataFrame, Kind, ReadingSettings, dict[str, str]], Table]

_FORMAT_NAMES = {",": "CSV", "\t": "tab-separated text"}
_UNSUPPORTED = {
    rb"\xd0\xcf\x11\xe0": "an xls workbook, or one with a password. Save it as xlsx or CSV",
    rb"Obj\x01": "an Avro file. Export it as Parquet or JSON lines",
    rb"ORC[\x00-\x1f]": "an ORC file. Export it as Parquet",
    rb"SQLite format 3": "a SQLite database. Export the table as CSV",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it",
    rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY|\x82SNAPPY": "compressed with LZ4 or Snappy. Unpack it",
    rb"(?s).{257}ustar[\0 ]": "a tar archive in an archive. Unpack it",
}
_log = logging.getLogger(__name__)


def open_source(path: Path, kind: Kind, settings: ReadingSettings, find_layout: FindLayout = find_table) -> InputFile:
    """The files of a folder or an archive are all opened here, and then read as one."""
    with _explained(str(path)):
        parts = find_parts(path, settings.max_expansion)
    files = open_all(lambda part: _open_part(part, kind, settings, find_layout), parts)
    if not files:
        raise EmptyInputError(f"{path} holds no data.")
    formats = " and ".join(dict.fromkeys(file.format for file in files))
    return InputFile(
        f"{len(files):,} files of {formats}" if files[1:] else formats,
        {field: column for file in files for field, column in file.columns.items()},
        lambda: (rows for file in files for rows in file.chunks() if rows.fields.height),
        files[0].sample,
    )


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ColumnError as error:
        raise ColumnError(f"{name}: {error}") from None
    except OSError as error:
        raise FreshrecError(f"Cannot read {name}: {error.strerror or error}.") from None


def _open_part(part: Part, kind: Kind, settings: ReadingSettings, find_layout: FindLayout) -> InputFile:
    with _explained(part.shown):
        start = part.start()
        for magic, what in _UNSUPPORTED.items():
            if re.match(magic, start):
                raise FreshrecError(f"{part.shown} is {what}.")
        if start[:4] in COLUMNAR and not re.match(rb"ARRO(?!W1)", start):
            return open_columnar(part.uncompressed(), kind, settings)
        if start.startswith(ZIP):
            return _open_workbook(part.uncompressed(), kind, settings, find_layout)
        return _open_text(TextFile(part, settings.encoding), kind, settings, find_layout)


def _open_workbook(part: Part, kind: Kind, settings: ReadingSettings, find_layout: FindLayout) -> InputFile:
    """The first sheet that has the columns."""
    problem = None
    for sheet, unread in sheets_as_text(part, settings.sheet):
        try:
            opened = _open_text(TextFile(sheet, "utf-8"), kind, settings, find_layout)
        except ColumnError as error:
            problem = problem or str(error)
            continue
        except EmptyInputError:
            continue
        if unread:
            _log.warning(f"Only {sheet.shown} is read. For {' or '.join(unread)}, give --sheet.")
        return replace(opened, format="Excel workbook")
    raise ColumnError(problem) if problem else EmptyInputError(f"{part.shown} is empty.")


def _open_text(text: TextFile, kind: Kind, settings: ReadingSettings, find_layout: FindLayout) -> InputFile:
    head = text.head()
    if opened := open_json(text, head, kind, settings):
        return opened
    table = find_layout(head, kind, settings, text.part.partition)
    below = head.filter(pl.col("line") >= table.first_line, is_filled(table.separator))
    if below.is_empty() and head.height < HEAD_LINES:
        raise EmptyInputError(f"{text.part.shown} is empty but for its header.")
    return InputFile(
        _FORMAT_NAMES.get(table.separator, f"text separated by {table.separator!r}"),
        {field: table.header[at] if table.header else f"column {at + 1}" for field, at in table.columns.items()},
        partial(table_rows, text, table),
        below["text"],
    )
