"""An experiment as the settings declare it, and which arm a user is in."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from freshrec.pipeline.errors import FreshrecError

EXTERNAL = "external"
MAX_ARMS = 20


class _Declared(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    shelf: str
    arms: dict[str, dict[str, Any] | Literal["external"]] = Field(min_length=2, max_length=MAX_ARMS)
    shares: dict[str, Annotated[float, Field(ge=1e-6, le=1e6)]] | None = None
    description: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")


class Experiment:
    def __init__(self, name: str, table: Mapping[str, Any], shelves: Mapping[str, Mapping[str, Any]]) -> None:
        declared = _read(table)
        if declared.shelf not in shelves:
            raise FreshrecError(f"there is no shelf {declared.shelf!r}. Add [shelves.{declared.shelf}].")
        weights = dict.fromkeys(declared.arms, 1.0) if declared.shares is None else declared.shares
        if weights.keys() != declared.arms.keys():
            raise FreshrecError(f"shares needs a number for each arm, and no other: {', '.join(declared.arms)}.")
        self.name, self.shelf, self.description = name, declared.shelf, declared.description
        self.shares = {arm: round(weights[arm] / sum(weights.values()), 14) for arm in declared.arms}
        self.options = {
            arm: None if isinstance(own, str) else {**shelves[self.shelf], **own} for arm, own in declared.arms.items()
        }
        """Each arm's options over the shelf's; None for an external arm."""
        definition = json.dumps([self.shelf, self.options, self.shares], sort_keys=True, default=_plain)
        self.key = f"{name}@{hashlib.blake2b(definition.encode(), digest_size=4).hexdigest()}"
        """Any edit to the arms or their shares gives another key, and so another experiment with new groups."""
        self._arms = sorted(self.shares)
        self._bounds = list(accumulate(self.shares[arm] * 2**64 for arm in self._arms))[:-1]

    def arm_of(self, user: str) -> str:
        """The same in every process, and independent of the user's arm in any other experiment."""
        digest = hashlib.blake2b(f"{self.key}\n{user}".encode(), digest_size=8).digest()
        return self._arms[bisect_right(self._bounds, int.from_bytes(digest))]


def _read(table: Mapping[str, Any]) -> _Declared:
    try:
        return _Declared.model_validate(table)
    except ValidationError as error:
        problem = error.errors()[0]
        place = problem["loc"][:2]
        text = f'an arm is a table of options, or "{EXTERNAL}"' if place[0] == "arms" and place[1:] else problem["msg"]
        raise FreshrecError(f"{'.'.join(map(str, place))}: {text}.") from None


def _plain(value: object) -> object:
    """An option that JSON lacks. A set is sorted, because its order differs between processes."""
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)
