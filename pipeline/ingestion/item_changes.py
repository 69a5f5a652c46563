"""Catalogue changes from Kafka. Changes, rejects and offsets commit together, or not at all."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.data.schemas import REJECT_SCHEMA
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import Consumed, Counts
from freshrec.pipeline.ingestion.parser import parse_item_records
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.catalogue import drop_items, stored_columns, write_items
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.ledger import lock_ledger
from freshrec.pipeline.store.rejects import add_rejects, with_reasons
from freshrec.pipeline.store.senders import mark_active


class ItemRecord(NamedTuple):
    sender: tuple[str, int]
    origin: str
    key: bytes | None
    value: bytes | None
    """None for a tombstone, whose key names the item to drop."""
    problem: str | None = None
    """Why the consumer could not decode it, and left it empty."""


def apply_item_records(
    store: Store, records: Sequence[ItemRecord], progress: Consumed, settings: ReadingSettings
) -> Counts:
    """The catalogue ends as if the records were applied one by one."""
    with store.write() as conn:
        lock_ledger(conn)
        progress.advance(conn, now := wall_clock())
        if not records:
            return Counts()
        rejects = _apply_what_fits(conn, records, settings)
        add_rejects(conn, with_reasons(rejects, {one.origin: one.problem for one in records if one.problem}), now)
        rejected = set(rejects["origin"])
        mark_active(conn, {record.sender for record in records if record.origin not in rejected}, now)
    return Counts(accepted=len(records) - len(rejects), rejected=len(rejects))


def _apply_what_fits(conn: Connection, records: Sequence[ItemRecord], settings: ReadingSettings) -> pl.DataFrame:
    """Returns the rejects. What would stop a file's load must not stop a topic, so halving finds the records."""
    try:
        with conn.begin_nested():
            return _apply(conn, records, settings)
    except FreshrecError as error:
        if len(records) > 1:
            halves = records[: len(records) // 2], records[len(records) // 2 :]
            return pl.concat([_apply_what_fits(conn, half, settings) for half in halves])
        raw = (records[0].value or b"").decode(errors="replace")
        return pl.DataFrame([(records[0].origin, str(error), raw, None)], REJECT_SCHEMA, orient="row")


def _apply(conn: Connection, records: Sequence[ItemRecord], settings: ReadingSettings) -> pl.DataFrame:
    stored = stored_columns(conn)

    def parse(places: list[int], values: list[bytes | None]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The clean rows, with each one's `place` among the records, and the rejects."""
        if not places:
            return pl.DataFrame(schema={"item_id": pl.String, "place": pl.Int64}), pl.DataFrame(schema=REJECT_SCHEMA)
        table = parse_item_records(values, lambda index: records[places[index]].origin, settings, stored)
        rejected = set(table.rejects["origin"])
        kept = pl.Series("place", [place for place in places if records[place].origin not in rejected], pl.Int64)
        return table.rows.with_columns(kept), table.rejects

    places = [place for place, record in enumerate(records) if record.value is None]
    tombstones, bad_keys = parse(places, [_naming_record(records[place].key) for place in places])
    places = [place for place, record in enumerate(records) if record.value is not None]
    rows, bad_rows = parse(places, [records[place].value for place in places])

    # A tombstone leaves nothing of an item, so only the records after its last one count.
    last = tombstones.group_by("item_id", maintain_order=True).agg(dropped_at=pl.max("place"))
    rows = rows.join(last, "item_id", "left", maintain_order="left")
    drop_items(conn, last["item_id"])
    write_items(conn, rows.filter(pl.col("place") > pl.col("dropped_at").fill_null(-1)).drop("place", "dropped_at"))
    reason = "a tombstone's key must be the item's id: " + pl.col("reason")
    return pl.concat([bad_rows, bad_keys.with_columns(reason=reason)])


def _naming_record(key: bytes | None) -> bytes:
    """A JSON record with the id in a key. The key is plain text, a JSON string, or a JSON object with the id."""
    if key and key.startswith(b"{"):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            msgspec.json.decode(key, type=msgspec.Raw)
            return key
    if key and len(key) > 1 and key.startswith(b'"') and key.endswith(b'"'):
        return b'{"item_id":%b}' % key
    try:
        return msgspec.json.encode({"item_id": (key or b"").decode()})
    except UnicodeDecodeError:
        return key or b""  # The parser says why it is a reject.
