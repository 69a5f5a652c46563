"""A text file, gzipped or not, as numbered lines in blocks of bounded size."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from freshrec.pipeline.data.ids import BLANKS
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser import MAX_RECORD_BYTES

BLOCK_CHARS = 6 * 1024 * 1024
HEAD_LINES = 50
NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"

_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, block_chars: int) -> Iterator[pl.DataFrame]:
    """Frames of `line` (from 1), `text` and `ended`, which is false for a last line with no line break after it.

    A byte that is not UTF-8 becomes NUL, which no row may hold, so it costs its own row and no other. An
    overlong line is cut, but stays over the limit.
    """
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open
    number, rest = 1, ""
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as text:
            while (block := text.read(block_chars)) or rest:
                if not block.isascii():
                    block = _UNDECODED.sub("\0", block)
                whole, newline, rest = (rest + (block or "\n")).rpartition("\n")
                rest = rest[: MAX_RECORD_BYTES + 1]
                if newline:
                    lines = pl.Series("text", [whole]).str.split("\n")[0].alias("text")
                    yield pl.select(line=pl.int_range(number, number + len(lines)), text=lines, ended=bool(block))
                    number += len(lines)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FreshrecError(
            f"{path} is damaged or cut short after line {number - 1} ({error}). Get it again and load it; "
            "rows that are already stored do no harm."
        ) from None


def is_filled(separator: str = "") -> pl.Expr:
    """False for a blank row, which a spreadsheet saves as separators and perhaps quotes."""
    blanks = BLANKS + "\x1a" + (separator and separator + '"')
    return pl.col("text").str.strip_chars_start(blanks) != ""


def read_head(path: Path) -> pl.DataFrame:
    """The first lines that are not blank."""
    head = pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
    for lines in read_lines(path, 64 * 1024):
        head = pl.concat([head, lines.filter(is_filled()).drop("ended")]).head(HEAD_LINES)
        if head.height == HEAD_LINES:
            break
    if head.is_empty():
        raise FreshrecError(f"{path} is empty.")
    if 2 * head["text"].str.contains("\0", literal=True).sum() > head.height:
        raise FreshrecError(f"{path} is {NOT_UTF8}. CSV and JSON lines, gzipped or not, and Parquet can be read.")
    return head
