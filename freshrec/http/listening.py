"""The sockets on which a server's workers take connections."""

import socket
import sys
from dataclasses import dataclass
from pathlib import Path

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.serving import ServingSettings

_BACKLOG = 2048


@dataclass(frozen=True)
class Worker:
    """What one process of a server needs to take its part."""

    listener: socket.socket
    number: int = 0
    folder: Path | None = None
    """Where the workers find each other, if there are several. Only this account may be able to open it."""


def listen(settings: ServingSettings) -> list[socket.socket]:
    """One socket for each worker, all on the same port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        # This one does not share the port, so it fails if another server has it.
        first = socket.create_server((settings.host, settings.port), family=family, backlog=_BACKLOG)
        if settings.workers == 1 or sys.platform != "linux":
            return [first] * settings.workers
        # From one socket, the first worker to wake could take a client's whole pool. Linux spreads it over several.
        with first:
            address = first.getsockname()
        return [
            socket.create_server(address, family=family, backlog=_BACKLOG, reuse_port=True)
            for _ in range(settings.workers)
        ]
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise FreshrecError(
            f"Cannot listen on {settings.host} port {settings.port}: {cause}. Give another --host or --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
