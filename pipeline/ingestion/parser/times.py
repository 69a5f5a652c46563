"""Times in any usual form, as microseconds. Each value is read by itself, never by its neighbours."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from zoneinfo import available_timezones

import numpy as np
import polars as pl

from freshrec.pipeline.data.ids import BLANKS, trimmed
from freshrec.pipeline.ingestion.parser.columns import DATE, TIME_OF_DAY
from freshrec.pipeline.settings.reading import DAY_FIRST, MONTH_FIRST, SPREADSHEET, ReadingSettings
from freshrec.pipeline.settings.units import DAY, SECOND, parse_moment

# Zeros, counters, spreadsheet day numbers and 20240131 all fall in the 1970s when read as Unix times.
EARLIEST = parse_moment("1980-01-01")

DAY_AND_MONTH = r"^([0-9]{1,2})[./-]([0-9]{1,2})[./-]([0-9]{4})\b"

# Since EARLIEST the ranges of seconds, milliseconds, microseconds and nanoseconds do not overlap.
_UNIT_ENDS = np.array([10**11, 10**14, 10**17])
_NANOS_PER_UNIT = np.array([10**9, 10**6, 10**3, 1])

_SPREADSHEET_EPOCH = parse_moment("1899-12-30")
_SERIAL = r"^([0-9]{5}(?:[.,][0-9]+)?)$"
_COMPACT = r"^(?:19[89]|20[0-9])[0-9](?:0[1-9]|1[0-2])[0-3][0-9]"
# Each is a number that would be a wrong Unix time, with what it is and the `time_format` that reads it.
_NOT_UNIX = (
    (r"^[2-7][0-9]{4}(?:[.,][0-9]+)?$", "a spreadsheet's serial date", SPREADSHEET),
    (_COMPACT + "$", "a date such as 20240131", "%Y%m%d"),
    (_COMPACT + "[0-9]{4}$", "a time such as 202401310915", "%Y%m%d%H%M"),
    (_COMPACT + "[0-9]{6}$", "a time such as 20240131091500", "%Y%m%d%H%M%S"),
)
# A zone by name, as Trino and Java write it.
_IN_ZONE = r"^(.*[0-9]) ?\[?([A-Z][A-Za-z]+(?:/[A-Za-z0-9_+-]+){1,2})\]?$"

_zones = cache(available_timezones)

_COMMON = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_DATES = ("%Y-%m-%d", "%d %B %Y", "%B %d %Y", "%d-%B-%Y")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %I:%M:%S%.f%p", " %I:%M:%S%.f%p%#z")
# Each rewrites a spelling into one of those that _DATES and _CLOCKS describe.
_TIDY = (
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
    # Go, JavaScript and Java write the zone's name after its offset, and Go may add its monotonic clock.
    (r" M=[+-][0-9.]+$", ""),
    (r"(:[0-9.]+(?: ?| GMT)(?:[+-][0-9:]{2,5}|Z))(?: [A-Z]{2,5}| [+-][0-9]+| \(.*\)|\[.*\])$", "${1}"),
    # The year comes last in Java's Date, C's ctime and `date`.
    (r"^([A-Z]{3}) +([0-9]{1,2}) ([0-9]+:[0-9:.]+(?: [AP]M)?(?: \S+)?) ([0-9]{4})$", "${1} ${2} ${4} ${3}"),
    (r"^([0-9]{2})/([A-Z]{3})/([0-9]{4})[: ]", "${1}-${2}-${3} "),  # Web servers' logs.
    (r"[- ]([0-9]{2})\.([0-9]{2})\.([0-9]{2})(\.| |$)", " ${1}:${2}:${3}${4}"),  # Db2 and Oracle.
    (r"([0-9])(?:ST|ND|RD|TH)\b| AT\b", "${1}"),
    (r"(?:UTC|GMT)([+-])([0-9])(:[0-9]{2})?$", "${1}0${2}${3}"),
    (r"(?:UTC|GMT)([+-])", "${1}"),
    (r"^([0-9]{4})[./]([0-9]{1,2})[./]", "${1}-${2}-"),
    (r"^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})", "${1}-${2}-${3} ${4}:${5}:"),
    (r"([0-9])T([0-9])", "${1} ${2}"),
    (r"(:[0-9]{2}),([0-9])", "${1}.${2}"),
    (r",?\s+", " "),
    (r" ?(?:UTC|GMT)$", "Z"),
    (r" (Z|AM|PM|[+-][0-9:]+)\b", "${1}"),
    (r"^([^:]+)$", "${1} 00:00"),
    (r"( [0-9]{1,2}:[0-9]{2})([^:]|$)", "${1}:00${2}"),
)


def read_times(values: pl.Series, settings: ReadingSettings) -> pl.Series:
    """Microseconds since the epoch, or null where a value is not a time."""
    if isinstance(values.dtype, pl.Datetime | pl.Date):
        return _micros(values, settings.time_zone)
    if values.dtype == pl.Int64 and settings.time_format in (None, DAY_FIRST, MONTH_FIRST):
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


def with_whole_times(fields: pl.DataFrame) -> pl.DataFrame:
    """Where the date and the time of day are in two columns, `timestamp` becomes the two joined."""
    if TIME_OF_DAY not in fields:
        return fields
    # A spreadsheet or a data frame adds midnight to a date.
    date = trimmed(DATE).str.replace(r"[ T]0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?$", "")
    clock = trimmed(TIME_OF_DAY)
    joined = pl.when(clock.str.contains("^[0-9]{1,2}:[0-9]{2}"), ~date.str.contains(":")).then(date + " " + clock)
    if fields.select(joined.is_null().all()).item():
        return fields
    return fields.with_columns(timestamp=pl.coalesce(joined, trimmed("timestamp")))


def misread_number(name: str, text: pl.Expr) -> pl.Expr:
    """The reason to give where this text is a date that was read as a Unix time, or null."""
    return pl.coalesce(
        pl.when(text.str.contains(shape)).then(pl.lit(f"{name} looks like {what}; set --time-format {time_format}"))
        for shape, what, time_format in _NOT_UNIX
    )


def unreadable_time(name: str, text: pl.Expr) -> pl.Expr:
    """The reason to give where `read_times` gave null for this text."""
    return (
        pl.when(text.str.contains(DAY_AND_MONTH))
        .then(pl.lit(f"{name} needs its order of day and month; set --time-format day-first or month-first"))
        .when(text.str.contains(r"[0-9] (?:[AP]M )?[A-Z]{2,3}T(?: [0-9]{4})?$"), ~text.str.contains("GMT"))
        .then(pl.lit(f"{name} has a zone's abbreviation, which zones may share; write an offset such as +01:00"))
        .otherwise(pl.lit(f"{name} is not a valid Unix time or ISO date; for other forms set --time-format"))
    )


def _readers(settings: ReadingSettings) -> Iterator[Callable[[pl.Series], pl.Series]]:
    zone, pattern = settings.time_zone, settings.time_format or ""
    if "%" in pattern:
        # Python spells fractions of a second `.%f`; to polars that would be a count of nanoseconds.
        yield partial(_from_pattern, pattern=pattern.replace(".%f", "%.f"), zone=zone)
    if pattern == SPREADSHEET:
        yield partial(_from_serials, zone=zone)
    yield lambda text: _from_integers(text.cast(pl.Int64, strict=False))
    if pattern[:2] == "%Y" and pattern[3:5] == "%d":
        return  # An ISO date could not be told from this pattern with day and month swapped.
    for common in _COMMON:
        yield partial(_from_pattern, pattern=common, zone=zone)
    yield _from_decimals
    yield partial(_from_spellings, settings=settings)
    yield partial(_from_named_zones, settings=settings)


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


def _from_serials(text: pl.Series, zone: str) -> pl.Series:
    """Days since the end of 1899. They are rounded to the second, because a saved fraction has few digits."""
    days = text.str.extract(_SERIAL).str.replace(",", ".").cast(pl.Float64)
    micros = (days * (DAY // SECOND)).round().cast(pl.Int64) * SECOND + _SPREADSHEET_EPOCH
    return _micros(micros.cast(pl.Datetime("us")), zone)


def _from_named_zones(text: pl.Series, settings: ReadingSettings) -> pl.Series:
    parts = text.str.extract_groups(_IN_ZONE).struct.rename_fields(["local", "zone"]).struct.unnest()
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for (zone,), part in parts.with_row_index().drop_nulls().group_by("zone"):
        if zone in _zones():
            with suppress(pl.exceptions.PolarsError):  # The system may know a zone that polars does not.
                there = settings.model_copy(update={"time_zone": zone})
                times.scatter(part["index"], _from_spellings(part["local"], there))
    return times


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
