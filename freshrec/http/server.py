"""Putting the service together, and running it until it is told to stop."""

import gc
import logging
import sys
import threading
import webbrowser
from contextlib import ExitStack

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from freshrec.http import admin, answers, dashboard, explore, intake, live, probes
from freshrec.http.engine import Engine
from freshrec.http.guard import Guard, check_keys
from freshrec.http.listening import Worker, listen, url_of
from freshrec.http.metrics import Metrics, Timing
from freshrec.http.replies import explain_errors
from freshrec.http.shortcut import Shortcut
from freshrec.http.workers import Workers
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.release import release
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.store.database import Store

_FIRST_LOAD_SECONDS = 5
_DRAIN_SECONDS = 5
# A balancer that reuses a connection just as we close it answers 502. Google Cloud's keeps one for 600 s.
_KEEP_ALIVE_SECONDS = 620

log = logging.getLogger(__name__)


def make_app(store: Store, settings: Settings, engine: Engine, workers: Workers) -> ASGIApp:
    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(title="freshrec", version=release(), docs_url=None, redoc_url=None)
    metrics = Metrics(store, settings, engine, workers)
    answers.add_routes(app, store, engine)
    intake.add_routes(app, store, settings, workers)
    probes.add_routes(app, store, settings, engine, metrics, workers)
    admin.add_routes(app, store, workers)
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
    """The whole server in this process, with one worker."""
    check_keys(settings)
    settings = settings.replace(workers=1)
    work(settings, stop, Worker(listen(settings)[0]), open_browser=open_browser)


def work(settings: Settings, stop: threading.Event, worker: Worker, *, open_browser: bool = False) -> None:
    """Be one worker of a server. The first says where it listens."""
    with Store(settings.db.get_secret_value()) as store, worker.listener as listener, ExitStack() as running:
        engine = Engine(store, settings)
        workers = Workers(worker, engine, settings)
        app = make_app(store, settings, engine, workers)
        running.enter_context(workers.answering())
        running.enter_context(engine)
        running.enter_context(engine.heartbeat)
        config = uvicorn.Config(
            app,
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
        url = url_of(listener)
        thread.start()
        if worker.number == 0:
            log.info("Serving on %s (the dashboard; the routes are listed at /docs)", url, extra={"url": url})
            if open_browser:
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while not stop.wait(0.2) and thread.is_alive():
            pass
        server.should_exit = True
        thread.join(2 * _DRAIN_SECONDS)
    if not stop.is_set():
        raise FreshrecError("The HTTP server has stopped. Its reason is above.")


def _favour_requests() -> None:
    # Ranking gives up the interpreter's lock hundreds of times a call. While a version loads, it would wait
    # the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    # Without this, every full collection walks all of torch's objects, and requests wait for it.
    gc.freeze()
