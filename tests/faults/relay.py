"""A proxy on loopback between a test and its Postgres, which can stop answering."""

import ctypes
import select
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

_SO_ATTACH_FILTER = 26
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # In BPF: return 0.


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the tests' Postgres. `hang` silences those that are open, as a failover can."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.era, self.closing = (url.host, url.port), 0, threading.Event()
        self.open, self.clients = threading.Event(), []
        self.open.set()
        self.url = url.set(host="127.0.0.1", port=self.server_address[1]).render_as_string(hide_password=False)

    def hang(self):
        self.era += 1

    def vanish(self):
        """Unlike after `hang`, the open connections' packets are not even acknowledged. Linux only."""
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET))
        for client in self.clients:
            with suppress(OSError):  # It has been closed.
                client.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def finish_request(self, client, _):
        self.clients.append(client)
        era = self.era
        self.open.wait()
        with socket.create_connection(self.target) as server, suppress(OSError):
            while True:
                (ready, *_), *_ = select.select([client, server], [], [])
                if self.era != era:
                    self.closing.wait()
                    return
                if not (data := ready.recv(1 << 16)):
                    return
                (server if ready is client else client).sendall(data)


@contextmanager
def relayed(url):
    with Relay(make_url(url)) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.closing.set()
            relay.open.set()
            relay.shutdown()
