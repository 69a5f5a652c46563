"""Shelves: requests that have a name in the settings, so that a site's code need not change when its rules do."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from freshrec.arguments import as_request
from freshrec.pipeline.errors import FreshrecError, NotFoundError
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.serving import ServingSettings
lazy from freshrec.pipeline.data.catalogue import Catalogue
lazy from freshrec.pipeline.data.conditions import check_condition

_NAME = re.compile(r"[\w.-]{1,64}")


class Shelves:
    def __init__(self, settings: ServingSettings) -> None:
        """Checks all that can be checked without the catalogue."""
        self.requests: dict[str, Request] = {}
        for name, options in settings.shelves.items():
            with _blaming(f"Shelf {name}"):
                if not _NAME.fullmatch(name):
                    raise FreshrecError("a name has at most 64 letters, digits, dots, dashes and underscores.")
                self.requests[name] = as_request(options)
                _check_columns(self.requests[name], None)

    def check(self, catalogue: Catalogue, name: str | None = None) -> None:
        """Raise if this shelf, or any, names a column that the catalogue lacks, or uses one as another type."""
        for one in [name] if name else self.requests:
            with _blaming(f"Shelf {one}"):
                _check_columns(self.requests[one], catalogue)

    def named(self, name: str) -> Request:
        if (shelf := self.requests.get(name)) is None:
            known = ", ".join(self.requests) or "none yet; add [shelves.NAME] to freshrec.toml"
            raise NotFoundError(f"There is no shelf {name[:64]!r}. There are: {known}.")
        return shelf

    def request(self, name: str, given: Mapping[str, Any]) -> Request:
        """The shelf's request with a caller's options. Those add to its rules, and replace its other options."""
        shelf = self.named(name)
        own = as_request({"k": shelf.k} | {option: value for option, value in given.items() if value is not None})
        changes = own.model_dump(exclude_unset=True)
        if shelf.where and own.where:
            check_condition(own.where)  # It must stand alone, or it could reach out of its brackets.
            changes["where"] = f"({shelf.where}\n) AND ({own.where}\n)"
        for option in ("exclude", "params", "boost", "pin", "max_per"):
            changes[option] = (*getattr(shelf, option), *getattr(own, option))
        return as_request(shelf.model_dump(exclude_unset=True) | changes)


def _check_columns(request: Request, catalogue: Catalogue | None) -> None:
    for option, text in (("where", request.where), *(("boost", text) for text, _ in request.boost)):
        if text:
            with _blaming(option):
                check_condition(text, catalogue.column if catalogue else None)
    if catalogue:
        for option, names in (("max_per", dict(request.max_per)), ("fields", request.fields)):
            with _blaming(option):
                for name in names:
                    catalogue.column(name)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except FreshrecError as error:
        raise FreshrecError(f"{place}: {error}") from None
