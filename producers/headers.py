"""Find the separator, the header and the columns of a delimited file from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from freshrec.pipeline.ingestion.parser.attributes import other_columns
from freshrec.pipeline.ingestion.parser.columns import (
    EVENTS,
    ColumnError,
    Kind,
    given_columns,
    known_names,
    plain_name,
    require_columns,
)
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.delimited import SEPARATORS, Table, split_cells, unquote
from freshrec.producers.lines import NOT_TEXT, is_filled

_NUMBER = r"-?[0-9]+([.,][0-9]+)?"
# The files of MovieLens have no header. For each kind: the columns, and what a row looks like.
_MOVIELENS = {
    "events": (
        {"user": "1", "item": "2", "rating": "3", "time": "4"},
        r"[0-9]+\t[0-9]+\t(10|[0-9])([.,][0-9]+)?\t[0-9]{9,10}",
    ),
    "items": ({"item": "1", "title": "2", "categories": "3"}, r"[0-9]+\t.+ \([0-9]{4}\)\t[A-Za-z'|() -]*"),
}


@dataclass(frozen=True)
class _Line:
    separator: str
    number: int
    text: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_table(head: pl.DataFrame, kind: Kind, settings: ReadingSettings, partition: dict[str, str]) -> Table:
    """Raises ColumnError, with the first row and the flag to use, rather than guess."""
    splits = sorted((_split(head, separator) for separator in SEPARATORS), key=_regularity, reverse=True)
    lines = next((lines for lines in splits if lines), None)
    if lines is None:
        raise ColumnError("there are only blank rows")
    given = given_columns(kind, settings)
    known = known_names(kind) | {plain_name(name) for name in given.values() if not name.isdecimal()}

    def names_known(line: _Line) -> int:
        return len(known & set(map(plain_name, line.cells)))

    # A title is a sentence, and splitting it at spaces may well give a column's name.
    by_space = lines[0].separator == " "
    candidates = [line for split in splits for line in split if by_space or line.separator != " "]
    first = max(candidates, key=names_known, default=lines[0])
    by_position = all(given.get(field.key, "").isdecimal() for field in kind.fields if field.required)
    has_header = names_known(first) > (1 if by_position else 0)
    if not has_header:
        # A title fills one cell, or has fewer cells than the rows below it.
        width = _usual_width(lines)
        first = next((x for x in lines if x.filled >= min(2, width) and 2 * len(x.cells) > width), lines[0])
        if not given and _is_movielens(lines, kind):
            settings = settings.model_copy(update={"columns": _MOVIELENS[kind.name][0]})
    try:
        names = first.cells if has_header else first.cells + [""] * (_usual_width(lines) - len(first.cells))
        width = len(names)
        more = {key: value for key, value in partition.items() if plain_name(key) not in map(plain_name, names)}
        names = [*names, *more]
        columns = require_columns(names, kind, settings)
    except ColumnError as error:
        if "\0" in first.text:
            raise ColumnError(f"line {first.number} is {NOT_TEXT}") from None
        shown = ", ".join(f"{index}={cell[:40]!r}" for index, cell in enumerate(first.cells[:40], 1))
        raise ColumnError(f"{error}\nLine {first.number} is: {first.text[:300]}\nIts columns: {shown}") from None
    table = Table(first.separator, first.number, width, columns, None, partition=tuple(more.values()))
    if has_header or _is_unknown_header(names, lines, columns["timestamp" if kind is EVENTS else kind.fields[0].name]):
        others = other_columns(names, columns.values()) if kind.has_attributes else {}
        return replace(table, first_line=first.number + 1, header=names, header_text=first.text, others=others)
    return table


def _split(head: pl.DataFrame, separator: str) -> list[_Line]:
    width = 1 + max(head["text"].str.count_matches(separator, literal=True).mode())
    cells = split_cells(separator, width).list.eval(unquote(pl.element()))
    return [_Line(separator, *row) for row in head.filter(is_filled(separator)).with_columns(cells=cells).rows()]


def _usual_width(lines: list[_Line]) -> int:
    counts = Counter(len(line.cells) for line in lines)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _regularity(lines: list[_Line]) -> float:
    """How many lines this separator splits into the same number of cells."""
    width = _usual_width(lines)
    if width < 2:
        return 0
    # Spaces are in titles and times too: they separate only where nothing else does.
    return 0.5 if lines[0].separator == " " else sum(len(line.cells) == width for line in lines)


def _is_movielens(lines: list[_Line], kind: Kind) -> bool:
    if kind.name not in _MOVIELENS:
        return False
    pattern = _MOVIELENS[kind.name][1]
    return 2 * sum(bool(re.fullmatch(pattern, "\t".join(line.cells))) for line in lines) > len(lines)


def _is_unknown_header(cells: list[str], lines: list[_Line], index: int) -> bool:
    """Whether the first row has a word in a column where the others have digits, and no number anywhere."""
    with_digits = sum(bool(re.search("[0-9]", "".join(line.cells[index : index + 1]))) for line in lines)
    is_word = bool(re.fullmatch("[^0-9]+", cells[index]))
    return is_word and 2 * with_digits >= len(lines) and not any(re.fullmatch(_NUMBER, cell) for cell in cells)
