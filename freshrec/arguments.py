"""A caller's arguments as the core wants them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import polars as pl

from freshrec.pipeline.data.ids import VISITOR, normalise_id
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.request import LIST_OPTIONS, PAIR_OPTIONS, Options, Request
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.settings.stream import WindowSettings
from freshrec.pipeline.settings.units import SECOND, parse_duration, parse_moment
lazy from freshrec.pipeline.ingestion.parser.times import EARLIEST, read_times

type When = str | date | float | None

MAX_LAST_WINDOWS = 10_000
_LARGEST_LIMIT = 2**31 - 1
_LATEST_UNIX_TIME = parse_moment("2100-01-01")


def as_id(value: object) -> str:
    return normalise_id(value)


def as_integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise FreshrecError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def as_count(name: str, value: object, least: int, most: int) -> int:
    if not least <= (count := as_integer(name, value)) <= most:
        raise FreshrecError(f"{name} must be from {least} to {most}, not {count}.")
    return count


def as_limit(value: object) -> int | None:
    return None if value is None else as_count("limit", value, 0, _LARGEST_LIMIT)


def as_task_ids(values: object) -> list[int]:
    return [as_integer("A task's id", value) for value in _several(values)]


def as_texts(values: object) -> tuple[str, ...]:
    return () if values is None else tuple(map(str, _several(values)))


def as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise FreshrecError(f"{name} must be the path of a file, not a value of the type {type(value).__name__}.")
    return Path(value)


def as_moment(value: object) -> int | None:
    """Read ISO text, a date, a datetime or a Unix time. Without a zone it is UTC."""
    if value is None:
        return None
    if isinstance(value, Real):
        return _unix_time(value)
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time.min)
    try:
        # Text also covers numpy's times. pandas' NaT is a datetime that does not equal itself.
        return parse_moment(value if isinstance(value, datetime) and value == value else str(value))
    except ValueError as error:
        raise FreshrecError(str(error)) from None


def _unix_time(value: Real) -> int:
    """In any unit, as for an event's time. The range keeps out numbers such as 20240131 and 20240131091500."""
    moment: int | None = read_times(pl.Series([str(value)]), ReadingSettings())[0]
    if moment is None or not EARLIEST <= moment < _LATEST_UNIX_TIME:
        raise FreshrecError(f"{value} is not a Unix time from 1980 to 2100. Write a date as text, as in '2024-03-31'.")
    return moment


def as_window(value: str | timedelta | None, settings: WindowSettings) -> int | None:
    """The length of a replay's windows: the argument, or else the setting if it was given. None picks one."""
    if value is None:
        return settings.window if "window" in settings.model_fields_set else None
    try:
        length = parse_duration(value)
    except ValueError as error:
        raise FreshrecError(str(error)) from None
    if length < SECOND:
        raise FreshrecError("A window must be at least 1s long.")
    return length


def as_request(options: Mapping[str, Any], kind: str | None = None, items: Iterable[object] | None = None) -> Request:
    """Check the options that a caller gave by name, and any `kind` and `items` of the method that was called.

    None stands for an option's default.
    """
    for name, value in (("kind", kind), ("items", items)):
        if value is not None:
            refuse_second_value(name, value, options.get(name))
            options = {**options, name: value}
    if unknown := options.keys() - Options.model_fields.keys():
        raise FreshrecError(f"There is no option {min(unknown)!r}. The options are {', '.join(Options.model_fields)}.")
    given = {name: value for name, value in options.items() if value is not None}
    lists = {name: as_texts(given[name]) for name in given.keys() & LIST_OPTIONS - PAIR_OPTIONS}
    try:
        return Request(**given | lists)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        schema = Options.model_json_schema()["properties"][name]
        if "maximum" in schema:
            bounds = f"{schema['minimum']:g} to {schema['maximum']:g}"
            raise FreshrecError(f"{name} must be from {bounds}, not {problem['input']!r}.") from None
        raise FreshrecError(f"{name}: {problem['msg']}.") from None


def refuse_second_value(name: str, own: object, given: object) -> None:
    """A method or a route has its `own` value for this option, so the caller may not have `given` another."""
    if given not in (None, own, Options.model_fields[name].default):
        raise FreshrecError(f"Here {name} is already given. Leave the option out, or use `recommend`.")


def as_ids(values: Iterable[object]) -> Iterator[str]:
    """None stands for a visitor."""
    return (VISITOR if value is None else as_id(value) for value in _several(values))


def _several(values: object) -> Iterable[object]:
    """A string is one value, not one for each of its letters."""
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
