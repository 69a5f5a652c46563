"""The three services as functions that run until they are told to stop, alone or together."""

import logging
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.context import SpawnProcess
from pathlib import Path
from tempfile import TemporaryDirectory

from freshrec.logs import start_logging
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
lazy from freshrec import consumers, http
lazy from freshrec.pipeline.experiments.counting import counting
lazy from freshrec.pipeline.ingestion.ingest import Counts
lazy from freshrec.pipeline.store.database import Store
lazy from freshrec.pipeline.training import scheduler
lazy from freshrec.pipeline.training.refresh import Refresher

type Service = Callable[[Settings, threading.Event], object]

_WORKER_STOP_SECONDS = 30  # Time to finish its requests and to log its lists.

log = logging.getLogger(__name__)


def begin(settings: Settings) -> threading.Event:
    """Start a service's logging, and return the event that SIGTERM or Ctrl-C sets."""
    start_logging(settings, service=True)
    stop = threading.Event()

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGINT:  # A second Ctrl-C does not wait for a refresh to finish.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        # The thread that was interrupted may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    return stop


def consume(settings: Settings, stop: threading.Event, *, start: str | None = None, drain: bool = False) -> Counts:
    with Store(settings.db.get_secret_value()) as store:
        return consumers.consume(store, settings, stop=stop, drain=drain, start=start)


def schedule(settings: Settings, stop: threading.Event) -> None:
    with Store(settings.db.get_secret_value()) as store, counting(store, settings):
        scheduler.schedule(Refresher(store, settings), stop)


def serve(settings: Settings, stop: threading.Event, *, open_browser: bool = False) -> None:
    """Several workers each get a process. If one ends, all do, so that whatever runs the server starts it again."""
    if settings.workers == 1:
        http.serve(settings, stop, open_browser=open_browser)
        return
    http.check_keys(settings)
    with _private_folder() as folder:
        with ExitStack() as own_copies:
            listeners = map(own_copies.enter_context, http.listen(settings))
            workers = [http.Worker(listener, number, Path(folder)) for number, listener in enumerate(listeners)]
            children = _start(settings, [partial(_work, worker=one, open_browser=open_browser) for one in workers])
        _watch(children, stop, "worker", _WORKER_STOP_SECONDS)


def _private_folder() -> TemporaryDirectory[str]:
    try:
        return TemporaryDirectory(prefix="freshrec-")
    except OSError as error:
        raise FreshrecError(f"Several workers need a temporary folder: {error.strerror}. Set TMPDIR.") from None


def _work(settings: Settings, stop: threading.Event, worker: http.Worker, open_browser: bool) -> None:
    http.work(settings, stop, worker, open_browser=open_browser)


def run_together(settings: Settings, services: Sequence[Service]) -> None:
    """Separate processes, so that training never holds up a request. If one ends, all do."""
    stop = begin(settings)
    _watch(_start(settings, services), stop, "service", None)


def _start(settings: Settings, services: Sequence[Service]) -> list[SpawnProcess]:
    children = [SpawnProcess(target=_child, args=(service, settings)) for service in services]
    for child in children:
        child.start()
    return children


def _watch(children: list[SpawnProcess], stop: threading.Event, noun: str, patience: float | None) -> None:
    """Stop them all when told to, or when one ends. Any that takes longer than `patience` seconds is killed."""
    while not stop.wait(0.2) and all(child.is_alive() for child in children):
        pass
    codes = [child.exitcode for child in children if child.exitcode is not None]
    for child in children:
        child.terminate()
    for child in children:
        child.join(patience)
        child.kill()
        child.join()
    if not stop.is_set():
        reason = f"It was killed by signal {-codes[0]}." if codes[0] < 0 else "Its reason is above."
        raise FreshrecError(f"A {noun} has ended, so the others were stopped. {reason}")


def _child(service: Service, settings: Settings) -> None:
    stop = begin(settings)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            stop.set()

    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        service(settings, stop)
    except FreshrecError as error:
        log.error("%s", error)
        sys.exit(1)
