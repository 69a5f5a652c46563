"""The one recommend: from a request and some users' timelines to their lists."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import inf, nan

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries, Timelines
from freshrec.pipeline.ranking.diversity import SHORTLIST, diversify
from freshrec.pipeline.ranking.features.content import SIMILAR_CONTENT
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import NEW, NEW_ARRIVAL
from freshrec.pipeline.retrieval.search import Search
from freshrec.pipeline.serving.answers import Item, Recommendation
from freshrec.pipeline.serving.fatigue import tired_items, tired_last
from freshrec.pipeline.serving.filters import ItemFilters
from freshrec.pipeline.serving.kinds import KINDS
from freshrec.pipeline.serving.pages import Groups, Quota, lay_out
from freshrec.pipeline.serving.request import Request

_ROUND = 100
"""The items that one search gives, unless a page needs more. A longer list searches again without them."""
_BLOCK = 256


def recommend(
    request: Request, timelines: Timelines, ranker: Ranker, filters: ItemFilters, moment: int, version: int | None
) -> list[Recommendation]:
    """A list for each user of the timelines, of the items that are available at `moment`."""
    kind, unmatched = KINDS[request.kind](), filters.unmatched(request)
    request = kind.prepare(request)
    queries = kind.timelines(timelines, request, ranker.signals).latest(
        np.arange(len(timelines.users)), ranker.signals.trend.clock
    )
    search = filters.narrow(ranker.default_search(), request, moment)
    groups = Groups(filters.catalogue, dict(request.max_per))
    tired = tired_items(timelines, ranker.signals.items.names) if request.fatigue else {}
    rounds = _Rounds(request, ranker, filters, groups, max(map(len, tired.values()), default=0))
    firsts, personal = rounds.rank(queries, search, rounds.first_length)
    untouched = (
        filters.untouched(request, moment) if kind.lists_untouched and (request.untouched or request.among) else None
    )
    unknown, pages = set((unmatched or {}).get("among", ())), []
    plain = untouched is None and not request.pin and not request.max_per
    for n, first in enumerate(firsts):
        if plain and n not in tired and len(first) >= request.offset + request.k:  # There is nothing to lay out.
            pages.append(first[request.offset : request.offset + request.k])
            continue
        query, quota = queries[n : n + 1], Quota(groups)
        ranked = rounds.all_items(first, query, search, quota)
        extra = _untouched_items(untouched, query, search, request, unknown, quota)
        if n in tired:
            ranked, extra = (tired_last(items, tired[n], quota.met) for items in (ranked, extra))
        pages.append(lay_out(ranked, extra, _pins(query, search, request, untouched), quota, request))
    return [
        Recommendation(user or None, items, version, "personal" if own else "trending", unmatched)
        for user, items, own in zip(
            timelines.users, _with_fields(pages, request, filters.catalogue), personal, strict=True
        )
    ]


class _Rounds:
    """Ranks as many items as a list turns out to need. Their order does not depend on how many that is."""

    def __init__(self, request: Request, ranker: Ranker, filters: ItemFilters, groups: Groups, tired: int) -> None:
        self._request, self._ranker, self._filters, self._groups = request, ranker, filters, groups
        self._shortlist = request.k * SHORTLIST if request.diversity else request.k
        self._length = max(_ROUND, self._shortlist)
        skipped = request.offset + 2 * request.k * bool(request.max_per) + tired
        self.first_length = min(self._length, self._shortlist + skipped)
        """Enough for most lists."""

    def rank(self, queries: Queries, search: Search, length: int) -> tuple[list[list[Item]], list[bool]]:
        """The start of a round for each query, from its best `length` items, and whether that is personal."""
        request, signals = self._request, self._ranker.signals
        lists = KINDS[request.kind]().rank(
            self._ranker, queries, replace(search, size=2 * self._length), request, length
        )
        if request.diversity:  # A round is then one page.
            lists = lists.take(np.tile(np.arange(self._shortlist), (len(queries), 1)))
            categories = self._filters.catalogue.categories_among(self._filters.entries[lists.items])
            lists = lists.take(diversify(lists.scores, lists.items > 0, categories, request.k, request.diversity))
        if request.explain:
            # Nothing but its content can speak for an item that no one has liked.
            lists.reasons[
                ~signals.trend.known(lists.items) & (lists.reasons != SIMILAR_CONTENT) & (lists.reasons != NEW_ARRIVAL)
            ] = NEW
        real, name_of = lists.items > 0, signals.items.names.__getitem__
        scores, reasons = lists.scores[real].astype(np.float64).round(4).tolist(), lists.reasons[real].tolist()
        items = list(map(Item, map(name_of, lists.items[real].tolist()), scores, reasons, strict=True))
        named = [items[start:stop] for start, stop in pairwise([0, *real.sum(1).cumsum().tolist()])]
        if request.max_per:
            self._groups.look_up(list({item.item_id for items in named for item in items}))
        return named, lists.personal.tolist()

    def all_items(self, first: list[Item], query: Queries, search: Search, quota: Quota) -> Iterator[Item]:
        """One user's items, best first. Each further round leaves out what the list has met or has no room for."""
        yield from first
        items, diverse = first, bool(self._request.diversity)
        length = self._request.k if diverse else self._length
        if not diverse and len(first) == self.first_length < length:
            yield from (items := self.rank(query, search, length)[0][0])
        lowest = inf
        while len(items) == length:
            allowed = quota.with_room()[self._filters.entries]
            allowed[self._ranker.signals.items.find(list(quota.met))] = False
            lowest = min(lowest, *(item.score for item in items))
            items = self.rank(query, search.within(allowed), self._length)[0][0]
            yield from (msgspec.structs.replace(item, score=min(item.score, lowest)) for item in items)


