"""The routes that answer from the live version."""

from itertools import batched
from typing import Annotated

from fastapi import FastAPI, Query, Response
from fastapi import Request as HTTPRequest

from freshrec.http.engine import Engine
from freshrec.http.replies import read_store, reply
from freshrec.http.shapes import (
    MAX_ITEMS_A_REPLY,
    AudienceOptions,
    Id,
    ListOptions,
    RerankBody,
    SessionBody,
    UsersBody,
    VisitOptions,
    to_request,
)
from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.audience import keenest
from freshrec.pipeline.serving.request import Options
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.memories import list_users

_USERS_AT_ONCE = 192


def add_routes(app: FastAPI, store: Store, engine: Engine) -> None:
    shelves = engine.shelves

    @app.get("/recommend/{user_id:path}", tags=["Ask"])
    async def recommend(user_id: Id, options: Annotated[ListOptions, Query()]) -> Response:
        """A list for a user, from all of their events so far. An unknown user gets what is trending."""
        return reply(await engine.recommend_to(user_id, to_request(options)))

    @app.get("/recommend", tags=["Ask"])
    async def recommend_to_anyone(options: Annotated[VisitOptions, Query()]) -> Response:
        """The same, on a page where the visitor may be unknown."""
        return reply(await engine.recommend_to(options.user_id, to_request(options)))

    @app.get("/shelves/{name}", tags=["Ask"])
    async def shelf(name: str, options: Annotated[VisitOptions, Query()], call: HTTPRequest) -> Response:
        """The list of a shelf in the settings. The options add to its rules, and replace its other options."""
        given = {option: getattr(options, option) for option in call.query_params.keys() - {"user_id"}}
        if "explain" not in shelves.named(name).model_fields_set:
            given["explain"] = options.explain
        return reply(await engine.recommend_to(options.user_id, shelves.request(name, given)))

    @app.post("/recommend", tags=["Ask"])
    async def recommend_batch(body: UsersBody) -> Response:
        """A list for each user, in the order given."""
        if len(body.users) * (body.offset + body.k) > MAX_ITEMS_A_REPLY:
            raise FreshrecError(f"A reply holds at most {MAX_ITEMS_A_REPLY} items. Send fewer users at once.")
        return reply(await engine.recommend(body.users, to_request(body)))

    @app.post("/session", tags=["Ask"])
    async def recommend_session(body: SessionBody) -> Response:
        """A list for an anonymous visitor, from the items that they have just seen. Nothing is stored."""
        return reply(await engine.recommend_to(None, to_request(body)))

    @app.post("/rerank", tags=["Ask"])
    async def rerank(body: RerankBody) -> Response:
        """Your own candidates in a user's order. Unknown items come last; the filters still apply."""
        if body.among is not None:
            raise FreshrecError("On this route `items` are the items to rank among. Leave `among` out.")
        k = min(body.k, max(len(body.items), body.untouched, 1))
        return reply(await engine.recommend_to(body.user_id, to_request(body, among=body.items, items=(), k=k)))

    @app.get("/similar/{item_id:path}", tags=["Ask"])
    async def similar(item_id: Id, options: Annotated[Options, Query()]) -> Response:
        """The items most like an item."""
        answer = await engine.recommend_to(None, to_request(options, kind="similar", items=(item_id,)))
        return reply(
            {"item_id": item_id, "items": answer.items} | ({"unmatched": answer.unmatched} if answer.unmatched else {})
        )

    @app.get("/audience/{item_id:path}", tags=["Ask"])
    async def audience(item_id: Id, options: Annotated[AudienceOptions, Query()]) -> Response:
        """The users most likely to want an item. It scores every user, while other requests keep their turn."""

        def score(view: View, timelines: Timelines) -> Array:
            return view.wanting(item_id, options.exclude_seen, timelines)

        version = await engine.look(lambda view, _: view.version)
        stored = await read_store(store, lambda conn: list_users(conn, version)) if version else []
        users = await engine.look(lambda view, _: view.newest.with_events(stored))
        scores = [await engine.look(score, part) for part in batched(users, _USERS_AT_ONCE, strict=False)]
        return reply({"item_id": item_id, "users": keenest(users, scores, options.k)})

    @app.get("/interests/{user_id:path}", tags=["Ask"])
    async def interests(user_id: Id) -> Response:
        """A user's interests, each with its age and nearest items."""
        return reply({"user_id": user_id, "interests": await engine.look(View.interests, [user_id])})
