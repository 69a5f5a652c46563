"""Each service leaves a heartbeat and its last error in the store, so that any process can tell how it is doing."""

import logging
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from sqlalchemy import Connection, delete, insert, select

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.units import SECOND, wall_clock
from freshrec.pipeline.store.database import Store
from freshrec.pipeline.store.schema import services

BEAT_SECONDS = 5.0
DEAD_AFTER = 30 * SECOND
"""A service, or a partition's consumer, that has not been heard from for this long is taken for stopped."""

log = logging.getLogger(__name__)

type ServiceKind = Literal["consumer", "scheduler", "server"]


@dataclass(frozen=True)
class Service:
    id: str
    kind: ServiceKind
    seen_at: int
    stopped: bool
    error: str | None
    settings: dict[str, Any]
    """Those of its settings that others need in order to judge it."""

    def is_running(self, now: int) -> bool:
        return not self.stopped and now - self.seen_at < DEAD_AFTER


def read_services(conn: Connection) -> list[Service]:
    """The one heard from last comes first."""
    return [Service(*row) for row in conn.execute(select(services).order_by(services.c.seen_at.desc()))]


def forget_stopped(conn: Connection, kind: ServiceKind) -> None:
    gone = services.c.stopped | (services.c.seen_at < wall_clock() - DEAD_AFTER)
    conn.execute(delete(services).where(services.c.kind == kind, gone))


class Heartbeat:
    """Beats from a thread while its block runs. `error` says what is wrong at the moment, if anything is."""

    def __init__(
        self,
        store: Store,
        kind: ServiceKind,
        error: Callable[[], str | None],
        settings: Mapping[str, Any] = frozendict(),
    ) -> None:
        self._store, self._kind, self._error, self._settings = store, kind, error, dict(settings)
        self._id, self._ended = uuid.uuid7().hex, threading.Event()
        self._last_error: str | None = None
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._last_error = describe_error(error) if isinstance(error, Exception) else None
        self._ended.set()
        self._thread.join(2)  # No longer, because the database may hang.

    def current(self) -> Service:
        return Service(self._id, self._kind, wall_clock(), False, self._error(), self._settings)

    def _run(self) -> None:
        while not self._ended.is_set():
            self._beat(self.current())
            self._ended.wait(BEAT_SECONDS)
        self._beat(Service(self._id, self._kind, wall_clock(), True, self._last_error, self._settings))

    def _beat(self, service: Service) -> None:
        try:
            with self._store.write() as conn:
                forget_stopped(conn, service.kind)  # This one has taken their place.
                conn.execute(delete(services).where(services.c.id == service.id))
                conn.execute(insert(services), asdict(service))
        except Exception as error:  # The service reports an outage itself, and a lost beat shows as silence.
            log.debug("No heartbeat was stored: %s", error)


def describe_error(error: Exception) -> str:
    """Short text that can be stored."""
    text = str(error) if isinstance(error, FreshrecError) else f"{type(error).__name__}: {error}"
    return text[:500].replace("\0", "")
