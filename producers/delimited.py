"""CSV and its kin, split into cells.

A stock CSV reader stops at a bad row, or lets one stray quote swallow the rows after it, and cannot say
on which line a row began. So lines are split here, a block at a time, with vectorised patterns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from freshrec.pipeline.data.ids import BLANKS
from freshrec.pipeline.ingestion.parser import MAX_RECORD_BYTES
from freshrec.pipeline.ingestion.parser.rows import MAX_RAW_CHARS, PROBLEM, OtherValues, RawRows
from freshrec.producers import lines as text_lines

# In order of preference, where two fit a file equally well.
SEPARATORS = ("::", "\t", ";", ",", "|", " ")

_ROWS_SAMPLED = 1000
_INSIDE = '(?:[^"]|"")*'
_TEXT = pl.col("text")


@dataclass(frozen=True)
class Table:
    """How a delimited file is laid out."""

    separator: str
    first_line: int
    width: int
    columns: dict[str, int]
    header: list[str] | None
    header_text: str | None = None
    others: dict[int, str] = field(default_factory=dict)
    """The headers of the columns that are kept as attributes, by position."""
    partition: tuple[str, ...] = ()
    """The values that the file's folders give. They count as cells after each row's own."""


def split_cells(separator: str, width: int) -> pl.Expr:
    """The cells of `text`, still in their quotes. `width` is how many a row should have."""
    plain = _TEXT.str.split(separator)
    if separator == "::":  # MovieLens quotes nothing.
        return plain
    quoted = pl.when(_TEXT.str.contains('"', literal=True), ~_is_plain(separator, width)).then(_TEXT + separator)
    cells = quoted.str.extract_all(f'(?:{_pad(separator)}"{_INSIDE}")?[^{separator}]*[{separator}]')
    return pl.coalesce(cells.list.eval(pl.element().str.strip_suffix(separator)), plain)


def unquote(cell: pl.Expr) -> pl.Expr:
    cell = cell.str.strip_chars(BLANKS)
    inside = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    return pl.when(cell.str.contains(f'^"{_INSIDE}"$')).then(inside).otherwise(cell)


def table_rows(text: text_lines.TextFile, table: Table) -> Iterator[RawRows]:
    waiting, rows_are_whole = None, True
    for block in text.lines(text_lines.BLOCK_CHARS):
        block = block.filter(pl.col("line") >= table.first_line)
        block = block if waiting is None else pl.concat([waiting, block])
        records, waiting = _join_quoted(block, table, more=True)
        # Where rows leave out their last, empty cells, a short last row is no sign that the file was cut.
        sample = records.filter(pl.col("ended"), text_lines.is_filled(table.separator))["text"].tail(_ROWS_SAMPLED)
        rows_are_whole &= bool((sample.str.count_matches(table.separator, literal=True) >= table.width - 1).all())
        yield _rows(records, table, text.part.origin, rows_are_whole)
    if waiting is not None and waiting.height:
        yield _rows(_join_quoted(waiting, table, more=False)[0], table, text.part.origin, rows_are_whole)


def _pad(separator: str) -> str:
    return "" if separator == " " else " *"


def _is_plain(separator: str, width: int) -> pl.Expr:
    """Most programs that write tabs quote nothing. So where a line has just enough tabs, no quote hides one."""
    if separator != "\t" or width < 2:
        return pl.lit(False)
    return _TEXT.str.count_matches("\t", literal=True) == width - 1


def _are_rows(first: str, last: str, table: Table) -> bool:
    """Whether the lines that open and close a quote are whole rows, so that the quotes are strays."""
    separator = table.separator

    def is_row(line: str) -> bool:
        if separator == "\t":
            return line.count(separator) >= table.width - 1
        # In a sentence a comma has a space after it. A program that quotes its cells doubles the quotes in them.
        return line.count(separator) - line.count(separator + " ") >= table.width - 1 and '""' not in line

    return table.width > 1 and is_row(first) and is_row(last)


def _join_quoted(block: pl.DataFrame, table: Table, more: bool) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Join the lines of rows that have a line break in quotes. Also gives the lines that wait for `more`."""
    separator = table.separator
    if separator == "::" or not block["text"].str.contains('"', literal=True).any():
        return block.with_columns(unclosed=False), block.clear()
    pad, other, stop = _pad(separator), f"[^{separator}]", f"[{separator}]"
    quoted, bare = f'{pad}"{_INSIDE}"', f'{pad}(?:[^{separator}" ]{other}*)?'
    ends_open = f'^(?:(?:{quoted}(?:[^{separator}"]{other}*)?|{bare}){stop})*{pad}"{_INSIDE}$'
    well_formed = f"^(?:(?:{quoted}{pad}|{bare}){stop})+$"
    opens = block["text"].str.contains(ends_open)
    if not opens.any():
        return block.with_columns(unclosed=False), block.clear()

    texts = block["text"].to_list()
    closers = (~('"' + block["text"]).str.contains(ends_open)).arg_true().to_numpy().astype(np.int64)
    offsets = np.r_[0, np.cumsum(block["text"].str.len_bytes().to_numpy().astype(np.int64) + 1)]
    starts = opens.arg_true().to_numpy().astype(np.int64)
    ends = np.r_[closers, len(texts)][np.searchsorted(closers, starts, side="right")]
    fits = offsets[np.minimum(ends + 1, len(texts))] - offsets[starts] <= MAX_RECORD_BYTES
    # Of several lines that one quote could close, only the first two are tried, which bounds the work.
    fits[2:] &= ends[2:] != ends[:-2]
    starts, ends = starts[fits].tolist(), ends[fits].tolist()
    joined = pl.Series(["\n".join(texts[a : b + 1]) for a, b in zip(starts, ends, strict=True)], dtype=pl.String)
    sound = (joined + separator).str.contains(well_formed)

    unclosed = (opens & ~block.select(_is_plain(separator, table.width)).to_series()).to_numpy().copy()
    keep = np.ones(len(texts), dtype=bool)
    done = len(texts)
    for start, end, text, is_sound in zip(starts, ends, joined, sound, strict=True):
        if keep[start] and end == len(texts) and more:
            done = start
            break
        if keep[start] and end < len(texts) and is_sound and not _are_rows(texts[start], texts[end], table):
            texts[start], unclosed[start], keep[start + 1 : end + 1] = text, False, False
    keep[done:] = False
    records = block.with_columns(text=pl.Series(texts), unclosed=pl.Series(unclosed))
    return records.filter(pl.Series(keep)), block[done:]


