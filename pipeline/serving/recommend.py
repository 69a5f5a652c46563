"""The one recommend: from a request and some users' timelines to their lists."""

from itertools import islice
from typing import Literal

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.timelines import KEPT_ITEMS, Queries, Timelines
from freshrec.pipeline.ranking.diversity import SHORTLIST, diversify
from freshrec.pipeline.ranking.features.content import SIMILAR_CONTENT
from freshrec.pipeline.ranking.lists import Lists
from freshrec.pipeline.ranking.ranker import Ranker
from freshrec.pipeline.ranking.reasons import NEW
from freshrec.pipeline.retrieval.eligibility import Eligibility
from freshrec.pipeline.serving.filters import ItemFilters
from freshrec.pipeline.serving.kinds import KINDS
from freshrec.pipeline.serving.request import Request


class Item(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    item_id: str
    score: float
    reason: str | None = None


class Recommendation(msgspec.Struct, frozen=True, omit_defaults=True):
    user_id: str | None
    items: list[Item]
    version: int | None
    """None before the first training."""
    source: Literal["personal", "trending"]
    unmatched: dict[str, list[str]] | None = None
    """By option, the values that name nothing that the store knows."""


def recommend(
    request: Request, timelines: Timelines, ranker: Ranker, filters: ItemFilters, moment: int, version: int | None
) -> list[Recommendation]:
    """A list for each user of the timelines, of the items that are available at `moment`."""
    kind, k, unmatched = KINDS[request.kind], request.k, filters.unmatched(request)
    request = kind.prepare(request)
    queries = timelines.latest(np.arange(len(timelines.users)), ranker.signals.trend.clock)

    search = filters.narrow(ranker.default_search(), request, moment)
    lists = kind.rank(ranker, queries, search, request, k * SHORTLIST if request.diversity else k)
    if request.diversity:
        categories = filters.catalogue.categories_among(filters.entries[lists.items])
        lists = lists.take(diversify(lists.scores, lists.items > 0, categories, k, request.diversity))
    if request.explain:
        # Nothing but its content can speak for an item that no one has liked.
        lists.reasons[~ranker.signals.trend.known(lists.items) & (lists.reasons != SIMILAR_CONTENT)] = NEW
    items = _named(lists, ranker.signals.items.names)
    unknown = set((unmatched or {}).get("among", ()))
    if (request.untouched or request.among) and len(untouched := filters.untouched(request, moment)):
        items = [
            _with_untouched(own, untouched, queries[n : n + 1], search.eligibility, request, unknown)
            for n, own in enumerate(items)
        ]
    return [
        Recommendation(user, own, version, "personal" if personal else "trending", unmatched)
        for user, own, personal in zip(timelines.users, items, lists.personal.tolist(), strict=True)
    ]


def _named(lists: Lists, names: list[str]) -> list[list[Item]]:
    columns = lists.items.tolist(), lists.scores.astype(np.float64).round(4).tolist(), lists.reasons.tolist()
    return [
        [Item(names[row], score, reason) for row, score, reason in zip(*one, strict=True) if row]
        for one in zip(*columns, strict=True)
    ]


def _with_untouched(
    items: list[Item],
    untouched: pl.Series,
    query: Queries,
    eligibility: Eligibility,
    request: Request,
    unknown: set[str],
) -> list[Item]:
    """One user's list, with items that no one has liked in its last places and in any that are empty."""
    # Each user starts elsewhere among those items, so that every one is shown to someone.
    start = 0 if request.among else int(query.timelines.user_hash[query.user[0]]) % len(untouched)
    turn = (untouched[(start + n) % len(untouched)] for n in range(len(untouched)))
    # An item that no one has liked may still be one that this user rated low.
    names = eligibility.signals.items.names
    blocked = {names[row] for row in eligibility.blocked(query.recent(KEPT_ITEMS))[0].tolist()}
    sure, spare = items[: max(request.k - request.untouched, 0)], items[max(request.k - request.untouched, 0) :]
    blocked |= {item.item_id for item in sure}
    extra = list(islice((name for name in turn if name not in blocked), request.k - len(sure)))
    items = (sure + [item for item in spare if item.item_id not in extra])[: request.k - len(extra)]
    lowest = min((item.score for item in items), default=0.0)
    reasons = ("unknown item" if name in unknown else NEW for name in extra)
    return items + [
        Item(name, lowest, why if request.explain else None) for name, why in zip(extra, reasons, strict=True)
    ]
