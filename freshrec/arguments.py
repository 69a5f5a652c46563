"""A caller's arguments as the core wants them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError

from freshrec.pipeline.data.ids import VISITOR, normalise_id
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.request import LIST_OPTIONS, PAIR_OPTIONS, Options, Request
from freshrec.pipeline.settings.stream import WindowSettings
from freshrec.pipeline.settings.units import SECOND, parse_duration, parse_moment


def as_id(value: object) -> str:
    return normalise_id(value)


def as_moment(value: str | datetime | None) -> int | None:
    try:
        return None if value is None else parse_moment(value)
    except ValueError as error:
        raise FreshrecError(str(error)) from None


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
            if options.get(name) not in (None, value, Options.model_fields[name].default):
                raise FreshrecError(f"Here {name} is already given. Leave the option out, or call `recommend`.")
            options = {**options, name: value}
    if unknown := options.keys() - Options.model_fields.keys():
        raise FreshrecError(f"There is no option {min(unknown)!r}. The options are {', '.join(Options.model_fields)}.")
    given = {name: value for name, value in options.items() if value is not None}
    lists = {name: tuple(map(str, _several(given[name]))) for name in given.keys() & LIST_OPTIONS - PAIR_OPTIONS}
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


def as_ids(values: Iterable[object]) -> Iterator[str]:
    """None stands for a visitor."""
    return (VISITOR if value is None else as_id(value) for value in _several(values))


def _several(values: object) -> Iterable[object]:
    """A string is one value, not one for each of its letters."""
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else values