def _rows(records: pl.DataFrame, table: Table, name: str, rows_are_whole: bool) -> RawRows:
    records = records.filter(text_lines.is_filled(table.separator))
    has_quotes = table.separator != "::" and records["text"].str.contains('"', literal=True).any()
    too_long = _TEXT.str.len_bytes() > MAX_RECORD_BYTES
    cells = pl.col("cells")
    last_read = max((at for at in (*table.columns.values(), *table.others) if at < table.width), default=0)
    problem = (
        pl.when(too_long)
        .then(pl.lit(f"row is longer than {MAX_RECORD_BYTES} bytes"))
        .when(_TEXT.str.contains("\0", literal=True))
        .then(pl.lit(f"row holds NUL or is {text_lines.NOT_TEXT}"))
        .when(pl.col("unclosed"))
        .then(pl.lit("row has a quote that is never closed"))
        .when(_TEXT.str.strip_prefix("\ufeff") == pl.lit(table.header_text, pl.String))
        .then(pl.lit("row repeats the header"))
        .when(cells.list.len() < min(2, table.width))
        .then(pl.lit(f"row has no {table.separator!r}"))
        .when(cells.list.slice(table.width).list.join("").str.strip_chars(BLANKS + '"') != "")
        .then(pl.lit(f"row has more than {table.width} cells; quote those that hold {table.separator!r}"))
        .when(~pl.col("ended"), cells.list.len() <= last_read, pl.lit(rows_are_whole))
        .then(pl.lit("the file ends in the middle of this row"))
    )
    values = {field: _cell(index, table) for field, index in table.columns.items()}
    split = split_cells(table.separator, table.width) if has_quotes else _TEXT.str.split(table.separator)
    parted = records.with_columns(cells=split)
    fields = parted.select(problem.alias(PROBLEM), **values)
    if has_quotes:
        fields = fields.with_columns(unquote(pl.exclude(PROBLEM)).name.keep())

    def trace(indices: list[int]) -> tuple[list[str], list[str]]:
        bad = records[indices]
        return [f"{name}:{line}" for line in bad["line"]], bad["text"].str.slice(0, MAX_RAW_CHARS).to_list()

    def given() -> pl.DataFrame:
        return parted.select(**{field: _has(index, table) for field, index in table.columns.items()})

    return RawRows(fields, trace, given, _other_values(parted, table, has_quotes) if table.others else None)


def _cell(index: int, table: Table) -> pl.Expr:
    if index >= table.width:
        return pl.repeat(table.partition[index - table.width], pl.len())
    return pl.col("cells").list.get(index, null_on_oob=True)


def _has(index: int, table: Table) -> pl.Expr:
    """Whether a row gives this cell. An empty one at the very end of a file may have been cut off."""
    reached = pl.col("cells").list.len() - (~pl.col("ended") & _TEXT.str.ends_with(table.separator))
    return (reached > index) | (index >= table.width)


def _other_values(parted: pl.DataFrame, table: Table, has_quotes: bool) -> OtherValues:
    rows = parted.with_row_index("row")
    values = pl.concat(
        rows.select("row", has=_has(index, table), header=pl.lit(header), text=_cell(index, table))
        .filter("has")
        .drop("has")
        for index, header in table.others.items()
    )
    return OtherValues(values.with_columns(text=unquote(_TEXT)) if has_quotes else values, table.separator)
