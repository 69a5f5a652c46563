"""The routes that take events, items and logins, through the same parser and ingest as every other source."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec
import polars as pl
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field

from freshrec.http.examples import EXAMPLES
from freshrec.http.replies import from_store, reply
from freshrec.http.shapes import Id
from freshrec.http.workers import Workers
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.ingestion.loading import load_items, stored_columns
from freshrec.pipeline.ingestion.parser import parse_item_records, parse_records
from freshrec.pipeline.ingestion.parser.records import MAX_NESTING, is_too_deep, without_nan
from freshrec.pipeline.serving.request import Options
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.training import operations

MAX_RECORDS = 10_000
_REASONS_SHOWN = 20
_BAD_BODY = f"The body must be a JSON object, a list of them, or one a line, each nested at most {MAX_NESTING} deep."
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_whole = msgspec.json.Decoder(msgspec.Raw).decode

_EVENT_FIELDS = frozendict(
    user_id=("string", "Who acted."),
    item_id=("string", "What they acted on."),
    timestamp=("string", "ISO 8601, or a number of seconds, milliseconds or microseconds since 1970."),
    event_type=("string", "Such as view, cart, purchase or dislike. It sets the event's weight."),
    rating=("number", "For a rating."),
    domain=("string", "The part of the site, such as books."),
    session_id=("string", "The visit that the event belongs to."),
    request_id=("string", "That of the shelf's list that led to the event."),
    value=("number", "What the event is worth, such as a purchase's price."),
)
_ITEM_FIELDS = frozendict(
    item_id=("string", "The id that events use."),
    title=("string", "Shown on the dashboard and the command line."),
    categories=("array", "For the category and diversity options."),
    domain=("string", "For the domain option."),
    hidden=("boolean", "Keeps it out of every list."),
    available_from=("string", "It is in no list before this time."),
    available_until=("string", "It is in no list from this time on."),
    vector=("array", "Your own embedding of the item. All of a store's vectors have one length."),
)

type Stored = tuple[dict[str, Any], pl.DataFrame]
"""The summary, and the rejects."""


class Login(BaseModel):
    model_config = Options.model_config

    visitor_id: Id = Field(description="The id that their events had so far, such as session:81.")
    user_id: Id = Field(description="Who they turned out to be.")


def add_routes(app: FastAPI, store: Store, settings: Settings, workers: Workers) -> None:
    item_settings = settings.replace(columns={}, row_filter=None)  # Those two describe events.

    def store_events(body: bytes) -> Stored:
        parsed = parse_records(_records(body), lambda n: f"POST /events, record {n + 1}", settings)
        return asdict(ingest(store, parsed)), parsed.rejects

    def store_items(body: bytes) -> Stored:
        records, stored = _records(body), stored_columns(store)
        table = parse_item_records(records, lambda n: f"POST /items, record {n + 1}", item_settings, stored)
        return asdict(load_items(store, [table])), table.rejects

    def store_merge(login: Login) -> int:
        with store.write() as conn:
            return operations.merge(conn, login.visitor_id, login.user_id)

    async def report(summary: dict[str, Any], rejects: pl.DataFrame) -> Response:
        if summary["accepted"]:
            await workers.catch_up()
        reasons = rejects.select("origin", "reason").head(_REASONS_SHOWN).to_dicts()
        all_bad = not summary["accepted"] and not summary.get("duplicates")
        return reply({**summary, "rejects": reasons}, 422 if all_bad else 200)

    @app.post("/events", tags=["Send"], openapi_extra=_takes("/events", _EVENT_FIELDS, required=3))
    async def post_events(request: Request) -> Response:
        """Store an event, a list of them, or one a line. They count in this replica's next answer."""
        body = await request.body()
        return await report(*await from_store(lambda: store_events(body)))

    @app.post("/items", tags=["Send"], openapi_extra=_takes("/items", _ITEM_FIELDS, required=1))
    async def post_items(request: Request) -> Response:
        """Add to the catalogue, or update the fields that each record has. It takes effect at once.

        Every other field is kept as an attribute: a number, text, flag, time or list. `null` clears one.
        """
        body = await request.body()
        return await report(*await from_store(lambda: store_items(body)))

    @app.post("/merge", tags=["Send"])
    async def post_merge(login: Login) -> Response:
        """A visitor has logged in: give the user their events that are stamped before now. It is safe to repeat."""
        moved = await from_store(lambda: store_merge(login))
        await workers.catch_up()
        return reply({"events": moved})


def _records(body: bytes) -> list[bytes]:
    body = without_nan(body.removeprefix(b"\xef\xbb\xbf").strip())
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


def _takes(path: str, fields: Mapping[str, tuple[str, str]], required: int) -> dict[str, Any]:
    """The body in the OpenAPI document. The first `required` fields must be there."""
    properties = {
        name: {"type": kind, "description": text}
        | ({"items": {"type": "number" if name == "vector" else "string"}} if kind == "array" else {})
        for name, (kind, text) in fields.items()
    }
    record = {"type": "object", "properties": properties, "required": list(fields)[:required]}
    schema = {"type": "array", "items": record, "maxItems": MAX_RECORDS}
    content = {"application/json": {"schema": schema, "example": EXAMPLES[path].body}}
    return {"requestBody": {"required": True, "content": content}}
