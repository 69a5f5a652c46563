"""The users' part of a version: from stored rows and tables of events to timelines, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.arrays import Array, Ragged
from freshrec.pipeline.data.tables import Vocabulary
from freshrec.pipeline.data.timelines import EVENT, SET_ASIDE, Timelines, interest_dtype, text_codes
from freshrec.pipeline.data.vocabularies import Vocabularies
from freshrec.pipeline.ingestion.interest import interest, rejection
from freshrec.pipeline.settings.reading import InterestSettings
from freshrec.pipeline.store.memories import NO_ROW, UserRow, read_memories
from freshrec.pipeline.store.versions import Version

_MOST_DOMAINS = np.iinfo(EVENT["domain"]).max


@dataclass(frozen=True)
class TimelineReader:
    """Reads the timelines that one version stored, and adds newer events to them."""

    version: Version | None
    vocabularies: Vocabularies
    settings: InterestSettings
    dimension: int

    def read(self, conn: Connection, users: Sequence[str]) -> Timelines:
        """What the version holds of these distinct users."""
        return self.decode(read_memories(conn, self.version, users), users)

    def with_events(self, conn: Connection, events: pl.DataFrame, also: Sequence[str] = ()) -> tuple[Timelines, Array]:
        """The timelines of the events' users and of `also`, with the events in them, and the events' positions."""
        users, owners, records = self.encode(events, also)
        return self.read(conn, users).merged(owners, records)

    def timelines_of(self, weighed: pl.DataFrame) -> Timelines:
        """Timelines of these events alone."""
        users, owners, records = self.encode_weighed(weighed)
        return self.decode({}, users).merged(owners, records)[0]

    def decode(self, found: Mapping[str, UserRow], users: Sequence[str]) -> Timelines:
        """Timelines from stored rows. A user with no row gets an empty one."""
        rows = [found.get(user, NO_ROW) for user in users]
        events = Ragged.from_blobs([row.timeline for row in rows], EVENT)
        written = np.repeat(np.array([row.version for row in rows], np.int64), events.lengths)
        if (stale := self.vocabularies.freed_at.data[events.values["item"]] > written).any():
            events = events.where(~stale)
        return Timelines(users, events, Ragged.from_blobs([row.memory for row in rows], interest_dtype(self.dimension)))

    def encode(self, events: pl.DataFrame, also: Sequence[str] = ()) -> tuple[list[str], Array, Array]:
        """The users of the events and of `also`, sorted; each event's place among them; and its EVENT record."""
        return self.encode_weighed(self.weighed(events), also)

    def weighed(self, events: pl.DataFrame) -> pl.DataFrame:
        """The events that like or reject an item, with the columns that their records need."""
        events = events.with_columns(weight=interest(self.settings)).filter(
            (pl.col("weight") > 0) | rejection(self.settings)
        )
        return events.select(
            *("user_id", "item_id", "timestamp", "event_type", "rating", "domain", "weight"),
            session=pl.Series(codes_of(events["session_id"])),
            type=pl.Series(codes_of(events["event_type"])),
            muted=(pl.col("set_aside") if "set_aside" in events else pl.lit(False)).cast(pl.Int64) * SET_ASIDE,
        )

    def encode_weighed(self, events: pl.DataFrame, also: Sequence[str] = ()) -> tuple[list[str], Array, Array]:
        """New items get their rows in order of time, so that no later event changes an earlier item's row."""
        events = events.sort("timestamp", "item_id", "event_type", "user_id")
        records = np.zeros(len(events), EVENT)
        records["time"], records["weight"] = events["timestamp"], events["weight"]
        records["rating"] = events["rating"].clip(-6e4, 6e4).to_numpy()
        records["item"] = _rows(self.vocabularies.items, events["item_id"])
        domains = _rows(self.vocabularies.domains, events["domain"])
        records["domain"] = domains * (domains <= _MOST_DOMAINS)
        records["session"], records["type"], records["muted"] = events["session"], events["type"], events["muted"]
        users = pl.concat([events["user_id"].unique(), pl.Series(also, dtype=pl.String)]).unique().sort()
        return users.to_list(), _translate(events["user_id"], users, np.arange(len(users))), records


def memory_rows(timelines: Timelines, version: int, root: int) -> pl.DataFrame:
    own = timelines.bounded()
    users = own.users
    return pl.DataFrame(
        {
            "user_id": pl.Series(own.users, dtype=pl.String),
            "version": np.full(len(users), version),
            "root": np.full(len(users), root),
            "last_seen": np.append(0, own.time)[own.events.offsets[1:]] * (own.events.lengths > 0),
            "timeline": pl.Series(own.events.to_blobs(), dtype=pl.Binary),
            "interests": pl.Series(own.memories.to_blobs(), dtype=pl.Binary),
        }
    )


def _rows(vocabulary: Vocabulary, names: pl.Series) -> Array:
    distinct = names.drop_nulls().unique(maintain_order=True)
    return _translate(names, distinct, vocabulary.add(distinct.to_list()))


def codes_of(names: pl.Series) -> Array:
    """Each name's `text_codes`; 0 for null."""
    distinct = names.drop_nulls().unique()
    return _translate(names, distinct, text_codes(distinct.to_list()))


def _translate(names: pl.Series, distinct: pl.Series, numbers: Array) -> Array:
    """Each name's number; 0 for null."""
    if distinct.is_empty():
        return np.zeros(len(names), np.int64)
    return names.replace_strict(distinct, pl.Series(numbers), default=0, return_dtype=pl.Int64).to_numpy()
