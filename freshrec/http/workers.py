"""How the workers of one server ask each other, so that whichever gets a request can answer for them all.

Each listens on a Unix socket in a private folder. A question is one line, and its answer is JSON.
"""

import asyncio
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from freshrec.http.engine import Engine
from freshrec.http.listening import Worker
from freshrec.pipeline.settings.serving import ServingSettings
from freshrec.pipeline.settings.units import SECOND

_ANSWER_SECONDS = 3


class Answers[T](NamedTuple):
    given: list[T]
    absent: int
    """The workers that are starting or have stopped."""
    silent: int
    """Those that did not answer in time."""


class Workers:
    """All workers of this server, as one of them sees them. A server with one worker asks no one."""

    def __init__(self, own: Worker, engine: Engine, settings: ServingSettings) -> None:
        self._engine, self._catch_up_seconds = engine, 5 * settings.database_patience / SECOND
        paths = [str(own.folder / str(number)) for number in range(settings.workers)] if own.folder else []
        self._path = paths.pop(own.number) if paths else None
        self._others = paths
        self._questions: dict[str, Callable[[], object]] = {"catch up": self._catch_up, "state": self._state}

    def teach(self, question: str, answer: Callable[[], object]) -> None:
        """Answer this question from now on. The function is called in a thread of its own."""
        self._questions[question] = answer

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Enter this before the engine first reads the store, so that an absent worker can miss no write."""
        if self._path is None:
            yield
            return
        with _Server(self._path, self._questions) as server:
            threading.Thread(target=server.serve_forever, args=(0.1,), name="workers", daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    async def catch_up(self) -> None:
        """Wait until what was just committed shows in every worker's answers, unless that takes long."""
        await asyncio.gather(self._engine.catch_up(), self._ask_others("catch up", type(None), self._catch_up_seconds))

    async def alive(self) -> bool:
        """A worker that is still starting counts as alive."""
        states = await self.ask("state", tuple[bool, bool])
        return not states.silent and all(alive for alive, _ in states.given)

    async def ready(self) -> bool:
        states = await self.ask("state", tuple[bool, bool])
        return not (states.silent or states.absent) and all(map(all, states.given))

    async def ask[T](self, question: str, kind: type[T]) -> Answers[T]:
        """The answers of all workers, with this one's first."""
        others = await self._ask_others(question, kind, _ANSWER_SECONDS)
        return others._replace(given=[msgspec.convert(self._questions[question](), kind), *others.given])

    async def _ask_others[T](self, question: str, kind: type[T], seconds: float) -> Answers[T]:
        asking = (asyncio.wait_for(_ask(path, question), seconds) for path in self._others)
        replies = await asyncio.gather(*asking, return_exceptions=True)
        given = [msgspec.json.decode(one, type=kind) for one in replies if isinstance(one, bytes) and one]
        absent = sum(isinstance(one, FileNotFoundError | ConnectionRefusedError) for one in replies)
        return Answers(given, absent, len(replies) - len(given) - absent)

    def _catch_up(self) -> None:
        with suppress(TimeoutError):
            self._engine.follower.catch_up().result(self._catch_up_seconds)

    def _state(self) -> tuple[bool, bool]:
        """Whether it is alive, and whether it has read the store."""
        return self._engine.alive, self._engine.follower.synced_at is not None


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 1024

    def __init__(self, path: str, questions: dict[str, Callable[[], object]]) -> None:
        self.address_family = socket.AF_UNIX  # Only here, so that a server with one worker needs no Unix sockets.
        address: Any = path
        super().__init__(address, socketserver.BaseRequestHandler)
        self._questions = questions

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(ConnectionError), request.makefile("r") as lines:  # The asker may have given up.
            if question := lines.readline().strip():
                request.sendall(msgspec.json.encode(self._questions[question]()))


async def _ask(path: str, question: str) -> bytes:
    reader, writer = await asyncio.open_unix_connection(path)
    with closing(writer):
        writer.write(f"{question}\n".encode())
        return await reader.read()
