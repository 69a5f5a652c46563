"""Putting the service together, and running it until it is told to stop."""

import gc
import logging
import socket
import sys
import threading
import webbrowser
from importlib.metadata import PackageNotFoundError, version

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from freshrec.http import admin, answers, dashboard, explore, intake, live, probes
from freshrec.http.engine import Engine
from freshrec.http.guard import Guard, check_keys
from freshrec.http.metrics import Metrics, Timing
from freshrec.http.replies import explain_errors
from freshrec.http.shortcut import Shortcut
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store

_FIRST_LOAD_SECONDS = 5
_DRAIN_SECONDS = 5
# A balancer that reuses a connection just as we close it answers 502. Google Cloud's keeps one for 600 s.
_KEEP_ALIVE_SECONDS = 620

log = logging.getLogger(__name__)


def make_app(store: Store, settings: Settings, engine: Engine) -> ASGIApp:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="freshrec", version=_release(), docs_url=None, redoc_url=None)
    metrics = Metrics(store, settings, engine)
    answers.add_routes(app, store, engine)
    intake.add_routes(app, store, settings, engine)
    probes.add_routes(app, store, settings, engine, metrics)
    admin.add_routes(app, store, engine)
    dashboard.add_routes(app, store, settings, engine, metrics)
    explore.add_routes(app, engine)
    live.add_routes(app, store, settings, engine)
    explain_errors(app)
    _ignore_last_slash(app)
    return Timing(Guard(Shortcut(app, engine), settings), metrics)


def _ignore_last_slash(app: FastAPI) -> None:
    """Answer `/events/` as `/events`. Behind a TLS proxy, a redirect would send the caller and its key to http."""

    async def unmatched(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == (bare := scope["path"].rstrip("/")):
            return await app.router.not_found(scope, receive, send)
        scope["path"] = bare
        return await app.router(scope, receive, send)

    app.router.redirect_slashes, app.router.default = False, unmatched


def serve(settings: Settings, stop: threading.Event, *, open_browser: bool = False) -> None:
    check_keys(settings)
    with (
        Store(settings.db.get_secret_value()) as store,
        _listen(settings) as listener,
        Engine(store, settings) as engine,
        engine.heartbeat,
    ):
        config = uvicorn.Config(
            make_app(store, settings, engine),
            log_config=None,
            access_log=False,  # Paths hold users' ids, which `forget` could not reach in a log.
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        server = uvicorn.Server(config)
        # In a thread, uvicorn leaves the signals to the caller.
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        engine.follower.tried.wait(_FIRST_LOAD_SECONDS)
        if len(engine.view.catalogue.items):  # A new deployment's catalogue may be yet to come.
            engine.shelves.check(engine.view.catalogue)
        _favour_requests()
        url = _url(listener)
        thread.start()
        log.info("Serving on %s (the dashboard; the routes are listed at /docs)", url, extra={"url": url})
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while not stop.wait(0.2) and thread.is_alive():
            pass
        server.should_exit = True
        thread.join(2 * _DRAIN_SECONDS)
    if not stop.is_set():
        raise FreshrecError("The HTTP server has stopped. Its reason is above.")


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise FreshrecError(
            f"Cannot listen on {settings.host} port {settings.port}: {cause}. Give another --host or --port."
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _favour_requests() -> None:
    # Ranking gives up the interpreter's lock hundreds of times a call. While a version loads, it would wait
    # the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    # Without this, every full collection walks all of torch's objects, and requests wait for it.
    gc.freeze()


def _release() -> str:
    try:
        return version("freshrec")
    except PackageNotFoundError:
        return "checkout"
