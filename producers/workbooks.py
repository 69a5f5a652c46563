"""A sheet of an Excel workbook as tab-separated text, so that one set of rules finds its header and reads its cells."""

import csv
import logging
import warnings
import zipfile
import zlib

import openpyxl

from freshrec.pipeline.errors import FreshrecError
from freshrec.producers.parts import Part

# A damaged sheet raises SyntaxError, from the XML parser.
_UNREADABLE = (OSError, LookupError, ValueError, TypeError, SyntaxError, zipfile.BadZipFile, zlib.error)
_log = logging.getLogger(__name__)


def sheet_as_text(part: Part, name: str | None) -> Part:
    """The named sheet, or else the first that is not hidden. Its rows are read one by one."""
    text = part.temporary()
    try:
        # openpyxl warns of the styles and extensions that it skips.
        with part.path.open("rb") as file, text.path.open("w", newline="") as target, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            shown = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if name and name not in book.sheetnames:
                raise FreshrecError(f"{part.shown} has no sheet {name!r}. Its sheets: {', '.join(shown)}.")
            if not name and shown[1:]:
                _log.warning(
                    f"{part.shown}: only the sheet {shown[0]} is read. For {' or '.join(shown[1:])}, give --sheet."
                )
            sheet, writer, width = book[name or shown[0]], csv.writer(target, csv.excel_tab), 0
            sheet.reset_dimensions()  # Some programs state too few rows.
            for row in sheet.iter_rows(values_only=True):
                # A sheet leaves out a row's last cells if they are empty.
                width = max(width, len(row))
                writer.writerow([*row, *[None] * (width - len(row))] if row else [])
    except _UNREADABLE as error:
        raise FreshrecError(
            f"{part.shown} is not a sound xlsx workbook, or is an archive in an archive ({error}). "
            "Save it as xlsx or CSV, or unpack it."
        ) from None
    return text
