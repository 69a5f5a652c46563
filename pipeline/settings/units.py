"""Durations and moments, both held as whole microseconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(value: object) -> int:
    """Read `90s`, `15m`, `1.5h`, `7d`, `2w` or a timedelta. A bare number has no unit and is refused."""
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(ms|[wdhms])", str(value).strip().lower())
    if not found:
        raise ValueError(f"{value!r} is not a duration; write a number and a unit, such as 30s, 15m, 1h or 7d")
    return round(float(found[1]) * _UNITS[found[2]])


def format_duration(micros: int) -> str:
    """Write a duration in the largest unit that divides it, so that `parse_duration` reads it back."""
    for unit in ("d", "h", "m", "s"):
        if micros % _UNITS[unit] == 0:
            return f"{micros // _UNITS[unit]}{unit}"
    return f"{micros / 1000:.3f}".rstrip("0").rstrip(".") + "ms"


def parse_moment(value: str | datetime) -> int:
    """Read an ISO date or time. Without a zone it is UTC."""
    try:
        moment = value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write it as 2024-03-31 or 2024-03-31T18:00:00Z") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def format_moment(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat().replace("+00:00", "Z")


def wall_clock() -> int:
    return time.time_ns() // 1000


Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]


def format_span(micros: int) -> str:
    """A length of time, rounded down for people to read."""
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if micros >= 2 * size:
            return f"{micros // size:,} {unit}"
    return f"{max(micros, 0) // SECOND} s"
