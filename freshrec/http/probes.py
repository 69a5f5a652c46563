"""The routes that say how the service is doing."""

from typing import Annotated

from fastapi import FastAPI, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from freshrec.http.engine import Engine
from freshrec.http.metrics import Metrics
from freshrec.http.replies import read_store, reply
from freshrec.http.workers import Workers
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.rejects import list_rejects
from freshrec.pipeline.store.versions import list_versions
from freshrec.pipeline.training.status import read_status


def add_routes(
    app: FastAPI, store: Store, settings: Settings, engine: Engine, metrics: Metrics, workers: Workers
) -> None:
    @app.get("/healthz", tags=["Watch"])
    async def liveness() -> Response:
        """200 while every worker works, whatever the database does. Needs no key."""
        alive = await workers.alive()
        return reply({"alive": alive}, 200 if alive else 503)

    @app.get("/readyz", tags=["Watch"])
    async def readiness() -> Response:
        """200 once every worker has read the store, and from then on, also during an outage. Needs no key."""
        ready = await workers.ready()
        return reply({"ready": ready}, 200 if ready else 503)

    @app.get("/metrics", tags=["Watch"])
    async def prometheus() -> Response:
        """Prometheus metrics: of the store, if it answers, and of this replica."""
        return Response(await metrics.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/status", tags=["Watch"])
    async def status() -> Response:
        """What `freshrec status --json` prints."""
        return reply(await read_store(store, lambda conn: read_status(conn, settings, engine.heartbeat.current())))

    @app.get("/versions", tags=["Watch"])
    async def versions() -> Response:
        """The kept versions, oldest first, with their metrics and the gate's verdicts."""
        return reply(await read_store(store, list_versions))

    @app.get("/rejects", tags=["Watch"])
    async def rejects(limit: Annotated[int, Query(ge=1, le=1000, description="How many.")] = 100) -> Response:
        """The input that could not be stored, newest first."""
        return reply(await read_store(store, lambda conn: list_rejects(conn, limit)))
