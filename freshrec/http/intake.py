"""The routes that take events and items, through the same parser and ingest as every other source."""

from dataclasses import asdict
from typing import Any

import msgspec
import polars as pl
from fastapi import FastAPI, Request, Response

from freshrec.http.engine import Engine
from freshrec.http.replies import from_store, reply
from freshrec.inputs import item_tables
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.ingestion.loading import load_table
from freshrec.pipeline.ingestion.parser import parse_records
from freshrec.pipeline.ingestion.parser.records import MAX_NESTING, is_too_deep
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.catalogue import upsert_items
from freshrec.pipeline.store.database import Store

MAX_RECORDS = 10_000
_REASONS_SHOWN = 20
_BAD_BODY = f"The body must be a JSON object, a list of them, or one a line, each nested at most {MAX_NESTING} deep."
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_whole = msgspec.json.Decoder(msgspec.Raw).decode

type Stored = tuple[dict[str, int], pl.DataFrame]
"""The counts, and the rejects."""


def add_routes(app: FastAPI, store: Store, settings: Settings, engine: Engine) -> None:
    item_settings = settings.replace(columns={}, row_filter=None)  # Those two describe events.

    def store_events(body: bytes) -> Stored:
        parsed = parse_records(_records(body), lambda n: f"POST /events, record {n + 1}", settings)
        return asdict(ingest(store, parsed)), parsed.rejects

    def store_items(body: bytes) -> Stored:
        tables = item_tables(_records(body), lambda n: f"POST /items, record {n + 1}", item_settings)
        return asdict(load_table(store, tables, upsert_items)), pl.concat(one.rejects for one in tables)

    async def report(counts: dict[str, int], rejects: pl.DataFrame) -> Response:
        if counts["accepted"]:
            await engine.catch_up()
        reasons = rejects.select("origin", "reason").head(_REASONS_SHOWN).to_dicts()
        all_bad = counts["rejected"] == sum(counts.values())
        return reply({**counts, "rejects": reasons}, 422 if all_bad else 200)

    event = {"user_id": "ada", "item_id": "tent-2", "timestamp": "2024-03-31T18:00:00Z", "event_type": "view"}

    @app.post("/events", tags=["Send"], openapi_extra=_takes(event))
    async def post_events(request: Request) -> Response:
        """Store an event, a list of them, or one a line. They count in this replica's next answer."""
        body = await request.body()
        return await report(*await from_store(lambda: store_events(body)))

    item = {"item_id": "tent-2", "title": "Tent for two", "categories": ["Camping"], "hidden": False}

    @app.post("/items", tags=["Send"], openapi_extra=_takes(item))
    async def post_items(request: Request) -> Response:
        """Add to the catalogue, or update the fields that each record has. It takes effect at once."""
        body = await request.body()
        return await report(*await from_store(lambda: store_items(body)))


def _records(body: bytes) -> list[bytes]:
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    is_list = body.startswith(b"[")
    try:
        records = list(map(bytes, _split(body) if is_list else [_whole(body)]))
    except msgspec.DecodeError, RecursionError:
        if is_list or not body:
            raise FreshrecError(_BAD_BODY) from None
        records = [line for line in body.split(b"\n", 2 * MAX_RECORDS) if line.strip()]
    if not 1 <= len(records) <= MAX_RECORDS:
        raise FreshrecError(f"Send from 1 to {MAX_RECORDS} records at once.")
    # How deep a list can be split depends on the size of the stack, so the limit decides, on every machine alike.
    if is_list and any(map(is_too_deep, records)):
        raise FreshrecError(_BAD_BODY)
    return records


def _takes(example: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "array", "items": {"type": "object"}, "maxItems": MAX_RECORDS}
    content = {"application/json": {"schema": schema, "example": [example]}}
    return {"requestBody": {"required": True, "content": content}}
