"""What a request is answered with."""

from typing import Any, Literal

import msgspec


class Item(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    item_id: str
    score: float
    reason: str | None = None
    fields: dict[str, Any] | None = None
    """The catalogue's columns that were asked for."""


class User(msgspec.Struct, frozen=True, gc=False):
    """One of an item's audience."""

    user_id: str
    score: float


class Recommendation(msgspec.Struct, frozen=True, omit_defaults=True):
    user_id: str | None
    """None for a visitor."""
    items: list[Item]
    version: int | None
    """None before the first training."""
    source: Literal["personal", "trending"]
    unmatched: dict[str, list[str]] | None = None
    """By option, the values that name nothing that the store knows."""
