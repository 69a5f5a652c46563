"""Events that retention has deleted. Users' timelines still hold them, and a rebuild takes them from there."""

from contextlib import suppress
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

_USERS_AT_ONCE = 50_000


def with_pruned_events(
    conn: Connection, weighed: pl.DataFrame, live: Version | None, merged_until: int
) -> pl.DataFrame:
    """The stored events, as `TimelineReader.weighed` gives them, with the deleted ones that timelines have.

    Both follow the merges up to `merged_until`.
    """
    before = read_ledger(conn).pruned_before
    if before is None or live is None:
        return weighed
    # Every kept version has learned what was deleted, so another can stand in for a live one that is damaged.
    for version in (live, *reversed(list_versions(conn))):
        with suppress(DamagedVersionError):
            read_part(conn, version, "vocabularies", (vocabularies := Vocabularies()).tables)
            settings = recorded_settings(version.settings)
            reader = TimelineReader(version, vocabularies, settings, settings.dimension)
            groups = batched(list_users(conn, version), _USERS_AT_ONCE, strict=False)
            frames = [_events(reader.read(conn, users), vocabularies, before) for users in groups]
            pruned = pl.concat([weighed.clear(), *frames], how="diagonal_relaxed")
            pruned = merges_between(conn, version.merged_until, merged_until).reassign(pruned)
            return pl.concat([weighed, pruned.join(weighed, ["user_id", "item_id", "timestamp", "type"], "anti")])
    return weighed


def _events(timelines: Timelines, vocabularies: Vocabularies, before: int) -> pl.DataFrame:
    old = timelines.time < before
    events = timelines.events.values[old]
    return pl.DataFrame(
        {
            "user_id": pl.Series(timelines.users, dtype=pl.String).gather(timelines.owner[old]),
            "item_id": pl.Series(vocabularies.items.names).gather(events["item"].copy()),
            "timestamp": events["time"].copy(),
            "rating": pl.Series(events["rating"].astype(np.float64)).fill_nan(None),
            "domain": pl.Series(vocabularies.domains.names).gather(events["domain"].astype(np.int32)).replace("", None),
            "weight": events["weight"].copy(),
            "session": events["session"].astype(np.int64),
            "type": events["type"].astype(np.int64),
            "muted": (events["muted"] & SET_ASIDE).astype(np.int64),
        }
    )
