"""JSON and pages out, and every refusal as a status with one plain message."""

from collections.abc import Callable

import anyio
import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection

from freshrec.pages import render
from freshrec.pipeline.errors import (
    BusyError,
    ConflictError,
    DamagedVersionError,
    FreshrecError,
    NotEnoughDataError,
    NotFoundError,
)
from freshrec.pipeline.store.database import Store, StoreRefusedError, StoreUnavailableError

_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    DamagedVersionError: 409,
    BusyError: 503,
    NotEnoughDataError: 503,
    StoreRefusedError: 503,
    StoreUnavailableError: 503,
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}
_encode = msgspec.json.Encoder().encode


def reply(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(_encode(value), status, headers, "application/json")


def page(template: str, code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(render(template, **values), code, _PAGE_HEADERS)


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    # The message may quote the caller's text, which need not be Unicode.
    return reply({"detail": message.encode(errors="replace").decode()}, status, headers)


def status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 422)


def explain_errors(app: FastAPI) -> None:
    @app.exception_handler(FreshrecError)
    async def plain(_: Request, error: FreshrecError) -> Response:
        status = status_of(error)
        return refusal(status, str(error), {"Retry-After": "1"} if status == 503 else None)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # FastAPI's own reply repeats the input, however large.
        problems = (f"{'.'.join(map(str, one['loc']))[:100]}: {one['msg']}" for one in error.errors()[:5])
        return refusal(422, "; ".join(problems))


async def from_store[T](work: Callable[[], T], seconds: float = 30) -> T:
    """Use the database from a thread, and give up on one that hangs."""
    with anyio.move_on_after(seconds):
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    raise StoreUnavailableError(f"The store has not answered in {seconds:g} s. It is safe to ask again.")


async def read_store[T](store: Store, query: Callable[[Connection], T], seconds: float = 30) -> T:
    """The same for a function of one snapshot."""

    def work() -> T:
        with store.read() as conn:
            return query(conn)

    return await from_store(work, seconds)
