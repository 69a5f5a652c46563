"""Operations over HTTP. The guard lets only the admin key reach them."""

from collections.abc import Callable

from fastapi import FastAPI, Response
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from freshrec.http.replies import reply
from freshrec.http.shapes import Erasure, Promotion, Rollback
from freshrec.http.workers import Workers
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.training import operations


def add_routes(app: FastAPI, store: Store, workers: Workers) -> None:
    async def write[T](operation: Callable[[Connection], T]) -> T:
        def work() -> T:
            with store.write() as conn:
                return operation(conn)

        return await run_in_threadpool(work)

    async def done(**facts: object) -> Response:
        await workers.catch_up()
        return reply(facts)

    @app.post("/admin/promote", tags=["Operate"])
    async def promote(wanted: Promotion) -> Response:
        """Make a kept version live, even one that the gate refused. Learning goes on from it."""
        version = await write(lambda conn: operations.promote(conn, wanted.version))
        return await done(live_version=version.number, held=False)

    @app.post("/admin/rollback", tags=["Operate"])
    async def rollback(wanted: Rollback | None = None) -> Response:
        """Go back to an earlier version, weights and memories together, and hold it."""
        version = await write(lambda conn: operations.rollback(conn, wanted.version if wanted else None))
        return await done(live_version=version.number, held=True)

    @app.post("/admin/release", tags=["Operate"])
    async def release() -> Response:
        """Let learning go on after a rollback."""
        await write(operations.release)
        return await done(held=False)

    @app.post("/admin/forget", tags=["Operate"])
    async def forget(wanted: Erasure) -> Response:
        """Erase a user, and the visitors merged into them, from the events, the rejects and every kept version."""
        return await done(events=await write(lambda conn: operations.forget(conn, wanted.user_id)))