def _pins(query: Queries, search: Search, request: Request, untouched: pl.Series | None) -> dict[int, Item]:
    if not request.pin:
        return {}
    eligibility, rows = search.eligibility, search.eligibility.signals.items.find([item for item, _ in request.pin])
    eligible = eligibility.each(eligibility.blocked(query.recent(KEPT_ITEMS)), rows[None])[0]
    eligible &= KINDS[request.kind]().admits(query, eligibility.signals, rows)
    if untouched is not None:  # The caller's own items may be unknown to the store.
        eligible |= (rows == 0) & pl.Series(list(dict(request.pin))).is_in(untouched.implode()).to_numpy()
    reason = "pinned" if request.explain else None
    return {place: Item(item, nan, reason) for (item, place), may in zip(request.pin, eligible, strict=True) if may}


def _untouched_items(
    untouched: pl.Series | None, query: Queries, search: Search, request: Request, unknown: set[str], quota: Quota
) -> Iterator[Item]:
    """The items that no one has liked. Each user starts elsewhere among them, so that all are shown to someone."""
    if untouched is None or untouched.is_empty():
        return
    start = 0 if request.among else int(query.timelines.user_hash[query.user[0]]) % len(untouched)
    # An item that no one has liked may still be one that this user rated low.
    names = search.eligibility.signals.items.names
    blocked = {names[row] for row in search.eligibility.blocked(query.recent(KEPT_ITEMS))[0].tolist()}
    rest = pl.concat([untouched[start:], untouched[:start]], rechunk=False)
    while block := rest[:_BLOCK].to_list():
        quota.groups.look_up(block)
        for name in (name for name in block if name not in blocked):
            yield Item(name, nan, ("unknown item" if name in unknown else NEW) if request.explain else None)
        rest = rest[_BLOCK:]
        if request.max_per:
            rest = rest.filter(quota.with_room()[quota.groups.catalogue.entries(rest.to_list())])


def _with_fields(pages: list[list[Item]], request: Request, catalogue: Catalogue) -> list[list[Item]]:
    if not request.fields:
        return pages
    entries = catalogue.entries([item.item_id for page in pages for item in page])
    rows = zip(*(catalogue.values(name, entries).to_list() for name in request.fields), strict=True)
    return [
        [msgspec.structs.replace(item, fields=dict(zip(request.fields, next(rows), strict=True))) for item in page]
        for page in pages
    ]
