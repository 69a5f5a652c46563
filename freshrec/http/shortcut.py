"""The hot routes without FastAPI's routing and parameter solving, which cost about as much as the ranking."""

from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import parse_qs, unquote_plus

from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from freshrec.http.engine import Engine
from freshrec.http.replies import reply
from freshrec.http.shapes import Id, ListOptions, to_request, to_shelf_request
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.answers import Recommendation
from freshrec.pipeline.serving.request import LIST_OPTIONS, Request
from freshrec.shelves import Shelves

_USER, _SHELF = "/recommend/", "/shelves/"
_LONGEST_QUERY = 1000
_as_id = TypeAdapter(Id).validate_python


class Shortcut:
    """Takes only what it can answer with 200. All else goes on to the declared route, for its refusal."""

    def __init__(self, app: ASGIApp, engine: Engine) -> None:
        self._app, self._engine = app, engine
        self._shelf_request = lru_cache(maxsize=256)(partial(_shelf_request, engine.shelves))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, query = scope["path"], scope["query_string"]
        if scope["method"] == "GET" and path.startswith((_USER, _SHELF)) and len(query) <= _LONGEST_QUERY:
            with suppress(ValidationError, FreshrecError):
                if path.startswith(_USER):
                    answer = await self._engine.recommend_to(_as_id(path[len(_USER) :]), _request(query))
                    scope["pattern"] = _USER + "{user_id}"
                else:
                    answer = await self._shelf(path[len(_SHELF) :], query)
                    scope["pattern"] = _SHELF + "{name}"
                return await reply(answer)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _shelf(self, name: str, query: bytes) -> Recommendation:
        """The user is taken out of the query, so that all users share the cached request."""
        user, options = "", []
        for part in query.decode("latin-1").split("&"):
            if part.startswith("user_id="):
                user = unquote_plus(part.removeprefix("user_id="))
            else:
                options.append(part)
        place = self._engine.shelves.place(name, user and _as_id(user))
        return await self._engine.shelf(place, self._shelf_request(name, place.arm, "&".join(options)))


def _options(query: str) -> ListOptions:
    given = parse_qs(query, keep_blank_values=True)
    return ListOptions.model_validate({n: v if n in LIST_OPTIONS else v[-1] for n, v in given.items()})


@lru_cache(maxsize=256)
def _request(query: bytes) -> Request:
    return to_request(_options(query.decode("latin-1")))


def _shelf_request(shelves: Shelves, name: str, arm: str, query: str) -> Request:
    options = _options(query)
    return to_shelf_request(shelves, name, arm, options, options.model_fields_set)
