"""Logging lists without making a request wait: they gather in memory, and a thread stores them."""

import atexit
import logging
import threading
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection
lazy import polars as pl

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.learning import LearningSettings
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.ledger import read_ledger
lazy from freshrec.pipeline.experiments.arms import Experiment
lazy from freshrec.pipeline.experiments.goals import in_force
lazy from freshrec.pipeline.store.erasure import without_erased_events
lazy from freshrec.pipeline.store.figures import StoredExperiment, add_experiment, read_experiments
lazy from freshrec.pipeline.store.lists import (
    ITEM_SEPARATOR,
    LIST_SCHEMA,
    add_lists,
    lock_list_ledger,
    new_request_id,
    save_lost,
)

FLUSH_SECONDS = 0.5
MOST_BYTES = 64 << 20
"""About how much memory the lists that wait may take. Further ones are lost, and counted."""
_ROW_BYTES = 400
_CLOSE_SECONDS = 10

type _Row = tuple[str, str, int, str, str, str, int | None, str]

log = logging.getLogger(__name__)


def store_lists(
    conn: Connection, lists: pl.DataFrame, experiments: Iterable[Experiment], settings: LearningSettings
) -> None:
    """Store lists, and any experiment that begins with them. Storing the same lists again changes nothing."""
    batch = lock_list_ledger(conn)
    lists = without_erased_events(conn, read_ledger(conn), lists)
    if keys := set(lists["experiment"].unique()) - {""}:
        keys -= {stored.key for stored in read_experiments(conn)}
    for one in (one for one in experiments if one.key in keys):
        goal, start = list(in_force(conn, settings).goal), lists.filter(experiment=one.key)["timestamp"].sort()[0]
        add_experiment(conn, StoredExperiment(one.key, one.name, one.shelf, one.shares, one.description, goal, start))
    add_lists(conn, lists, batch + 1)


class ListLog:
    """Threads may share it. `close` stores what still waits, and is called at exit if no one has called it."""

    def __init__(self, store: Store, experiments: Iterable[Experiment], settings: LearningSettings) -> None:
        self._store, self._experiments, self._settings = store, list(experiments), settings
        self._waiting, self._bytes, self._lost_stored = list[_Row](), 0, 0
        self._adding, self._flushing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._process = uuid.uuid7().hex
        self._thread: threading.Thread | None = None
        self.served = Counter[tuple[str, str]]()
        """The lists of each shelf and arm since this process began."""
        self.lost = 0
        """Those of them that will never be stored."""

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def add(self, user: str, shelf: str, experiment: str, arm: str, version: int | None, items: Sequence[str]) -> str:
        """Note a list, and return its request id. Empty text stands for no user, experiment or arm."""
        # Items that a caller gave in `among` may hold NUL, which Postgres cannot store.
        now, text = wall_clock(), ITEM_SEPARATOR.join(items).replace("\0", "\ufffd")
        request_id = new_request_id(now)
        with self._adding:
            self.served[shelf, arm] += 1
            if self._bytes < MOST_BYTES:
                self._waiting.append((request_id, user, now, shelf, experiment, arm, version, text))
                self._bytes += _ROW_BYTES + len(text)
            else:
                self.lost += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="list log", daemon=True)
                self._thread.start()
                atexit.register(self.close)
        return request_id

    def flush(self) -> None:
        """Store the lists that wait. If the store is away or refuses, this raises, and they go on waiting."""
        with self._flushing:
            with self._adding:
                rows, size, lost = self._waiting[:], self._bytes, self.lost
            if not rows and lost == self._lost_stored:
                return
            failed = 0
            try:
                frame = pl.DataFrame(rows, LIST_SCHEMA, orient="row")
                with self._store.write() as conn:
                    store_lists(conn, frame, self._experiments, self._settings)
                    if lost > self._lost_stored:
                        save_lost(conn, self._process, lost)
                self._lost_stored = lost
            except FreshrecError:
                raise
            except Exception:  # Trying these again would keep all later lists out too.
                failed = len(rows)
                log.exception("%d lists could not be logged", failed)
            with self._adding:
                del self._waiting[: len(rows)]
                self._bytes, self.lost = self._bytes - size, self.lost + failed

    def close(self) -> None:
        if self._thread is None:
            return
        atexit.unregister(self.close)
        self._closed.set()
        self._thread.join(_CLOSE_SECONDS)  # No longer, because the database may hang.
        if self._waiting:
            log.warning("%d lists were not logged, because the store did not take them", self.waiting)
        self._thread, self._closed = None, threading.Event()

    def _run(self) -> None:
        closed, last, away = self._closed, False, False
        while not last:
            last = closed.wait(FLUSH_SECONDS)
            try:
                self.flush()
                away = False
            except FreshrecError as error:
                if not away:
                    log.warning("%s Lists wait in memory to be logged.", error)
                away = True
