"""The routes that answer from the live version."""

from typing import Annotated

from fastapi import FastAPI, Query, Response

from freshrec.http.engine import Engine
from freshrec.http.replies import reply
from freshrec.http.shapes import MAX_ITEMS_A_REPLY, Id, ListOptions, RerankBody, SessionBody, UsersBody, to_request
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.request import Options
from freshrec.pipeline.serving.view import View


def add_routes(app: FastAPI, engine: Engine) -> None:
    @app.get("/recommend/{user_id:path}", tags=["Ask"])
    async def recommend(user_id: Id, options: Annotated[ListOptions, Query()]) -> Response:
        """A list for a user, from all of their events so far. An unknown user gets what is trending."""
        return reply((await engine.recommend([user_id], to_request(options)))[0])

    @app.post("/recommend", tags=["Ask"])
    async def recommend_batch(body: UsersBody) -> Response:
        """A list for each user, in the order given."""
        if len(body.users) * (body.offset + body.k) > MAX_ITEMS_A_REPLY:
            raise FreshrecError(f"A reply holds at most {MAX_ITEMS_A_REPLY} items. Send fewer users at once.")
        return reply(await engine.recommend(body.users, to_request(body)))

    @app.post("/session", tags=["Ask"])
    async def recommend_session(body: SessionBody) -> Response:
        """A list for an anonymous visitor, from the items that they have just seen. Nothing is stored."""
        return reply(await engine.recommend_to_visitor(to_request(body, items=body.items)))

    @app.post("/rerank", tags=["Ask"])
    async def rerank(body: RerankBody) -> Response:
        """Your own candidates in a user's order. Unknown items come last; the filters still apply."""
        if body.among is not None:
            raise FreshrecError("On this route `items` are the items to rank among. Leave `among` out.")
        request = to_request(body, among=body.items, k=min(body.k, max(len(body.items), body.untouched, 1)))
        return reply((await engine.recommend([body.user_id], request))[0])

    @app.get("/similar/{item_id:path}", tags=["Ask"])
    async def similar(item_id: Id, options: Annotated[Options, Query()]) -> Response:
        """The items most like an item."""
        answer = await engine.recommend_to_visitor(to_request(options, kind="similar", items=[item_id]))
        return reply(
            {"item_id": item_id, "items": answer.items} | ({"unmatched": answer.unmatched} if answer.unmatched else {})
        )

    @app.get("/interests/{user_id:path}", tags=["Ask"])
    async def interests(user_id: Id) -> Response:
        """A user's interests, each with its age and nearest items."""
        return reply({"user_id": user_id, "interests": await engine.look(View.interests, [user_id])})
