"""Settings for reading events, and for what counts as interest."""

import re
from contextlib import suppress
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator
from pydantic_settings import NoDecode

from freshrec.pipeline.settings.groups import REBUILDS, Group
from freshrec.pipeline.settings.units import HOUR, Duration

DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
SPREADSHEET = "spreadsheet"

COLUMN_KEYS = {
    "events": ("user", "item", "time", "type", "rating", "domain", "session", "request_id", "value"),
    "items": ("item", "title", "categories", "domain", "hidden", "available_from", "available_until", "vector"),
    "graph": ("head", "relation", "tail"),
    "lists": ("user", "item", "time", "rank", "score"),
}
_KEY_SYNONYMS = {
    "user_id": "user",
    "item_id": "item",
    "timestamp": "time",
    "event_type": "type",
    "session_id": "session",
    "category": "categories",
}


class Condition(NamedTuple):
    column: str
    operator: str
    value: str


def parse_row_filter(text: str | None) -> list[Condition]:
    """Read `Quantity > 0 and Country != 'Bosnia and Herzegovina'`."""
    conditions = []
    rest = (text or "").strip()
    while rest:
        found = re.match(
            r"""([^<>=!]+?)\s*(<=|>=|!=|==|=|<|>)\s*('[^']*'|"[^"]*"|[^\s<>=!'"]+)(?:\s+(?i:and)\s+|$)""", rest
        )
        if not found:
            raise ValueError(
                f"cannot read {rest!r}; write comparisons joined by `and`, such as "
                "Quantity > 0 and Country != 'United Kingdom'"
            )
        conditions.append(Condition(found[1].strip("'\""), found[2].replace("==", "="), found[3].strip("'\"")))
        rest = rest[found.end() :]
    return conditions


def _pairs(value: object, example: str) -> object:
    if not isinstance(value, str):
        return value
    pairs = [part.partition("=") for part in value.split(",") if part.strip()]
    found = {key.strip(): text.strip() for key, _, text in pairs}
    if len(found) < len(pairs) or not all(sign for _, sign, _ in pairs):
        raise ValueError(f"write each name once, as in {example}")
    return found


class InterestSettings(Group):
    type_weights: Annotated[dict[str, Annotated[float, Field(ge=0, le=1e6)]], NoDecode, REBUILDS] = Field(
        {},
        description="Interest shown by each event type, as `purchase=3,view=1`; other types count 1, or 0 if "
        "plainly negative.",
    )
    min_rating: Annotated[float | None, REBUILDS] = Field(
        None, description="An event rated below this shows no interest."
    )

    @field_validator("type_weights", mode="before")
    @classmethod
    def _read_weights(cls, value: object) -> object:
        value = _pairs(value, "purchase=3,view=1")
        return {str(k).strip().lower(): v for k, v in value.items()} if isinstance(value, dict) else value


class ReadingSettings(InterestSettings):
    columns: Annotated[dict[str, str], NoDecode] = Field(
        {},
        description="Where each field is when it has no usual name, as `user=…,item=…,time=…` with names, "
        "dotted paths or positions from 1.",
    )
    time_format: str | None = Field(
        None,
        description="How to read times that are neither Unix times nor ISO dates: `day-first`, `month-first`, "
        "`spreadsheet` for serial dates, or a strftime pattern such as `%d/%m/%y %H:%M`.",
    )
    time_zone: str = Field("UTC", description="Zone of the times that name none, such as `Europe/Berlin`.")
    row_filter: str | None = Field(
        None, description="Keep only the events whose row passes these comparisons, such as `Quantity > 0`."
    )
    session_as_user: bool = Field(
        False, description="Give an event that has no user to the user `session:<session_id>`."
    )
    future_tolerance: Duration = Field(
        HOUR, description="An event further ahead of the wall clock than this is rejected."
    )
    encoding: str | None = Field(
        None, description="Of text files, such as `cp1251`. UTF-8, UTF-16 and Windows-1252 are found without it."
    )
    sheet: str | None = Field(None, description="Of a workbook; by default the first that has the columns.")
    category_separator: str | None = Field(
        None, min_length=1, description="What joins several categories in a cell, such as `,`. `|` always does."
    )
    max_expansion: float = Field(
        200, ge=1, description="A file that unpacks to over 32 MiB and over this many times its size is refused."
    )

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, value: str | None) -> str | None:
        try:
            "".encode(value or "utf-8")
        except LookupError, ValueError:
            raise ValueError(f"{value!r} is not an encoding; use a name such as utf-8, cp1250 or shift_jis") from None
        return value

    @field_validator("columns", mode="before")
    @classmethod
    def _read_columns(cls, value: object) -> object:
        value = _pairs(value, "user=visitor,item=sku,time=3")
        if not isinstance(value, dict):
            return value
        columns = {_KEY_SYNONYMS.get(str(k).lower(), str(k).lower()): str(v) for k, v in value.items()}
        if not any(columns.keys() <= set(keys) for keys in COLUMN_KEYS.values()):
            choices = "; ".join(f"for {kind} {', '.join(keys)}" for kind, keys in COLUMN_KEYS.items())
            raise ValueError(f"cannot use {', '.join(columns)}. The fields are: {choices}")
        return columns

    @field_validator("time_format")
    @classmethod
    def _check_format(cls, value: str | None) -> str | None:
        if not value or value in (DAY_FIRST, MONTH_FIRST, SPREADSHEET):
            return value or None
        # Polars misreads a bare %f as nanoseconds, and skips the zone that %Z names: neither is allowed.
        codes = re.findall(r"%-?(.?)", re.sub(r"\.%f|%\.?[369]f|%\.f|%[:#]?z|%%", "", value))
        needs = [("Yy", "m", "de"), ("Yy", "bBh", "de"), ("Yy", "j"), ("F",), ("D",)]
        has_date = any(all(set(codes) & set(part) for part in need) for need in needs)
        if not has_date or not set(codes) <= set("YymbBhdeaAjFDHkIlpPMSRT"):
            raise ValueError(
                f"{value!r} is not {DAY_FIRST}, {MONTH_FIRST}, {SPREADSHEET} or a strftime pattern with a whole date, "
                "such as '%d/%m/%Y %H:%M'"
            )
        hour, half_day = set(codes) & set("HkIl"), bool(set(codes) & set("pP"))
        if bool(hour) != ("M" in codes) or bool(hour & set("Il")) != half_day or ("S" in codes and not hour):
            raise ValueError(f"in {value!r}, the hour and %M go together, as do %I and %p; %S needs an hour")
        return value

    @field_validator("time_zone")
    @classmethod
    def _check_zone(cls, value: str) -> str:
        # The system's zone folder also holds `localtime`, `Factory` and others that polars does not know.
        if value[:1].isupper() and value != "Factory":
            with suppress(KeyError, ValueError, OSError):
                return value if value == "UTC" else ZoneInfo(value).key
        raise ValueError(f"{value!r} is not a time zone; use a name such as Europe/Berlin")

    @field_validator("row_filter")
    @classmethod
    def _check_filter(cls, value: str | None) -> str | None:
        parse_row_filter(value)
        return value
