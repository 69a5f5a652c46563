"""Fatigue: an item that a user was shown in several visits, and did not respond to, gives way to others.

Only visits that have ended count. So the pages of one visit keep their order, and a server can cache the result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from math import inf

import msgspec
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.timelines import Shown, Timelines
from freshrec.pipeline.serving.answers import Item
from freshrec.pipeline.settings.serving import ServingSettings
from freshrec.pipeline.settings.units import DAY, MINUTE, wall_clock
from freshrec.pipeline.store.lists import ITEM_SEPARATOR
from freshrec.pipeline.store.merges import merged_until, with_owners, with_visitors
from freshrec.pipeline.store.showings import IMPRESSION, Showing, read_showings

VISIT_GAP = 30 * MINUTE
"""A visit ends once the user has been shown nothing for this long."""
_SHOWING = {"user_id": pl.String, "timestamp": pl.Int64, "items": pl.String, "logged": pl.Int64}


def read_shown(conn: Connection, users: Sequence[str], moment: int, settings: ServingSettings) -> dict[str, Shown]:
    """For those of the users who were shown anything lately. `moment` is the present of the store's events."""
    if not settings.fatigue_visits:
        return {}
    wall, merged = wall_clock(), merged_until(conn)
    since = min(moment, wall) - settings.fatigue_span - DAY
    rows = read_showings(conn, with_visitors(conn, users) if merged else users, since)
    if merged and rows:
        rows = with_owners(conn, pl.DataFrame(rows, _SHOWING, orient="row"), merged).rows()
    own = defaultdict[str, list[Showing]](list)
    for row in sorted(rows, reverse=True):
        own[row[0]].append(row)
    # Lists are stamped by the wall clock, even where the store holds only an old log.
    return {
        user: _shown(own[user], wall if any(row[3] for row in own[user]) else moment, settings)
        for user in own.keys() & users
    }


def _shown(newest_first: list[Showing], now: int, settings: ServingSettings) -> Shown:
    visits, start, later = list[set[str]](), now, now
    for _, time, items, _ in newest_first:
        if later - time >= VISIT_GAP:
            visits.append(set())
        if not visits:
            start = min(time, now)  # The present visit began no later than this.
        elif time >= start - settings.fatigue_span:
            visits[-1].update(items.split(ITEM_SEPARATOR))
        later = min(time, now)
    counts = Counter(item for visit in visits for item in visit)
    often = frozenset(item for item, count in counts.items() if count >= settings.fatigue_visits and item)
    pause = max(now - newest_first[0][1], 0)
    return Shown(often, start - settings.fatigue_span, VISIT_GAP - pause if pause < VISIT_GAP else VISIT_GAP)


def shown_late(events: pl.DataFrame) -> list[str]:
    """The users with an impression among these events that may belong to a visit that has ended."""
    late = events["event_type"].str.contains(IMPRESSION, literal=True) & (
        events["timestamp"] < wall_clock() - VISIT_GAP
    )
    return events["user_id"].filter(late).unique().to_list()


def tired_items(timelines: Timelines, names: Sequence[str]) -> dict[int, Set[str]]:
    """By user number, the items that were shown often and that they have shown no interest in meanwhile."""
    tired = dict[int, Set[str]]()
    for n, user in enumerate(timelines.users):
        if (shown := timelines.shown.get(user)) and shown.often:
            own = slice(*timelines.events.offsets[n : n + 2])
            liked = timelines.item[own][(timelines.time[own] >= shown.since) & (timelines.weight[own] > 0)]
            tired[n] = shown.often - {names[row] for row in liked.tolist()}
    return tired


def tired_last(items: Iterator[Item], tired: Set[str], met: set[str]) -> Iterator[Item]:
    """The items with the tired ones at the end. Until then those are kept in `met`, so that no search finds them."""
    held, lowest = list[Item](), inf
    for item in items:
        if item.item_id in tired and item.item_id not in met:
            met.add(item.item_id)
            held.append(item)
        else:
            lowest = lowest if item.item_id in tired else min(lowest, item.score)
            yield item
    for item in held:
        met.remove(item.item_id)
        yield msgspec.structs.replace(item, score=min(item.score, lowest))
