"""Attributes are the catalogue's columns beyond the standard ones. This is how their values get one type.

Each value is kept as a cell: a letter for its form, what it was read as, a colon, and its text as it was written.
`n3.50:3,50` is a number, and the reading is left out where it equals the text. An attribute's type follows from the
forms of all its stored values, so it does not depend on their order, and a change of type loses nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import polars as pl

from freshrec.pipeline.data.ids import BLANKS

MAX_ATTRIBUTES = 1000
ELEMENT_SEPARATOR = "\x1f"
FLAG_WORDS = dict.fromkeys(("true", "t", "yes", "y"), "1") | dict.fromkeys(("false", "f", "no", "n"), "0")

type AttributeType = Literal["number", "text", "flag", "time", "list"]

ATTRIBUTE_DTYPES: Mapping[AttributeType, pl.DataType] = {
    "number": pl.Float64(),
    "text": pl.String(),
    "flag": pl.Boolean(),
    "time": pl.Datetime("us", "UTC"),
    "list": pl.List(pl.String),
}


class Form(StrEnum):
    """What one value looks like by itself. The letters are stored. An amount of money has its currency sign instead."""

    NUMBER = "n"
    BIT = "b"  # 0 or 1: a number among numbers, and a flag among flags.
    UNCLEAR_NUMBER = "u"  # 1,234, where nothing shows whether it is a fraction. It counts as text.
    MARKED_NUMBER = "q"  # 3 kg, 15% or (12). It counts as text.
    FLAG = "f"
    TIME = "t"
    DAY_FIRST = "d"  # 25/12/2024
    MONTH_FIRST = "m"  # 12/25/2024
    EITHER_FIRST = "e"  # 01/02/2024. Its reading is both times, the day-first one before the other.
    ARRAY = "a"
    BARS = "l"  # red|blue
    TEXT = "s"
    PROSE = "p"  # Too long for an element of a list, so a bar in this attribute is only punctuation.


_NUMBERS = {Form.NUMBER, Form.BIT}
_FLAGS = {Form.FLAG, Form.BIT}
_TIMES = {Form.TIME, Form.DAY_FIRST, Form.MONTH_FIRST, Form.EITHER_FIRST}


@dataclass(frozen=True)
class Attribute:
    name: str
    counts: Mapping[str, int]
    """How many items have a value of each form. No count is zero."""

    @property
    def currencies(self) -> set[str]:
        return {form for form in self.counts if form not in Form}

    @property
    def type(self) -> AttributeType:
        forms = set(self.counts)
        if forms <= _NUMBERS | self.currencies:
            return "number" if len(self.currencies) <= 1 else "text"
        if forms <= _FLAGS:
            return "flag"
        if forms <= _TIMES:
            orders = len(forms & {Form.DAY_FIRST, Form.MONTH_FIRST})
            return "time" if orders == 1 or forms == {Form.TIME} else "text"
        is_list = Form.ARRAY in forms or (Form.BARS in forms and Form.PROSE not in forms)
        return "list" if is_list else "text"

    def reads_like(self, other: Attribute) -> bool:
        """Whether the two give every cell the same value."""
        same_order = (Form.MONTH_FIRST in self.counts) == (Form.MONTH_FIRST in other.counts)
        return self.type == other.type and (self.type != "time" or same_order)

    def values(self, cell: pl.Expr) -> pl.Expr:
        """The cells as values of this attribute's type."""
        parts = cell.str.slice(1).str.splitn(":", 2)
        reading, text = parts.struct[0], parts.struct[1]
        number = pl.when(reading == "").then(text).otherwise(reading).cast(pl.Float64, strict=False)
        match self.type:
            case "number":
                return number
            case "flag":
                return number == 1
            case "time":
                micros = reading.str.split("/").list.get(-1 if Form.MONTH_FIRST in self.counts else 0)
                return micros.cast(pl.Int64, strict=False).cast(ATTRIBUTE_DTYPES["time"])
            case "list":
                separated = text.str.replace_all("|", ELEMENT_SEPARATOR, literal=True)
                joined = pl.when(cell.str.starts_with(Form.ARRAY)).then(text).otherwise(separated)
                element = pl.element().str.strip_chars(BLANKS)
                return joined.str.split(ELEMENT_SEPARATOR).list.eval(element.filter(element != ""))
            case "text":
                return text

    @property
    def note(self) -> str | None:
        """Why this is text, if most of its values look like something else."""
        if self.type != "text":
            return None
        if set(self.counts) <= _TIMES:
            return (
                f"{self.name} is text, because its dates do not settle whether the day or the month comes first. "
                "Load them again with --time-format day-first or month-first."
            )
        numbers = _NUMBERS | self.currencies
        misfits = set(self.counts) - numbers
        if not misfits:
            return (
                f"{self.name} is text, because it mixes the currencies {' and '.join(sorted(self.currencies))}. "
                "Give the currency a column of its own."
            )
        if Form.MARKED_NUMBER in misfits and misfits <= {Form.MARKED_NUMBER, Form.UNCLEAR_NUMBER}:
            return (
                f"{self.name} is text, because it has numbers with a unit or a mark, such as 3 kg, 15% or (12). "
                "For a number, write the figure alone, with any minus sign in front."
            )
        if misfits == {Form.UNCLEAR_NUMBER}:
            return (
                f"{self.name} is text, because a value such as 1,234 or 1.234 could be a fraction or over a thousand. "
                "Write it with no mark between thousands, or a fraction with a fourth decimal."
            )
        total = sum(self.counts.values())
        for noun, forms in (("a number", numbers), ("a flag", _FLAGS), ("a time", _TIMES)):
            others = sum(count for form, count in self.counts.items() if form not in forms)
            if 2 * others < total:
                verb = "is" if others == 1 else "are"
                return f"{self.name} is text, because {others:,} of its {total:,} values {verb} not {noun}."
        return None
