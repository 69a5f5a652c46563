"""The pages that show what shelves' lists led to, and how each experiment stands."""

import time
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from freshrec.http.engine import Engine
from freshrec.http.replies import from_store, page, read_store, status_of
from freshrec.pages import charts
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.experiments.counting import update_figures
from freshrec.pipeline.experiments.reports import known_experiments, read_experiment, read_shelf_days
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.lists import count_lost

_COUNTING_SECONDS = 5
_DAYS_SHOWN = 14


def add_routes(app: FastAPI, store: Store, settings: Settings, engine: Engine) -> None:
    declared = list(engine.shelves.experiments.values())

    def update() -> bool:
        engine.log.flush()
        deadline = time.monotonic() + _COUNTING_SECONDS
        return update_figures(store, settings, lambda: time.monotonic() > deadline)

    async def current(template: str, read: Callable[[Connection], dict[str, Any]]) -> HTMLResponse:
        try:
            return page(template, complete=await from_store(update), **await read_store(store, read))
        except FreshrecError as error:
            return page("problem.html", status_of(error), message=str(error))

    @app.get("/shelves", include_in_schema=False)
    async def shelves() -> HTMLResponse:
        def read(conn: Connection) -> dict[str, Any]:
            days, by_shelf = read_shelf_days(conn), {}
            for name in dict.fromkeys([*settings.shelves, *(day.shelf for day in days)]):
                own = [day for day in days if day.shelf == name]
                dates = list(dict.fromkeys(day.day for day in own))[:_DAYS_SHOWN]
                by_shelf[name] = [day for day in own if day.day in dates]
            known = known_experiments(conn, declared, settings)
            return {
                "shelves": by_shelf,
                "reports": [read_experiment(conn, one.key, declared, settings)[0] for one in known],
                "lost": count_lost(conn),
            }

        return await current("shelves.html", read)

    @app.get("/experiment", include_in_schema=False)
    async def experiment(name: Annotated[str, Query()] = "") -> HTMLResponse:
        def read(conn: Connection) -> dict[str, Any]:
            report, courses = read_experiment(conn, name, declared, settings)
            plots = [charts.with_interval(one.times, one.difference, one.low, one.high) for one in courses]
            return {"report": report, "plots": plots}

        return await current("experiment.html", read)
