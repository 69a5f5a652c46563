"""The values in a nested JSON record, by their paths. A list of items gives a row for each."""

from collections.abc import Iterator, Sequence
from typing import Any

from freshrec.pipeline.ingestion.parser.columns import ELEMENT, ColumnError
from freshrec.pipeline.ingestion.parser.rows import UNEVEN_LISTS

_MAX_PATH_CHARS = 200


def find_paths(record: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """The keys that lead to each plain value or list of them, under a name such as `items[].item_id`."""
    found: dict[str, tuple[str, ...]] = {}

    def visit(members: dict[str, Any], prefix: str, above: tuple[str, ...]) -> None:
        for key, value in members.items():
            if len(name := prefix + key) > _MAX_PATH_CHARS:
                continue
            if type(value) is dict:
                visit(value, name + ".", (*above, key))
            elif type(value) is list and (elements := [one for one in value if type(one) is dict]):
                for element in elements:
                    visit(element, f"{name}{ELEMENT}.", (*above, key))
            elif value is not None and name not in found:
                found[name] = (*above, key)

    visit(record, "", ())
    return found


def follow(value: Any, keys: Sequence[str]) -> Any:
    """The value at the end of a path. Past a list, it is a list of each element's value."""
    for at, key in enumerate(keys):
        if type(value) is list:
            return [follow(element, keys[at:]) for element in value]
        value = value.get(key) if type(value) is dict else None
    return value


def spread(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each item. Another field that is a list gives each item its own value."""
    if type(items := values["item_id"]) is not list:
        yield values
        return
    if any(type(value) is list and len(value) != len(items) for value in values.values()):
        raise ColumnError(UNEVEN_LISTS)
    if not items:  # It still gives a row, which becomes a reject.
        yield {field: None if type(value) is list else value for field, value in values.items()}
    for at in range(len(items)):
        yield from spread({field: value[at] if type(value) is list else value for field, value in values.items()})
