"""A replica under load, through version swaps, and without its database."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import sqlalchemy as sa

from freshrec import Freshrec
from freshrec.http.follower import UserCache
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.version_tables import chunks
from tests.services import fresh_database
from tests.shops import END, answers, clicks, ids, learn_shop, metric, serving, shop_store, week
from tests.streams import wait_until


def test_twenty_swaps_with_a_growing_catalogue_fail_no_request(postgres_url):
    done = threading.Event()

    def ask(offset):
        seen = []
        for n in count(offset):
            query = ["", "&domain=gear", "&diversity=0.5", "&exclude=i1&untouched=1"][n % 4]
            reply = client.get(f"/recommend/{users[n % len(users)]}?k=10{query}")
            assert (len(set(ids(reply))), reply.json()["source"]) == (10, "personal")
            seen.append(reply.json()["version"])
            if done.wait(0.02):
                return seen
        return seen

    with learn_shop(postgres_url, gate=False, queries=5, keep_versions=3) as rec, serving(rec) as client:
        users = [user for user in (f"u{n}" for n in range(60)) if rec.history(user, 1)]
        with ThreadPoolExecutor(3) as pool:
            askers = [pool.submit(ask, offset) for offset in range(3)]
            try:
                for number in range(20):
                    new = [f"new-{number}-{n}" for n in range(30)]
                    client.post("/items", json=[{"item_id": item, "domain": "gear"} for item in new])
                    rec.ingest(week(number, 50))
                    rec.ingest(clicks(f"fan-{number}", new, END + 7 * number * DAY))
                    (version,) = rec.refresh(flush=True)
                    wait_until(lambda now=version.number: client.get("/recommend/u1").json()["version"] == now)
            finally:
                done.set()
            seen = [asker.result() for asker in askers]
        assert all(versions == sorted(versions) for versions in seen)
        assert len({version for versions in seen for version in versions}) >= 15
        assert (version.number, len(ids(client.get("/recommend/stranger?k=1000")))) == (24, 700)


def test_answers_go_on_while_the_database_hangs_or_is_down(postgres):
    with fresh_database(postgres.url) as url, learn_shop(url) as rec, serving(rec, database_patience="1s") as client:

        def source(user):
            reply = client.get(f"/recommend/{user}")
            assert len(ids(reply)) == 20
            return reply.json()["source"]

        wait_until(lambda: source("u1") == "personal")
        with rec.store.write() as conn:
            conn.execute(sa.text("LOCK TABLE live, memories"))
            assert [source(user) for user in ("u1", "u2", "u3")] == ["personal", "trending", "trending"]
        wait_until(lambda: source("u2") == "personal")

        with postgres.stopped():
            assert [source(user) for user in ("u1", "u2", "u4")] == ["personal", "personal", "trending"]
            assert answers(client, "/readyz")
            assert (metric(client, "freshrec_store_up"), metric(client, "freshrec_served_version")) == (0, 4)
            assert metric(client, "freshrec_degraded_total") >= 3
            for reply in (client.post("/events", json=clicks("ada", ["i1"])), client.get("/")):
                assert reply.status_code == 503
                assert sa.make_url(url).password not in reply.text

            with serving(rec, until="/healthz") as late:
                assert (late.get("/readyz").status_code, late.get("/recommend/u1").status_code) == (503, 503)
        wait_until(lambda: source("u4") == "personal")
        assert client.post("/events", json=clicks("ada", ["i1"])).json()["accepted"] == 1
        assert source("ada") == "personal"


def test_a_replica_that_starts_on_a_damaged_version_is_not_ready_until_a_rollback(tmp_path):
    with shop_store(tmp_path) as rec:
        rec.retrain()
        with rec.store.write() as conn:
            conn.execute(sa.update(chunks).where(chunks.c.version == 5).values(data=b"noise"))
        with serving(rec, until="/healthz") as client:
            assert client.get("/readyz").status_code == 503
            assert "Version 5 is damaged" in client.get("/recommend/u1").text
            with Freshrec(rec.settings) as operator:
                operator.rollback()
            wait_until(lambda: answers(client, "/readyz"))
            assert client.get("/recommend/u1").json()["version"] == 4


def test_the_cache_of_rows_is_bounded_keeps_the_recent_and_is_dropped_by_a_new_fence(tmp_path):
    with shop_store(tmp_path) as rec:
        version, users = rec.versions()[-1], [f"u{n}" for n in range(100)]
        rows = UserCache(rec.store, View(rec.settings), capacity=20_000, patience=60)
        rows.thread.start()
        for user in users:
            assert len(rows.get([user, "u1"], version, 1, read=True)) == len({user, "u1"})
            assert rows.size <= 20_000
        assert rows.get(["u1", "u2", "u99"], version, 1, read=False).keys() == {"u1", "u99"}
        assert rows.get(users, version, 2, read=False) == {}
        rows.stop()
