"""The two threads that read the database for the answers, so that no answer depends on it."""

import logging
import queue
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from freshrec.pipeline.data.timelines import Shown
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.serving.fatigue import VISIT_GAP
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.memories import NO_ROW, UserRow, read_memories
from freshrec.pipeline.store.versions import Version

_SYNC_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_ROW_OVERHEAD, _ITEM_OVERHEAD = 600, 100

log = logging.getLogger(__name__)


class Follower:
    """Keeps a view in step with the store."""

    def __init__(self, store: Store, view: View) -> None:
        self._store, self._view = store, view
        self._asked: queue.SimpleQueue[Future[None] | None] = queue.SimpleQueue()
        self._stopped = False
        self.tried = threading.Event()
        self.synced_at: float | None = None
        """On the monotonic clock; None until the view has been loaded."""
        self.problem: str | None = None
        self.store_is_away = False
        self.thread = threading.Thread(target=self._run, name="follower", daemon=True)

    def catch_up(self) -> Future[None]:
        """A future that is done once a sync that began after this call has ended."""
        done: Future[None] = Future()
        if self._asked.qsize() < 1000:  # Nothing piles up behind a database that hangs.
            self._asked.put(done)
        return done

    def stop(self) -> None:
        self._stopped = True
        self._asked.put(None)

    def _run(self) -> None:
        waiting: list[Future[None] | None] = []
        while not self._stopped:
            self._sync()
            self.tried.set()
            for done in waiting:
                if done and done.set_running_or_notify_cancel():
                    done.set_result(None)
            waiting = gather(self._asked, _RETRY_SECONDS if self.problem else _SYNC_SECONDS)

    def _sync(self) -> None:
        before = self._view.version
        try:
            with self._store.read() as conn:
                self._view.sync(conn)
        except Exception as error:
            self.store_is_away = isinstance(error, StoreUnavailableError)
            expected = isinstance(error, FreshrecError)
            if self.problem is None:
                log.warning("%s Trying again each second.", error, exc_info=not expected)
            self.problem = str(error) if expected else "The view could not be updated; see the log."
            return
        if self.problem:
            log.info("The store can be read again")
        self.problem, self.store_is_away, self.synced_at = None, False, time.monotonic()
        if (now := self._view.version) and now.number != (before.number if before else None):
            log.info("Version %d is being served", now.number, extra={"version": now.number})


@dataclass(slots=True)
class CachedUser:
    row: UserRow
    shown: Shown | None
    expires_at: int
    """When `shown` must be read again, by the wall clock."""


class UserCache:
    """What is stored of recent users, dropping the least recently used. Only one thread may call `get`."""

    def __init__(self, store: Store, view: View, capacity: int, patience: float) -> None:
        self._store, self._view, self._capacity, self._patience = store, view, capacity, patience
        self._rows: OrderedDict[str, CachedUser] = OrderedDict()
        self._generation, self._reading = -1, False
        self._asked: queue.SimpleQueue[tuple[Version | None, list[str], Future[dict[str, CachedUser]]] | None]
        self._asked = queue.SimpleQueue()
        self.size = 0
        self.thread = threading.Thread(target=self._run, name="rows", daemon=True)

    def stop(self) -> None:
        self._asked.put(None)

    def expire(self, users: Sequence[str]) -> None:
        """Any thread may call this."""
        for cached in filter(None, map(self._rows.get, users)):
            cached.expires_at = 0

    def get(
        self, users: Sequence[str], version: Version | None, generation: int, *, read: bool
    ) -> dict[str, CachedUser]:
        """A user is missing from the result only if the database could not be asked in time."""
        if generation != self._generation:
            self._rows, self.size, self._generation = OrderedDict(), 0, generation
        found, now = {user: self._rows[user] for user in users if user in self._rows}, wall_clock()
        for user in found:
            self._rows.move_to_end(user)
        missing = [user for user in users if user not in found or found[user].expires_at <= now]
        if missing and read and (stored := self._read(version, missing)) is not None:
            for user in missing:
                self.size += _size(user, stored[user]) - (_size(user, found[user]) if user in found else 0)
                found[user] = self._rows[user] = stored[user]
            while self.size > self._capacity:
                user, dropped = self._rows.popitem(last=False)
                self.size -= _size(user, dropped)
                dropped.expires_at = 0  # `expire` no longer reaches it, so no answer may rest on it.
        return found

    def _read(self, version: Version | None, users: list[str]) -> dict[str, CachedUser] | None:
        if self._reading:  # The last read was given up on, and still hangs.
            return None
        result: Future[dict[str, CachedUser]] = Future()
        self._reading = True
        self._asked.put((version, users, result))
        try:
            return result.result(self._patience)
        except TimeoutError, FreshrecError:
            return None

    def _run(self) -> None:
        while asked := self._asked.get():
            version, users, result = asked
            try:
                with self._store.read() as conn:
                    rows, shown = read_memories(conn, version, users), self._view.shown(conn, users)
            except Exception as error:
                self._reading = False
                result.set_exception(error)
            else:
                self._reading = False
                result.set_result({user: _cached(rows.get(user, NO_ROW), shown.get(user)) for user in users})


def _cached(row: UserRow, shown: Shown | None) -> CachedUser:
    return CachedUser(row, shown, wall_clock() + (shown.holds_for if shown else VISIT_GAP))


def gather[T](waiting: queue.SimpleQueue[T], seconds: float | None, most: int = 1000) -> list[T]:
    """All that is in a queue, once there is anything or the time is up."""
    found: list[T] = []
    with suppress(queue.Empty):
        found.append(waiting.get(timeout=seconds))
        while len(found) < most:
            found.append(waiting.get_nowait())
    return found


def _size(user: str, cached: CachedUser) -> int:
    shown = sum(_ITEM_OVERHEAD + len(item) for item in cached.shown.often) if cached.shown else 0
    return _ROW_OVERHEAD + len(user) + len(cached.row.timeline) + len(cached.row.memory) + shown
