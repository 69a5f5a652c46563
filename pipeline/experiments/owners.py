"""Reading rows by whose they are. A merge gives a user a visitor's lists just as it gives them the events."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.merges import with_owners, with_visitors

type Reader = Callable[[Connection, Iterable[str], int | None, int | None], pl.DataFrame]
"""Gives the rows that came with some ids, from one time until before another."""


@dataclass(frozen=True)
class Owners:
    conn: Connection
    merged_until: int

    def named(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their `owner`. Their `user_id` stays the id that they came with."""
        return rows.with_columns(owner=with_owners(self.conn, rows, self.merged_until)["user_id"])

    def near(self, read: Reader, rows: pl.DataFrame, before: int, after: int | None) -> pl.DataFrame:
        """At least what the rows' owners have from `before` each row's time until `after` it, or for ever."""
        found = []
        # A day at a time, so that one old row does not make it read everyone's history.
        for _, part in rows.filter(pl.col("owner") != "").group_by(pl.col("timestamp") // DAY):
            first, last = part["timestamp"].sort().gather([0, -1])
            ids = part["owner"].unique().to_list()
            ids = list(with_visitors(self.conn, ids)) if self.merged_until else ids
            found.append(read(self.conn, ids, first - before, None if after is None else last + after + 1))
        return self.named(pl.concat(found).unique() if found else read(self.conn, [], None, None))
