"""Laying out one user's list, page by page: pins, the places of untouched items, and the limits of `max_per`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import isnan

import msgspec
import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.serving.answers import Item
from freshrec.pipeline.serving.request import Request

type Group = tuple[str, object]
"""A column and one of its values."""


class Groups:
    """The groups of `max_per` that items are in. An item without a value is in none."""

    def __init__(self, catalogue: Catalogue, limits: Mapping[str, int]) -> None:
        self.catalogue, self.limits, self._of = catalogue, limits, dict[str, list[Group]]()

    def look_up(self, ids: Sequence[str]) -> None:
        """Many at once is much faster than `of` for each."""
        if self.limits:
            entries, found = self.catalogue.entries(ids), [list[Group]() for _ in ids]
            for column in self.limits:
                for own, value in zip(found, self.catalogue.values(column, entries).to_list(), strict=True):
                    own += [(column, one) for one in (set(value) if isinstance(value, list) else {value} - {None})]
            self._of.update(zip(ids, found, strict=True))

    def of(self, item: str) -> list[Group]:
        if item not in self._of:
            self.look_up([item])
        return self._of.get(item, [])


class Quota:
    """What one list has so far. It admits an item once, and only while each of the item's groups has room."""

    def __init__(self, groups: Groups) -> None:
        self.groups, self._counts = groups, Counter[Group]()
        self.met = set[str]()
        """The items that were admitted or turned away."""

    def admits(self, item: Item) -> bool:
        if item.item_id in self.met:
            return False
        self.met.add(item.item_id)
        if not self.groups.limits:
            return True
        own = self.groups.of(item.item_id)
        if has_room := all(self._counts[group] < self.groups.limits[group[0]] for group in own):
            self._counts.update(own)
        return has_room

    def with_room(self) -> Array:
        """By catalogue entry, whether none of the item's groups has reached its limit."""
        catalogue = self.groups.catalogue
        room = np.ones(len(catalogue.items) + 1, bool)
        for column, limit in self.groups.limits.items():
            if full := [value for (name, value), count in self._counts.items() if name == column and count >= limit]:
                room &= catalogue.lacking(column, full)
        return room


def lay_out(
    ranked: Iterator[Item], untouched: Iterator[Item], pins: Mapping[int, Item], quota: Quota, request: Request
) -> list[Item]:
    """The page that the request asks for. Every page is made in turn from the first, so they join up.

    Pinned and untouched items come with a score of NaN, and take the lowest score before them.
    """
    k, listed = request.k, list[Item]()
    pins = {place: item for place, item in sorted(pins.items()) if quota.admits(item)}

    def take(items: Iterator[Item], count: int) -> list[Item]:
        return list(islice(filter(quota.admits, items), count))

    for start in range(0, request.offset + k, k):
        pinned = [place for place in pins if start < place <= start + k]
        free = k - len(pinned)
        # A reserved place goes only to an item that has not earned one of the others.
        page = take(ranked, max(free - request.untouched, 0))
        extra = take(untouched, min(request.untouched, free))
        page += take(ranked, free - len(page) - len(extra))
        page += extra + take(untouched, free - len(page) - len(extra))
        for place in pinned:
            page.insert(place - 1 - start, pins.pop(place))
        listed += page
        if len(page) < k:
            listed += pins.values()  # The list ends before their places.
            break
    return list(_with_scores(listed))[request.offset : request.offset + k]


def _with_scores(items: list[Item]) -> Iterable[Item]:
    last = next((item.score for item in items if not isnan(item.score)), 0.0)
    for item in items:
        if isnan(item.score):
            item = msgspec.structs.replace(item, score=last)
        last = min(last, item.score)
        yield item
