"""A running replica, while its connections hang or its store is put back to a backup."""

import select
import socket
import socketserver
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress

from sqlalchemy import make_url

from freshrec import Freshrec
from freshrec.http import dashboard
from freshrec.pipeline.store import watchdog
from tests.shops import ids, learn_shop, serving, shop_store
from tests.streams import wait_until


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the tests' Postgres. `hang` silences those that are open, as a failover can."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.era, self.closing = (url.host, url.port), 0, threading.Event()
        self.open = threading.Event()
        self.open.set()
        self.url = url.set(host="127.0.0.1", port=self.server_address[1]).render_as_string(hide_password=False)

    def hang(self):
        self.era += 1

    def finish_request(self, client, _):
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
            relay.shutdown()


def test_a_replica_whose_connections_hang_makes_new_ones(postgres_url, monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 2.0)
    with (
        learn_shop(postgres_url) as rec,
        relayed(postgres_url) as relay,
        serving(rec, db=relay.url, database_patience="200ms") as client,
    ):
        best = ids(client.get("/recommend/u1"))[0]
        relay.hang()
        rec.items([{"item_id": best, "hidden": True}])
        wait_until(lambda: best not in ids(client.get("/recommend/u1?k=1000")))
        wait_until(lambda: client.get("/recommend/u2").json()["source"] == "personal")
        wait_until(lambda: "Version 4 is serving" in client.get("/").text)


def test_a_hung_database_shows_on_the_home_page_until_it_answers_again(postgres_url, monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 2.0)
    monkeypatch.setattr(dashboard, "_SECONDS", 1)
    with Freshrec(postgres_url) as rec, relayed(postgres_url) as relay, serving(rec, db=relay.url) as client:
        relay.open.clear()
        relay.hang()
        page = client.get("/")
        relay.open.set()
        assert (page.status_code, "The store has not answered" in page.text) == (503, True)
        wait_until(lambda: 'class="note" role="status"' in client.get("/").text)


def test_a_replica_follows_a_restored_backup_even_when_the_revisions_catch_up(tmp_path):
    with shop_store(tmp_path) as rec, serving(rec) as client, closing(sqlite3.connect(":memory:")) as backup:
        first, second = ids(client.get("/recommend/u1?k=2"))
        with closing(sqlite3.connect(tmp_path / "shop.db")) as live:
            live.backup(backup)
            rec.items([{"item_id": first, "hidden": True}])
            wait_until(lambda: first not in ids(client.get("/recommend/u1")))
            backup.backup(live)
        rec.items([{"item_id": second, "hidden": True}])
        wait_until(lambda: set(ids(client.get("/recommend/u1"))) & {first, second} == {first})
