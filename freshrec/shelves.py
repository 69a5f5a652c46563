"""Shelves: requests that have a name in the settings, so that a site's code need not change when its rules do."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from freshrec.arguments import as_request
from freshrec.pipeline.data.ids import MAX_ID_BYTES, MISSING
from freshrec.pipeline.errors import FreshrecError, NotFoundError
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.settings.serving import ServingSettings
lazy from freshrec.pipeline.data.catalogue import Catalogue
lazy from freshrec.pipeline.data.conditions import check_condition
lazy from freshrec.pipeline.experiments.arms import Experiment
lazy from freshrec.pipeline.experiments.log import ListLog
lazy from freshrec.pipeline.serving.answers import Recommendation, ShelfList

_NAME = re.compile(r"[\w.-]{1,64}")
_UNSTORABLE = re.compile(r"[\x00-\x1f\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Place:
    """Where one list is shown, and to whom. Outside an experiment, `experiment` and `arm` are empty."""

    shelf: str
    user: str
    known: bool
    """Whether events can have this user's id. If not, as with `undefined`, the list is logged as a visitor's."""
    experiment: str = ""
    arm: str = ""
    external: bool = False

    def logged(self, log: ListLog, answer: Recommendation | None) -> ShelfList:
        """Log the answer, which is None in an external arm, and give it its request id."""
        answer = answer or Recommendation(self.user, [], None, "external")
        user, items = self.user if self.known else "", [item.item_id for item in answer.items]
        request_id = log.add(user, self.shelf, self.experiment, self.arm, answer.version, items)
        return ShelfList(*msgspec.structs.astuple(answer), request_id=request_id, arm=self.arm or None)


class Shelves:
    def __init__(self, settings: ServingSettings) -> None:
        """Checks all that can be checked without the catalogue."""
        self.requests: dict[str, Request] = {}
        for name, options in settings.shelves.items():
            with _blaming(f"Shelf {name}"):
                self.requests[name] = _checked(name, options)
        self.experiments: dict[str, Experiment] = {}
        """By shelf."""
        self._arms: dict[tuple[str, str], Request] = {}
        for name, table in settings.experiments.items():
            with _blaming(f"Experiment {name}"):
                _check_name(name)
                self._add(Experiment(name, table, settings.shelves))

    def _add(self, experiment: Experiment) -> None:
        if (other := self.experiments.setdefault(experiment.shelf, experiment)) is not experiment:
            raise FreshrecError(
                f"{other.name} is already on the shelf {other.shelf}. Make them arms of one experiment."
            )
        for arm, options in experiment.options.items():
            with _blaming(f"arm {arm}"):
                request = _checked(arm, options or {})
                if options is not None:
                    self._arms[experiment.shelf, arm] = request

    def all_requests(self) -> list[Request]:
        return [*self.requests.values(), *self._arms.values()]

    def check(self, catalogue: Catalogue, name: str | None = None) -> None:
        """Raise if this shelf, or any, names a column that the catalogue lacks, or uses one as another type."""
        for one in [name] if name else self.requests:
            with _blaming(f"Shelf {one}"):
                _check_columns(self.requests[one], catalogue)
        for (shelf, arm), request in self._arms.items():
            if name in (None, shelf):
                with _blaming(f"Experiment {self.experiments[shelf].name}: arm {arm}"):
                    _check_columns(request, catalogue)

    def place(self, name: str, user: str) -> Place:
        """An unknown visitor cannot be kept in one arm, so they get the shelf's own list."""
        known = user not in MISSING and not _UNSTORABLE.search(user) and len(user.encode()) <= MAX_ID_BYTES
        if not known or (experiment := self.experiments.get(name)) is None:
            return Place(name, user, known)
        arm = experiment.arm_of(user)
        return Place(name, user, known, experiment.key, arm, experiment.options[arm] is None)

    def named(self, name: str, arm: str = "") -> Request:
        """An external arm has the shelf's request, so that a caller's mistake is refused in every arm alike."""
        if (shelf := self._arms.get((name, arm)) or self.requests.get(name)) is None:
            known = ", ".join(self.requests) or "none yet; add [shelves.NAME] to freshrec.toml"
            raise NotFoundError(f"There is no shelf {name[:64]!r}. There are: {known}.")
        return shelf

    def request(self, name: str, given: Mapping[str, Any], arm: str = "") -> Request:
        """The shelf's request with a caller's options. Those add to its rules, and replace its other options."""
        shelf = self.named(name, arm)
        own = as_request({"k": shelf.k} | {option: value for option, value in given.items() if value is not None})
        changes = own.model_dump(exclude_unset=True)
        if shelf.where and own.where:
            check_condition(own.where)  # It must stand alone, or it could reach out of its brackets.
            changes["where"] = f"({shelf.where}\n) AND ({own.where}\n)"
        for option in ("exclude", "params", "boost", "max_per"):
            changes[option] = (*getattr(shelf, option), *getattr(own, option))
        # Where the two clash, the shelf gives way.
        changes["pin"] = [pin for pin in shelf.pin if pin[1] not in dict(own.pin).values()] + list(own.pin)
        changes.setdefault("untouched", min(shelf.untouched, own.k))
        return as_request(shelf.model_dump(exclude_unset=True) | changes)


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise FreshrecError("a name has at most 64 letters, digits, dots, dashes and underscores.")


def _checked(name: str, options: Mapping[str, Any]) -> Request:
    _check_name(name)
    _check_columns(request := as_request(options), None)
    return request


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
