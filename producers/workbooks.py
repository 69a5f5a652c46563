"""A sheet of an Excel workbook as tab-separated text, so that one set of rules finds its header and reads its cells."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import openpyxl

from freshrec.pipeline.errors import FreshrecError
from freshrec.producers.parts import Part

# A damaged sheet raises SyntaxError, from the XML parser.
_UNREADABLE = (OSError, LookupError, ValueError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error)


def sheets_as_text(part: Part, name: str | None) -> Iterator[tuple[Part, list[str]]]:
    """The named sheet, or else each that is not hidden, with the names of the sheets that this leaves unread."""
    try:
        with part.path.open("rb") as file:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of the styles that it skips.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if name and name not in book.sheetnames:
                raise FreshrecError(f"{part.shown} has no sheet {name!r}. Its sheets: {', '.join(shown)}.")
            for title in [name] if name else shown:
                text = replace(part.temporary(), shown=f"{part.shown} (sheet {title})")
                _write(book[title], text.path)
                yield text, [] if name else [other for other in shown if other != title]
    except _UNREADABLE as error:
        raise FreshrecError(
            f"{part.shown} is not a sound xlsx workbook, or is an archive in an archive ({error}). "
            "Save it as xlsx or CSV, or unpack it."
        ) from None


def _write(sheet: Any, path: Path) -> None:
    """Row by row, so that memory does not follow the sheet's size."""
    sheet.reset_dimensions()  # Some programs state too few rows.
    with path.open("w", encoding="utf-8", newline="") as target:
        writer, width = csv.writer(target, csv.excel_tab), 0
        for row in sheet.iter_rows(values_only=True):
            # A sheet leaves out a row's last cells if they are empty.
            width = max(width, len(row))
            writer.writerow([*row, *[None] * (width - len(row))] if row else [])
