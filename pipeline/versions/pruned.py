"""Events that retention has deleted. Users' timelines still hold them, and a rebuild takes them from there."""

from collections.abc import Iterator
from itertools import batched

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.timelines import SET_ASIDE, Timelines
from freshrec.pipeline.data.vocabularies import Vocabularies
from freshrec.pipeline.errors import DamagedVersionError
from freshrec.pipeline.settings.learning import recorded_settings
from freshrec.pipeline.store.ledger import read_ledger
from freshrec.pipeline.store.memories import list_users
from freshrec.pipeline.store.merges import merges_between
from freshrec.pipeline.store.versions import Version, list_versions
from freshrec.pipeline.versions.checkpoints import read_part
from freshrec.pipeline.versions.users import TimelineReader

_USERS_AT_ONCE = 2_000
_IDENTITY = ["user_id", "item_id", "timestamp", "type"]


def pruned_events(conn: Connection, live: Version | None, merged_until: int) -> Iterator[pl.DataFrame]:
    """The events in timelines that are old enough to have been deleted, as the merges up to a time have left them.

    They are as `TimelineReader.weighed` gives them, but their `event_type` is null: a timeline has only its code.
    """
    before = read_ledger(conn).pruned_before
    if before is None or live is None:
        return
    # Every kept version has learned what was deleted, so another can stand in for a live one that is damaged.
    for version in (live, *reversed(list_versions(conn))):
        try:
            read_part(conn, version, "vocabularies", (vocabularies := Vocabularies()).tables)
        except DamagedVersionError:
            continue
        settings, merges = recorded_settings(version.settings), merges_between(conn, version.merged_until, merged_until)
        reader = TimelineReader(version, vocabularies, settings, settings.dimension)
        names = pl.Series(vocabularies.items.names), pl.Series(vocabularies.domains.names)
        for users in batched(list_users(conn, version), _USERS_AT_ONCE, strict=False):
            yield merges.reassign(_events(reader.read(conn, users), *names, before))
        return


def without_repeated(events: pl.DataFrame) -> pl.DataFrame:
    """Stored and pruned events, less the pruned ones that are still stored after all."""
    if not events["event_type"].has_nulls():
        return events
    stored, pruned = events.drop_nulls("event_type"), events.filter(pl.col("event_type").is_null())
    return pl.concat([stored, pruned.join(stored, _IDENTITY, "anti", maintain_order="left")])


def _events(timelines: Timelines, items: pl.Series, domains: pl.Series, before: int) -> pl.DataFrame:
    old = timelines.time < before
    events = timelines.events.values[old]
    return pl.DataFrame(
        {
            "user_id": pl.Series(timelines.users, dtype=pl.String).gather(timelines.owner[old]),
            "item_id": items.gather(events["item"].copy()),
            "timestamp": events["time"].copy(),
            "event_type": pl.repeat(None, len(events), dtype=pl.String, eager=True),
            "rating": pl.Series(events["rating"].astype(np.float64)).fill_nan(None),
            "domain": domains.gather(events["domain"].astype(np.int32)).replace("", None),
            "weight": events["weight"].copy(),
            "session": events["session"].astype(np.int64),
            "type": events["type"].astype(np.int64),
            "muted": (events["muted"] & SET_ASIDE).astype(np.int64),
        }
    )
