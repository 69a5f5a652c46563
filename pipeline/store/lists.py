"""The log of shelves' lists."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from sqlalchemy import ColumnElement, Connection, Select, Table, delete, func, select, update

from freshrec.pipeline.store.dialects import among, insert_new, lock_row, read_frame, upsert
from freshrec.pipeline.store.schema import attributions, list_ledger, lists, lost_lists

LIST_SCHEMA = pl.Schema(
    {
        "request_id": pl.String(),
        "user_id": pl.String(),
        "timestamp": pl.Int64(),
        "shelf": pl.String(),
        "experiment": pl.String(),
        "arm": pl.String(),
        "version": pl.Int64(),
        "items": pl.String(),
    }
)
ITEM_SEPARATOR = "\n"
_SELECT = select(*(lists.c[name] for name in LIST_SCHEMA))
_LEDGER = select(list_ledger.c.batch)


def new_request_id(time: int) -> str:
    """Ids sort by time, so new ones go to the end of the index, and retention deletes a range of it."""
    return f"{time:014x}{os.urandom(9).hex()}"


def newest_list_batch(conn: Connection) -> int:
    batch: int = conn.execute(_LEDGER).scalar_one()
    return batch


def lock_list_ledger(conn: Connection) -> int:
    """Keep other writers of lists out until this transaction ends, and return the newest batch."""
    return int(lock_row(conn, _LEDGER).batch)


def add_lists(conn: Connection, frame: pl.DataFrame, batch: int) -> None:
    """Store the new lists as this batch. The caller has locked the list ledger."""
    insert_new(conn, lists, frame.with_columns(batch=pl.lit(batch)))
    conn.execute(update(list_ledger), {"batch": batch})


def save_lost(conn: Connection, process: str, total: int) -> None:
    upsert(conn, lost_lists, pl.DataFrame({"process": [process], "lists": [total]}), ["lists"])


def count_lost(conn: Connection) -> int:
    return int(conn.scalar(select(func.sum(lost_lists.c.lists))) or 0)


def of_users(
    conn: Connection, table: Table, ids: Iterable[str], start: int | None, end: int | None
) -> ColumnElement[bool]:
    """The rows that came with one of these ids, from `start` until before `end`."""
    own = among(conn, table.c.user_id, ids)
    own = own if start is None else own & (table.c.timestamp >= start)
    return own if end is None else own & (table.c.timestamp < end)


def batch_after(conn: Connection, table: Table, after: int, newest: int, rows: int) -> int:
    """The batch at which those after `after` have over this many rows together, or else the newest."""
    batch = table.c.batch
    found = conn.scalar(select(batch).where(batch > after, batch <= newest).order_by(batch).offset(rows).limit(1))
    return found or newest


def _frame(conn: Connection, query: Select[*tuple[Any, ...]]) -> pl.DataFrame:
    return read_frame(conn, query, LIST_SCHEMA)


def lists_of_batches(conn: Connection, after: int, last: int) -> pl.DataFrame:
    return _frame(conn, _SELECT.where(lists.c.batch > after, lists.c.batch <= last))


def lists_of_users(conn: Connection, ids: Iterable[str], start: int | None, end: int | None) -> pl.DataFrame:
    return _frame(conn, _SELECT.where(of_users(conn, lists, ids, start, end)))


def lists_of_requests(conn: Connection, request_ids: Iterable[str]) -> pl.DataFrame:
    return _frame(conn, _SELECT.where(among(conn, lists.c.request_id, request_ids)))


def places_seen(conn: Connection, ids: Iterable[str], start: int, end: int, last_batch: int) -> pl.DataFrame:
    """The shelves and arms that each of these users had a list from in that time, up to a batch."""
    names = ("user_id", "experiment", "shelf", "arm")
    query = select(*(lists.c[name] for name in names)).distinct()
    query = query.where(of_users(conn, lists, ids, start, end), lists.c.batch + 0 <= last_batch)
    return read_frame(conn, query, dict.fromkeys(names, pl.String))


def all_lists(conn: Connection, rows: int) -> Iterator[pl.DataFrame]:
    """Oldest first, this many at a time. The last part may be empty."""
    after = ""
    while True:
        yield (part := _frame(conn, _SELECT.where(lists.c.request_id > after).order_by("request_id").limit(rows)))
        if len(part) < rows:
            return
        after = part["request_id"][-1]


def oldest_list_time(conn: Connection) -> int | None:
    oldest = select(func.min(lists.c.request_id)).scalar_subquery()
    time: int | None = conn.scalar(select(lists.c.timestamp).where(lists.c.request_id == oldest))
    return time


def delete_lists_before(conn: Connection, moment: int, last_batch: int, rows: int) -> int:
    """Delete about this many of the oldest lists up to a batch, with their attributions, and count them."""
    ids, bound = lists.c.request_id, f"{max(moment, 0):014x}"
    bound = conn.scalar(select(ids).where(ids < bound).order_by(ids).offset(rows).limit(1)) or bound
    conn.execute(delete(attributions).where(attributions.c.request_id >= "", attributions.c.request_id < bound))
    return conn.execute(delete(lists).where(ids >= "", ids < bound, lists.c.batch + 0 <= last_batch)).rowcount


def erase_lists(conn: Connection, user_id: str, start: int | None, end: int) -> None:
    if user_id:  # The lists of unknown users are no one's.
        lock_list_ledger(conn)  # A batch that is being written commits first. Later ones see the erasure.
        conn.execute(delete(lists).where(of_users(conn, lists, [user_id], start, end)))
