"""Whose events are whose, once visitors have logged in.

A merge gives a user the events that a visitor has at that moment, if they are stamped before it. Merges apply in order
of time, so a user who is merged later passes those events on, and a visitor's later events can go to someone else.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Ragged, look_up
from freshrec.pipeline.data.timelines import Timelines


class Merge(NamedTuple):
    until: int
    """When it was made. No two merges have the same time."""
    visitor: str
    user: str


class Merges:
    """Some merges, which must include each later one that passes their events on."""

    def __init__(self, merges: Iterable[Merge] = ()) -> None:
        self.in_order = sorted(merges)

    def __bool__(self) -> bool:
        return bool(self.in_order)

    @property
    def ids(self) -> list[str]:
        """The visitors and the users, sorted."""
        return sorted({name for merge in self.in_order for name in (merge.visitor, merge.user)})

    def reassign(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events, in the same order, with the `user_id` of whoever has them after these merges."""
        if not self:
            return events
        keys = events.select("user_id", "timestamp").with_row_index("row")
        keys = keys.join(self._owners, "user_id", "semi").sort("timestamp")
        found = keys.join_asof(
            self._owners,
            left_on="timestamp",
            right_on="until",
            by="user_id",
            strategy="forward",
            allow_exact_matches=False,
            check_sortedness=False,
        ).drop_nulls("owner")
        return events.with_columns(events["user_id"].clone().scatter(found["row"], found["owner"]))

    def move(self, timelines: Timelines) -> Timelines:
        """Move events between timelines, which must include those of `ids`.

        A visitor's memory was made from the events that leave, so it goes to a user who has none, or is dropped.
        """
        if not self:
            return timelines
        numbers = {user: number for number, user in enumerate(timelines.users)}
        first = self._owners.unique("user_id", keep="first", maintain_order=True)
        visitors, heirs = (look_up(numbers, first[name].to_list()) for name in ("user_id", "owner"))
        theirs = np.flatnonzero(np.isin(timelines.owner, visitors))
        names = pl.Series(timelines.users, dtype=pl.String).gather(timelines.owner[theirs])
        moved = self.reassign(pl.DataFrame({"user_id": names, "timestamp": timelines.time[theirs]}))
        owner = timelines.owner.copy()
        owner[theirs] = look_up(numbers, moved["user_id"].to_list())
        order = np.lexsort((timelines.time, owner))
        events = Ragged.from_owners(owner[order], timelines.events.values.take(order), len(numbers))

        # By user, the row of the memory that they get. The row after the last is an empty one.
        old, source = timelines.memories, np.arange(len(numbers))
        memories = Ragged.from_lengths(np.append(old.lengths, 0), old.values)
        source[visitors] = len(numbers)
        inherits = (memories.lengths[source[heirs]] == 0) & (memories.lengths[visitors] > 0)
        source[heirs[inherits]] = visitors[inherits]
        return replace(timelines, events=events, memories=memories.take(source))

    def leading_to(self, ids: set[str]) -> list[Merge]:
        """The merges whose events one of these ids has or has had."""
        found, passes_on = [], dict[str, bool]()
        for merge in reversed(self.in_order):
            passes_on[merge.visitor] = merge.visitor in ids or merge.user in ids or passes_on.get(merge.user, False)
            if passes_on[merge.visitor]:
                found.append(merge)
        return found[::-1]

    def start_of(self, merge: Merge) -> int | None:
        """The time of the visitor's previous merge, which took their earlier events."""
        earlier = (one.until for one in self.in_order if one.visitor == merge.visitor and one.until < merge.until)
        return max(earlier, default=None)

    @cached_property
    def _owners(self) -> pl.DataFrame:
        """For each merge in order, its visitor, its time, and who has its events in the end."""
        rows, next_owner = [], dict[str, str]()
        for merge in reversed(self.in_order):
            next_owner[merge.visitor] = next_owner.get(merge.user, merge.user)
            rows.append((merge.visitor, merge.until, next_owner[merge.visitor]))
        return pl.DataFrame(rows[::-1], {"user_id": pl.String, "until": pl.Int64, "owner": pl.String}, orient="row")
