"""A text file as numbered lines, in blocks of bounded size."""

import codecs
import io
import logging
import re
from collections.abc import Iterator

import polars as pl
lazy import chardet

from freshrec.pipeline.data.ids import BLANKS
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser import MAX_RECORD_BYTES
from freshrec.producers.parts import DamagedError, EmptyInputError, Part

BLOCK_CHARS = 6 * 1024 * 1024
HEAD_LINES = 50
NOT_TEXT = "not text in the expected encoding; save the file as UTF-8, or give --encoding"

# What Excel writes in Western countries. A few rows do not tell other code pages apart, so the user names those.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_SAMPLE = re.compile(rb"[\x80-\xff].{0,65535}", re.DOTALL)
_UTF8_LETTER = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_UNDECODED = re.compile("[\udc80-\udcff]")
_log = logging.getLogger(__name__)


class TextFile:
    """Without an `encoding`, the first bytes that are not ASCII decide it, wherever in the file they are."""

    def __init__(self, part: Part, encoding: str | None) -> None:
        self.part, self._is_guessed = part, False
        self._encoding = "utf-8-sig" if encoding and codecs.lookup(encoding).name == "utf-8" else encoding

    def blocks(self, size: int) -> Iterator[str]:
        """A byte that the encoding lacks becomes NUL, which no row may hold, so it costs its own row and no other."""
        decoder, newlines = None, io.IncrementalNewlineDecoder(None, translate=True)
        with self.part.open() as file:
            while True:
                block = file.read(size) + file.readline(1024)
                if encoding := self._find_encoding(block):
                    decoder = decoder or codecs.getincrementaldecoder(encoding)("surrogateescape")
                try:
                    text = decoder.decode(block, not block) if decoder else block.decode()
                except UnicodeError:
                    raise FreshrecError(f"{self.part.shown} is cut short, or is {NOT_TEXT}.") from None
                if text := newlines.decode(text if text.isascii() else _UNDECODED.sub("\0", text), not block):
                    yield text
                if not block:
                    return

    def _find_encoding(self, block: bytes) -> str | None:
        if not self._encoding and not block.isascii() and (sample := _SAMPLE.search(block)):
            self._encoding = chardet.detect(sample[0], include_encodings=_ENCODINGS)["encoding"] or "utf-8"
            self._is_guessed = not self._encoding.lower().startswith("utf")
            if self._is_guessed:
                _log.warning(f"{self.part.shown} is read as {self._encoding}. If that is wrong, give --encoding.")
        if self._is_guessed and _UTF8_LETTER.search(block):
            raise FreshrecError(
                f"{self.part.shown} mixes UTF-8 with another encoding. "
                "Give --encoding utf-8, and the rows in the other one become rejects."
            )
        return self._encoding

    def lines(self, block_chars: int) -> Iterator[pl.DataFrame]:
        """Frames of `line` (from 1), `text` and `ended`, which is false for a last line with no line break after it.

        An overlong line is cut, but stays over the limit.
        """
        number, rest, blocks = 1, "", self.blocks(block_chars)
        try:
            while (block := next(blocks, "")) or rest:
                whole, newline, rest = (rest + (block or "\n")).rpartition("\n")
                rest = rest[: MAX_RECORD_BYTES + 1]
                if newline:
                    lines = pl.Series("text", [whole]).str.split("\n")[0].alias("text")
                    yield pl.select(line=pl.int_range(number, number + len(lines)), text=lines, ended=bool(block))
                    number += len(lines)
        except DamagedError as error:
            raise FreshrecError(
                f"{self.part.shown} is damaged or cut short after line {number - 1} ({error.__cause__}). "
                "Get it again and load it; rows that are already stored do no harm."
            ) from None

    def head(self) -> pl.DataFrame:
        """The first lines that are not blank."""
        head = pl.DataFrame(schema={"line": pl.Int64, "text": pl.String})
        for lines in self.lines(64 * 1024):
            head = pl.concat([head, lines.filter(is_filled()).drop("ended")]).head(HEAD_LINES)
            if head.height == HEAD_LINES:
                break
        if head.is_empty():
            raise EmptyInputError(f"{self.part.shown} is empty.")
        if 2 * head["text"].str.contains("\0", literal=True).sum() > head.height:
            raise FreshrecError(f"{self.part.shown} is in no known format, or is {NOT_TEXT}.")
        return head


def is_filled(separator: str = "") -> pl.Expr:
    """False for a blank row, which a spreadsheet saves as separators and perhaps quotes, and for Markdown's fence."""
    blanks = BLANKS + "\x1a`" + (separator and separator + '"')
    return pl.col("text").str.strip_chars_start(blanks) != ""
