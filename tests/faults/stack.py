"""Two consumers and two schedulers on a real Kafka and Postgres, and the faults that can strike them."""

import random
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, Future

import polars as pl
from kafka import KafkaAdminClient
from sqlalchemy import text

from freshrec import Freshrec
from freshrec.pipeline.data.schemas import Parsed
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.database import StoreUnavailableError
from freshrec.pipeline.store.senders import read_senders
from freshrec.producers.publish import publish
from tests.faults.processes import Command, Commands
from tests.faults.sizes import TINY
from tests.services import Kafka, Postgres
from tests.streams import batch, wait_until

_SETTINGS = TINY | {
    "window": "6h",
    "interval": "300ms",
    "idle_after": "2s",
    "session_timeout": "3s",
    "partitions": 3,
    "keep_versions": 5,
}
_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database()"
_WRITING = f"SELECT application_name {_SESSIONS} AND backend_xid IS NOT NULL"
_HOLDS_LOCK = "pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')"
_REFRESHING = f"SELECT application_name {_SESSIONS} AND {_HOLDS_LOCK}"
_STORING = (
    f"SELECT application_name {_SESSIONS} AND pid IN "
    "(SELECT pid FROM pg_locks WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock')"
)
_AIM_SECONDS, _MOST_LOOKS = 8, 1000


class Stack:
    """Each fault is a method, which returns with two of each running again."""

    def __init__(
        self, commands: Commands, postgres: Postgres, kafka: Kafka, url: str, topic: str, rng: random.Random
    ) -> None:
        self._commands, self._postgres, self._kafka, self._rng = commands, postgres, kafka, rng
        self._settings = _SETTINGS | {"db": url, "brokers": kafka.brokers, "topic": topic, "group": topic}
        self.rec = Freshrec(**self._settings)
        self.running: list[Command] = []
        self.tally: Counter[str] = Counter()
        self.forgotten: list[str] = []
        self._published = 0

    def start_without_servers(self) -> None:
        with self._kafka.stopped():
            with self._postgres.stopped():
                self.running = [self._start(kind) for kind in ("consume", "schedule") * 2]
                self.until(lambda: all("Cannot use the store" in one.output for one in self.running))
            self.until(lambda: all("Cannot reach Kafka" in one.output for one in self._all("consume")))

    def send(self, events: pl.DataFrame, sender: Executor) -> Future:
        self._published += len(events)
        return sender.submit(publish, [Parsed(events, batch().rejects)], self.rec.settings)

    def until(self, condition: Callable[[], object]) -> None:
        def holds() -> object:
            for command in self.running:
                assert command.is_alive(), f"{command.name} ended by itself:\n{command.output}"
            try:
                return condition()
            except StoreUnavailableError:
                return False

        wait_until(holds, 300)

    def has_read_all(self) -> bool:
        with self.rec.store.read() as conn:
            return sum(source.offset for source in read_senders(conn).values()) == self._published

    def has_learned_all(self) -> bool:
        status = self.rec.status()
        return status.lag == 0 and status.next_refresh_note == "after new events arrive"

    def kill_consumer(self) -> None:
        self._kill(self._aim_at_consumer(), "consumer")

    def kill_scheduler(self) -> None:
        self._kill(self._aim_at_refresh(), "scheduler")

    def consumer_leaves_and_another_joins(self) -> None:
        leaver = self._aim_at_consumer()
        leaver.stop()
        self._replace(leaver)

    def freeze_consumer(self) -> None:
        sleeper = self._aim_at_consumer()
        with sleeper.frozen():
            self.tally["consumer frozen inside a transaction"] += sleeper.name in self._names(_WRITING)
            # Every partition is looked at again only once the group has given the sleeper's to the other.
            expired = wall_clock() + self.rec.settings.session_timeout
            self.until(lambda: all(one.checked_at > expired for one in self.rec.status().partitions))

    def cut_lock_connection(self) -> None:
        self._aim_at_refresh()
        cut = self._names(f"SELECT pg_terminate_backend(pid) {_SESSIONS} AND {_HOLDS_LOCK}")
        self.tally["refresh lock taken away"] += any(cut)

    def crash_postgres(self) -> None:
        self._aim_at_refresh()
        self._postgres.crash()
        self._postgres.start()

    def crash_kafka(self) -> None:
        self._kafka.crash()
        self._kafka.start()

    def add_partition(self) -> None:
        topic = self.rec.settings.topic
        with KafkaAdminClient(bootstrap_servers=self._kafka.brokers) as admin:
            admin.create_partitions({topic: len(admin.describe_topics([topic])[0]["partitions"]) + 1})

    def roll_back(self) -> None:
        self.until(lambda: len(self.rec.versions()) > 1)
        self._aim_at_refresh()
        self.rec.rollback(self._rng.choice(self.rec.versions()[-3:]).number)
        self.rec.release()

    def forget(self) -> None:
        self.forgotten.append(f"u{self._rng.randrange(1, 100)}")
        self._aim_at_refresh()
        self.rec.forget(self.forgotten[-1])

    def _kill(self, victim: Command, kind: str) -> None:
        with victim.frozen():  # Only to see what it was doing.
            self.tally[f"{kind} killed inside a transaction"] += victim.name in self._names(_WRITING)
            self.tally[f"{kind} killed with events written, not committed"] += victim.name in self._names(_STORING)
            self.tally[f"{kind} killed holding the lock"] += victim.name in self._names(_REFRESHING)
            victim.kill()
        self._replace(victim)

    def _aim_at_consumer(self) -> Command:
        return self._aim("consume", _STORING, too_late=self.has_read_all)

    def _aim_at_refresh(self) -> Command:
        deadline = time.monotonic() + _AIM_SECONDS
        self.until(lambda: self.rec.status().tasks.waiting or time.monotonic() > deadline)
        busy = self._rng.choice([_REFRESHING, _WRITING])
        return self._aim("schedule", busy, too_late=lambda: not self.rec.status().tasks.waiting)

    def _aim(self, kind: str, busy: str, too_late: Callable[[], bool]) -> Command:
        """One that is busy, at a random moment soon after. Most blind moments would find it idle."""
        delay, fallback = self._rng.choice([0, 0.03, 0.3]) * self._rng.random(), self._rng.randrange(2)
        for look in range(1, _MOST_LOOKS):
            time.sleep(0.01)
            names = self._names(busy)
            found = [one for one in self._all(kind) if one.name in names]
            if found or (look % 20 == 0 and too_late()):
                break
        time.sleep(delay)
        return found[0] if found else self._all(kind)[fallback]

    def _names(self, query: str) -> list[str]:
        with self.rec.store.read() as conn:
            return list(conn.scalars(text(query)))

    def _all(self, kind: str) -> list[Command]:
        return [one for one in self.running if one.name.startswith(kind)]

    def _start(self, kind: str) -> Command:
        return self._commands.start(kind, **self._settings)

    def _replace(self, command: Command) -> None:
        self.running[self.running.index(command)] = self._start(command.name.partition("-")[0])
