"""The pages on which to look at lists: an item's page, and a form to try any request."""

from collections.abc import Callable
from contextlib import suppress
from math import log
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi import Request as HTTPRequest
from fastapi.responses import HTMLResponse

from freshrec.arguments import as_id, as_request
from freshrec.http.engine import Engine
from freshrec.http.replies import page, status_of
from freshrec.pipeline.data.attributes import AttributeType
from freshrec.pipeline.errors import FreshrecError, NotFoundError
from freshrec.pipeline.serving.answers import Recommendation
from freshrec.pipeline.serving.kinds import KINDS
from freshrec.pipeline.serving.request import LIST_OPTIONS, Options, Request
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY

_ITEMS_SHOWN = 10
_HALF_LIVES_SHOWN = slice(2, None, 2)
_WORDS: dict[AttributeType, Callable[[Any], str]] = {
    "text": str,
    "number": "{:.15g}".format,
    "flag": lambda value: "yes" if value else "no",
    "time": "{:%Y-%m-%d %H:%M} UTC".format,
    "list": ", ".join,
}


def add_routes(app: FastAPI, engine: Engine) -> None:
    async def titles(*answers: Recommendation) -> dict[str, str]:
        ids = [item.item_id for answer in answers for item in answer.items]
        found = await engine.look(lambda view, _: view.catalogue.titles(ids))
        return {item: title or item for item, title in zip(ids, found, strict=True)}

    @app.get("/item", include_in_schema=False)
    async def item(item_id: Annotated[str, Query(alias="id")] = "") -> HTMLResponse:
        item_id, lists = as_id(item_id), dict[str, Recommendation]()
        try:
            facts = await engine.look(lambda view, _: _item(view, item_id))
            for kind in ("similar", "together"):
                with suppress(NotFoundError):
                    request = Request(kind=kind, items=(item_id,), k=_ITEMS_SHOWN, explain=True)
                    lists[kind] = await engine.recommend_to(None, request)
            return page("item.html", item_id=item_id, lists=lists, titles=await titles(*lists.values()), **facts)
        except FreshrecError as error:
            return page("problem.html", status_of(error), message=str(error))

    @app.get("/try", include_in_schema=False)
    async def try_a_request(call: HTTPRequest) -> HTMLResponse:
        typed = {name: text for name, text in call.query_params.items() if text.strip()}
        form = {"typed": typed, "fields": Options.model_fields, "several": LIST_OPTIONS}
        form |= {"choices": {"shelf": engine.shelves.requests, "kind": KINDS, "exclude_seen": ("true", "false")}}
        options: dict[str, Any] = {"explain": True} | {
            name: [line.strip() for line in text.splitlines() if line.strip()] if name in LIST_OPTIONS else text
            for name, text in typed.items()
            if name not in ("user_id", "shelf")
        }
        try:
            request = engine.shelves.request(typed["shelf"], options) if "shelf" in typed else as_request(options)
            answer = await engine.recommend_to(as_id(typed.get("user_id", "")), request)
            return page("try.html", answer=answer, titles=await titles(answer), problem=None, **form)
        except FreshrecError as error:
            return page("try.html", status_of(error), answer=None, problem=str(error), **form)


def _item(view: View, item_id: str) -> dict[str, Any]:
    catalogue, signals = view.catalogue, view.ranker.signals
    entry, row = catalogue.entries([item_id]), signals.items.find([item_id])
    liked = bool(signals.trend.known(row)[0])
    if not (entry[0] or liked):
        raise NotFoundError(f"Item {item_id!r} is not in the catalogue, and has no event yet.")
    values = {name: (catalogue.values(name, entry).to_list()[0], kind) for name, kind in catalogue.types.items()}
    half_lives = signals.trend.half_lives[_HALF_LIVES_SHOWN]
    # A count that halves in a time T settles at the rate times T / ln 2.
    rates = signals.trend.counts(row)[0, _HALF_LIVES_SHOWN] * log(2) * DAY / half_lives
    pool = signals.trend.pool.items.tolist()
    return {
        "attributes": {name: _WORDS[kind](value) for name, (value, kind) in values.items() if value not in (None, [])},
        "shown": bool(catalogue.showable((), catalogue.period(view.moment))[entry[0]]),
        "rates": dict(zip(map(int, half_lives), rates.tolist(), strict=True)) if liked else {},
        "place": pool.index(row[0]) + 1 if row[0] in pool else None,
    }
