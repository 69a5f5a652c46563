"""Options that give a value for each of some names. They are kept as tuples, so that a request can be hashed."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from pydantic import BeforeValidator

type Split = Callable[[str, str], tuple[str, str, str]]


def pairs(split: Split, convert: Callable[[Any], Any] = lambda value: value) -> BeforeValidator:
    """Reads a mapping, or one or more texts that are each NAME=VALUE or a JSON object. A name's last value holds."""

    def read(given: Any) -> Any:
        parts = [given] if isinstance(given, str | Mapping) or not isinstance(given, Iterable) else given
        found = {str(name): value for part in parts for name, value in _entries(part, split)}
        return tuple((name, convert(value)) for name, value in found.items())

    return BeforeValidator(read, json_schema_input_type=dict[str, Any] | list[str])


def as_text(value: Any) -> Any:
    """A value, or each of several, as text. A query string has only text, and every front door must agree."""
    if isinstance(value, Mapping):
        raise ValueError("a value must be text, a number, a flag, a time, or a list of those")
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(str(one) for one in value if one is not None)
    return None if value is None else str(value)


def _entries(part: Any, split: Split) -> Iterable[tuple[Any, Any]]:
    if isinstance(part, str) and part.startswith("{") and part.endswith("}"):
        part = msgspec.json.decode(part)
    match part:
        case Mapping():
            return part.items()
        case str() if "=" in part:
            return [split(part, "=")[::2]]
        case (name, value):
            return [(name, value)]
    raise ValueError("give a mapping, or NAME=VALUE")
