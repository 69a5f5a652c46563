"""Times in any usual form, as microseconds. Each value is read by itself, never by its neighbours."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from freshrec.pipeline.data.ids import BLANKS
from freshrec.pipeline.settings.reading import DAY_FIRST, MONTH_FIRST, ReadingSettings
from freshrec.pipeline.settings.units import parse_moment

# Zeros, counters, spreadsheet day numbers and 20240131 all fall in the 1970s when read as Unix times.
EARLIEST = parse_moment("1980-01-01")

DAY_AND_MONTH = r"^([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{4})\b"

# Since EARLIEST the ranges of seconds, milliseconds, microseconds and nanoseconds do not overlap.
_UNIT_ENDS = np.array([10**11, 10**14, 10**17])
_NANOS_PER_UNIT = np.array([10**9, 10**6, 10**3, 1])

_COMMON = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_DATES = ("%Y-%m-%d", "%d %B %Y", "%B %d %Y", "%d-%B-%Y")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %I:%M:%S%.f%p")
# Each rewrites a spelling into one of those that _DATES and _CLOCKS describe.
_TIDY = (
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
    (r"^([0-9]{4})[./]([0-9]{1,2})[./]", "${1}-${2}-"),
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})", "${1}-${2}-${3} ${4}:${5}:"),
    (r"([0-9])T([0-9])", "${1} ${2}"),
    (r"(:[0-9]{2}),([0-9])", "${1}.${2}"),
    (r",?\s+", " "),
    (r" ?(?:UTC|GMT)$", "Z"),
    (r" (Z|AM|PM|[+-][0-9:]+)$", "${1}"),
    (r"^([^:]+)$", "${1} 00:00"),
    (r"( [0-9]{1,2}:[0-9]{2})([^:]|$)", "${1}:00${2}"),
)


def read_times(values: pl.Series, settings: ReadingSettings) -> pl.Series:
    """Microseconds since the epoch, or null where a value is not a time."""
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return _micros(values, settings.time_zone)
    if values.dtype == pl.Int64 and "%" not in (settings.time_format or ""):
        return _from_integers(values)
    text = values.cast(pl.String).str.strip_chars(BLANKS)
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    unread = text.is_not_null().arg_true()
    # The common forms come first, and each reader sees only what the earlier ones left.
    for reader in _readers(settings):
        if unread.is_empty():
            break
        found = reader(text.gather(unread))
        if found.null_count() < len(found):
            times.scatter(unread, found)
            unread = unread.filter(found.is_null())
    return times


def unreadable_time(name: str, text: pl.Expr) -> pl.Expr:
    """The reason to give where `read_times` gave null for this text."""
    return (
        pl.when(text.str.contains(DAY_AND_MONTH))
        .then(pl.lit(f"{name} needs its order of day and month; set --time-format day-first or month-first"))
        .otherwise(pl.lit(f"{name} is not a valid Unix time or ISO date; for other forms set --time-format"))
    )


def _readers(settings: ReadingSettings) -> Iterator[Callable[[pl.Series], pl.Series]]:
    zone, pattern = settings.time_zone, settings.time_format or ""
    if "%" in pattern:
        # Python spells fractions of a second `.%f`; to polars that would be a count of nanoseconds.
        yield partial(_from_pattern, pattern=pattern.replace(".%f", "%.f"), zone=zone)
    yield lambda text: _from_integers(text.cast(pl.Int64, strict=False))
    if pattern[:2] == "%Y" and pattern[3:5] == "%d":
        return  # An ISO date could not be told from this pattern with day and month swapped.
    for common in _COMMON:
        yield partial(_from_pattern, pattern=common, zone=zone)
    yield _from_decimals
    yield partial(_from_spellings, settings=settings)


def _from_integers(values: pl.Series) -> pl.Series:
    numbers = np.maximum((values.fill_null(0) if values.has_nulls() else values).to_numpy(), 0)
    nanos = _NANOS_PER_UNIT[np.searchsorted(_UNIT_ENDS, numbers, side="right")]
    times = pl.Series(np.where(nanos == 1, numbers // 1000, numbers * (nanos // 1000)))
    return times.set(values.is_null(), None) if values.has_nulls() else times


def _from_decimals(text: pl.Series) -> pl.Series:
    # A spreadsheet's 1.70001E+12 has lost the minutes and seconds.
    exact = text.str.extract(r"^([0-9]{1,19}[.,][0-9]{1,19}|[0-9]\.[0-9]{1,19}(?:e\+?|E)[0-9]{1,2})$")
    number = exact.str.replace(",", ".").cast(pl.Decimal(38, 9), strict=False)
    parts = number.cast(pl.String).str.split_exact(".", 1).struct.unnest()
    whole, billionths = parts.cast(pl.Int64, strict=False)
    nanos = _NANOS_PER_UNIT[np.searchsorted(_UNIT_ENDS, whole.fill_null(0).to_numpy(), side="right")]
    return _from_integers(whole) + billionths * pl.Series(nanos) // 10**12


def _from_spellings(text: pl.Series, settings: ReadingSettings) -> pl.Series:
    tidy = text.str.to_uppercase()
    order = {DAY_FIRST: "${3}-${2}-${1}", MONTH_FIRST: "${3}-${1}-${2}"}.get(settings.time_format or "")
    if order:
        tidy = tidy.str.replace(DAY_AND_MONTH, order)
    for spelling, replacement in _TIDY:
        tidy = tidy.str.replace_all(spelling, replacement)
    # With a two-digit year nothing says which number is the year.
    tidy = tidy.str.extract(r"^((?:[0-9]{4}-|[^:]*[A-Z][^:]*[ -][0-9]{4} ).*)$")
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for pattern in (date + clock for date in _DATES for clock in _CLOCKS):
        if times.null_count() == tidy.null_count():
            break
        times = times.fill_null(_from_pattern(tidy, pattern, settings.time_zone))
    return times


def _from_pattern(text: pl.Series, pattern: str, zone: str) -> pl.Series:
    moments = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    # `%Y` would take the 01 of 01-02-2024 for a year.
    return _micros(moments.set(moments.dt.year() < 100, None), zone)


def _micros(moments: pl.Series, zone: str) -> pl.Series:
    if moments.dtype == pl.Date:
        moments = moments.cast(pl.Datetime("us"), strict=False)
    if zone != "UTC" and getattr(moments.dtype, "time_zone", None) is None:
        # The hour that a clock change repeats is taken as its first occurrence; the one it skips is no time.
        moments = moments.set(~moments.dt.year().is_between(1, 9999), None)
        moments = moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return moments.dt.epoch("us")
