"""Forgetting a user's input, and knowing it when it comes again without keeping their id."""

import hashlib
import json
import re

import polars as pl
from sqlalchemy import Connection, delete, func, or_, select

from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.dialects import among, upsert
from freshrec.pipeline.store.events import sent_by
from freshrec.pipeline.store.figures import erase_figures
from freshrec.pipeline.store.ledger import Ledger, lock_ledger, update_ledger
from freshrec.pipeline.store.lists import erase_lists
from freshrec.pipeline.store.schema import erasures, events, rejects

# What may be an id in text that could not be parsed: a quoted string, a field, or a word.
_CANDIDATES = (r'[^"]+', r"[^,;|\t\r\n]+", r"[\w.@+-]+", r"\w+")


def _digest(ledger: Ledger, user_id: str) -> str:
    return hashlib.blake2b(user_id.encode(), key=ledger.erasure_key, digest_size=16).hexdigest()


def erase_user(conn: Connection, user_id: str) -> int:
    """Delete a user's events, rejects and lists, and count the events. Their later events are accepted again."""
    lock_ledger(conn)
    newest = conn.scalar(select(func.max(events.c.timestamp)).where(sent_by(conn, user_id)))
    return erase_span(conn, user_id, None, max(wall_clock(), newest or 0) + 1)


def erase_span(conn: Connection, user_id: str, start: int | None, end: int) -> int:
    """The same for the events from `start` until before `end`. From now on ingest refuses this id before `end`."""
    ledger = lock_ledger(conn)
    until = max([end - 1, *_erased_among(conn, ledger, pl.Series([user_id])).values()])
    deleted = conn.execute(delete(events).where(sent_by(conn, user_id, start, end))).rowcount
    erase_figures(conn, user_id, start, end)
    erase_lists(conn, user_id, start, end)
    _erase_rejects(conn, user_id.replace("\0", "\ufffd"))
    upsert(conn, erasures, pl.DataFrame({"digest": [_digest(ledger, user_id)], "until": [until]}), ["until"])
    update_ledger(conn, events=ledger.events - deleted, erased_until=max(until, ledger.erased_until or 0))
    return deleted


def _erase_rejects(conn: Connection, user_id: str) -> None:
    spellings = {user_id, json.dumps(user_id)[1:-1], user_id.replace('"', '""')}
    holds_id = or_(*(rejects.c.raw.contains(text, autoescape=True) for text in spellings))
    suspects = conn.execute(select(rejects.c.digest, rejects.c.raw).where(rejects.c.user_id.is_(None), holds_id))
    # Only as a whole word: user 7 is in nearly every timestamp.
    whole = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, spellings))})(?![^\W_])")
    unparsed = among(conn, rejects.c.digest, [digest for digest, raw in suspects if whole.search(raw)])
    conn.execute(delete(rejects).where((rejects.c.user_id == user_id) | unparsed))


def _erased_among(conn: Connection, ledger: Ledger, user_ids: pl.Series) -> dict[str, int]:
    ids = {_digest(ledger, user_id): user_id for user_id in user_ids.drop_nulls().unique()}
    found = conn.execute(select(erasures).where(among(conn, erasures.c.digest, ids)))
    return {ids[digest]: until for digest, until in found}


def without_erased_events(conn: Connection, ledger: Ledger, frame: pl.DataFrame) -> pl.DataFrame:
    if ledger.erased_until is None:
        return frame
    old = frame.filter(pl.col("timestamp") <= ledger.erased_until)
    if old.is_empty() or not (erased := _erased_among(conn, ledger, old["user_id"])):
        return frame
    until = pl.col("user_id").replace_strict(erased, default=None, return_dtype=pl.Int64)
    return frame.filter(until.is_null() | (pl.col("timestamp") > until))


def without_erased_rejects(conn: Connection, ledger: Ledger, frame: pl.DataFrame) -> pl.DataFrame:
    if ledger.erased_until is None or frame.is_empty():
        return frame
    unparsed = pl.when(pl.col("user_id").is_null()).then("raw").fill_null("")
    found = (unparsed.str.extract_all(pattern) for pattern in _CANDIDATES)
    names = frame.select(pl.concat_list(*found, pl.col("user_id"))).to_series()
    erased = _erased_among(conn, ledger, names.explode())
    return frame.filter(~names.list.eval(pl.element().is_in(list(erased))).list.any()) if erased else frame
