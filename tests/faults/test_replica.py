"""A running replica, while its connections hang or its store is put back to a backup."""

import sqlite3
from contextlib import closing

from freshrec import Freshrec
from freshrec.http import dashboard
from freshrec.pipeline.store import watchdog
from tests.faults.relay import relayed
from tests.shops import ids, learn_shop, serving, shop_store
from tests.streams import wait_until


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
