"""A link to a local server that a test can slow down or meddle with."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread


class Relay:
    """Passes connections on to a port. `slowed` and `swapping` change what comes back."""

    def __init__(self, target_port: int, port: int = 0) -> None:
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", port))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._seconds_per_byte, self._swap = 0.0, (b"", b"")
        Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def slowed(self, bytes_per_second: int) -> Iterator[None]:
        self._seconds_per_byte = 1 / bytes_per_second
        try:
            yield
        finally:
            self._seconds_per_byte = 0.0

    @contextmanager
    def swapping(self, old: bytes, new: bytes) -> Iterator[None]:
        self._swap = old, new
        try:
            yield
        finally:
            self._swap = b"", b""

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            Thread(target=self._pass_requests, args=(client, server), daemon=True).start()
            while data := server.recv(1 << 16):
                time.sleep(len(data) * self._seconds_per_byte)
                client.sendall(data.replace(*self._swap))
            _hang_up(client)

    def _pass_requests(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError):
            while data := client.recv(1 << 16):
                server.sendall(data)
        _hang_up(server)


def _hang_up(connection: socket.socket) -> None:
    """Unlike `close`, this wakes a thread that waits on it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
