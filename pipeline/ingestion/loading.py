"""Storing the catalogue and the graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.schemas import ParsedTable
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import add_rejects


@dataclass(frozen=True)
class Loaded:
    accepted: int
    changed: int
    """Of the accepted rows, those that were new or different."""
    rejected: int


def load_table(
    store: Store, chunks: Iterable[ParsedTable], upsert: Callable[[Connection, pl.DataFrame], int]
) -> Loaded:
    accepted = changed = rejected = 0
    for chunk in chunks:
        with store.write() as conn:
            changed += upsert(conn, chunk.rows)
            add_rejects(conn, chunk.rejects, wall_clock())
        accepted, rejected = accepted + len(chunk.rows), rejected + len(chunk.rejects)
    return Loaded(accepted, changed, rejected)
