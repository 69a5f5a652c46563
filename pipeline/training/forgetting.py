"""Erasing every event that an id has or has had, wherever merges have taken it."""

from collections.abc import Iterable

import numpy as np
from sqlalchemy import Connection

from freshrec.pipeline.data.merges import Merges
from freshrec.pipeline.data.timelines import EVENT
from freshrec.pipeline.store import erasure, memories
from freshrec.pipeline.store.events import user_times
from freshrec.pipeline.store.ledger import lock_ledger, read_ledger
from freshrec.pipeline.store.merges import delete_merges, merges_around, merges_from

type _Span = tuple[int | None, int]


def erase_person(conn: Connection, user_id: str) -> int:
    """Count the events that were erased. The caller has raised the fence.

    A visitor who was merged into this user alone is erased whole. One who was also merged into someone else loses
    only the events that came here. A user into whom this id was merged keeps their own events.
    """
    lock_ledger(conn)
    merges = merges_around(conn, user_id)
    whole = _same_person(merges, user_id)
    undone = merges.leading_to(whole)
    shared: dict[str, list[_Span]] = {name: [] for name in {*merges_from(conn, whole).ids} - whole}
    for merge in undone:
        if merge.visitor not in whole:
            shared.setdefault(merge.visitor, []).append((merges.start_of(merge), merge.until))

    times = [time for name in whole for time in user_times(conn, name)] if shared else []
    times += [time for name, spans in shared.items() for span in spans for time in user_times(conn, name, *span)]
    erased = 0
    for name in sorted(whole):
        memories.delete_user(conn, name)
        erased += erasure.erase_user(conn, name)
    for name, spans in shared.items():
        _cut_timelines(conn, name, times, spans)
        erased += sum(erasure.erase_span(conn, name, *span) for span in spans)
    delete_merges(conn, undone)
    return erased


def _same_person(merges: Merges, user_id: str) -> set[str]:
    """The id, and each visitor all of whose merges lead to one of the ids found."""
    found = {user_id}
    while True:
        inward = set(merges.leading_to(found))
        shared = {merge.visitor for merge in merges.in_order if merge not in inward}
        if not (more := {merge.visitor for merge in inward} - shared - found):
            return found
        found |= more


def _cut_timelines(conn: Connection, user_id: str, times: list[int], spans: Iterable[_Span]) -> None:
    """Take events out of a user's rows in all versions. A timeline does not say which id an event came with.

    So they are found by their times, or by the spans where retention has deleted the events that would tell those.
    """
    pruned_before = read_ledger(conn).pruned_before
    for version, timeline in memories.timelines_by_version(conn, user_id).items():
        events = np.frombuffer(timeline, EVENT)
        gone = np.isin(events["time"], times)
        for start, end in spans if pruned_before is not None else ():
            gone |= (start is None or events["time"] >= start) & (events["time"] < min(end, pruned_before or end))
        if gone.any():
            kept = events[~gone]
            memories.cut_timeline(conn, user_id, version, kept.tobytes(), int(kept["time"].max(initial=0)))
