"""The hot route without FastAPI's routing and parameter solving, which cost about as much as the ranking."""

from contextlib import suppress
from functools import lru_cache
from urllib.parse import parse_qs

from pydantic import TypeAdapter, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from freshrec.http.engine import Engine
from freshrec.http.replies import reply
from freshrec.http.shapes import Id, ListOptions, to_request
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.request import LIST_OPTIONS, Request

_PREFIX = "/recommend/"
_LONGEST_QUERY = 1000
_as_id = TypeAdapter(Id).validate_python


class Shortcut:
    """Takes only what it can answer with 200. All else goes on to the declared route, for its refusal."""

    def __init__(self, app: ASGIApp, engine: Engine) -> None:
        self._app, self._engine = app, engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, query = scope["path"], scope["query_string"]
        if scope["method"] == "GET" and path.startswith(_PREFIX) and len(query) <= _LONGEST_QUERY:
            with suppress(ValidationError, FreshrecError):
                (answer,) = await self._engine.recommend([_as_id(path[len(_PREFIX) :])], _request(query))
                scope["pattern"] = _PREFIX + "{user_id}"
                return await reply(answer)(scope, receive, send)
        return await self._app(scope, receive, send)


@lru_cache(maxsize=256)
def _request(query: bytes) -> Request:
    given = parse_qs(query.decode("latin-1"), keep_blank_values=True)
    return to_request(ListOptions.model_validate({n: v if n in LIST_OPTIONS else v[-1] for n, v in given.items()}))
