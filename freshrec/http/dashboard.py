"""The pages for people: the pipeline, a user, and the routes. They hold no script and load nothing."""

from contextlib import suppress
from statistics import fmean
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from fastapi import Request as HTTPRequest
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import Connection
from starlette.exceptions import HTTPException

from freshrec.arguments import as_id
from freshrec.formatting import when
from freshrec.http.engine import Engine
from freshrec.http.examples import EXAMPLES
from freshrec.http.metrics import Metrics
from freshrec.http.replies import page, read_store, status_of
from freshrec.pages import charts
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import FreshrecError, NoInterestsError, NotFoundError
from freshrec.pipeline.evaluation.scoring import HORIZONS, Horizon
from freshrec.pipeline.serving.interests import Claim, Interest, claims
from freshrec.pipeline.serving.request import Request
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.events import count_user_events, user_events
from freshrec.pipeline.store.memories import recent_users
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.versions import Version, list_versions, live_lineage
from freshrec.pipeline.training.status import read_status

_ROWS_SHOWN = 10
_SECONDS = 10


def add_routes(app: FastAPI, store: Store, settings: Settings, engine: Engine, metrics: Metrics) -> None:
    def read_overview(conn: Connection) -> dict[str, Any]:
        scored = [one for one in live_lineage(conn) if any(f"{name}_recall" in one.metrics for name in HORIZONS)]
        return {
            "status": read_status(conn, settings, engine.heartbeat.current()),
            "versions": list_versions(conn),
            "rejects": list_rejects(conn, _ROWS_SHOWN),
            "users": recent_users(conn, 8),
            "quality": _quality(scored),
            "scored": [one.number for one in scored],
            "now": wall_clock(),
        }

    @app.get("/", include_in_schema=False)
    async def overview() -> HTMLResponse:
        try:
            return page("overview.html", **await read_store(store, read_overview, _SECONDS))
        except FreshrecError as error:
            return page("problem.html", status_of(error), message=str(error))

    @app.get("/user", include_in_schema=False)
    async def user(
        user_id: Annotated[str, Query(alias="id")] = "", skip: Annotated[int, Query(ge=0, le=2**31)] = 0
    ) -> HTMLResponse:
        user_id = as_id(user_id)

        def read_history(conn: Connection) -> tuple[list[dict[str, Any]], int]:
            return user_events(conn, user_id, _ROWS_SHOWN, skip=skip).to_dicts(), count_user_events(conn, user_id)

        try:
            events, total = await read_store(store, read_history, _SECONDS)
            found = await engine.look(lambda view, timelines: _user(view, timelines, events), [user_id])
            return page(
                "user.html", user_id=user_id, events=events[::-1], total=total, skip=skip, page=_ROWS_SHOWN, **found
            )
        except FreshrecError as error:
            return page("problem.html", status_of(error), message=str(error))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        families = text_string_to_metric_families((await metrics.scrape()).decode())
        shown = [one for one in families if one.name.startswith("freshrec_") and not one.name.endswith("_created")]
        return page("docs.html", api=app.openapi(), examples=EXAMPLES, metrics=shown)

    @app.exception_handler(HTTPException)
    async def wrong_address(request: HTTPRequest, error: HTTPException) -> Response:
        """A browser gets a page with a way back, and a program gets JSON."""
        if "text/html" not in request.headers.get("accept", ""):
            return await http_exception_handler(request, error)
        root = "../" * (request.scope["path"].count("/") - 1) or "./"
        message = "There is no page at this address. The links above lead to those that there are."
        return page("problem.html", error.status_code, message=message, root=root)


def _quality(versions: list[Version]) -> dict[Horizon, tuple[charts.Chart, float, float]]:
    """For each horizon that was scored: the chart, our mean recall, and that of trending."""
    found = {}
    for horizon in HORIZONS:
        first = {v.cutoff.end: v.metrics for v in reversed(versions) if f"{horizon}_recall" in v.metrics}
        if ends := sorted(first):
            ours, theirs = ([first[end][f"{horizon}_{name}"] for end in ends] for name in ("recall", "trending"))
            people = [first[end][f"{horizon}_users"] for end in ends]
            chart = charts.over_time(ends, {("freshrec", "c0"): ours, ("trending", "b0"): theirs})
            found[horizon] = chart, fmean(ours, people), fmean(theirs, people)
    return found


def _user(view: View, timelines: Timelines, events: list[dict[str, Any]]) -> dict[str, Any]:
    if not events and not len(timelines.time):
        raise NotFoundError(f"User {timelines.users[0]!r} has no event yet, and gets what is trending.")
    answer = view.recommend(Request(k=_ROWS_SHOWN, explain=True), timelines)[0]
    interests, claimed = list[Interest](), list[Claim]()
    with suppress(NoInterestsError, NotFoundError):
        interests, claimed = view.interests(timelines), claims(view.model, timelines, view.clock)
    listed = [*answer.items, *(item for one in interests for item in one.items)]
    ids = [one.item_id for one in listed] + [one.item_id for one in claimed] + [e["item_id"] for e in events]
    titles = {item: title or item for item, title in zip(ids, view.catalogue.titles(ids), strict=True)}
    lanes = [
        charts.Lane(
            f"{one.number}. {one.label or 'Interest'}"[:24] + " (new)" * one.new,
            "c1" if one.new else "c0",
            one.since,
            [(c.time, f"{titles[c.item_id]}, {when(c.time)}") for c in claimed if c.interest == one.number],
        )
        for one in interests
    ]
    chart = charts.in_lanes(lanes, view.clock) if lanes else None
    return {"answer": answer, "interests": interests, "titles": titles, "chart": chart}
