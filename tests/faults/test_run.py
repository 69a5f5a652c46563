import json
import subprocess
import sys
from contextlib import ExitStack

from freshrec import Freshrec
from tests.faults.audit import audit
from tests.faults.sizes import TINY
from tests.services import free_ports, fresh_database
from tests.shops import answers, client_of, learn_shop, serving, shop
from tests.streams import wait_until


def test_run_turns_a_topic_into_recommendations_with_no_manual_step(postgres_url, brokers, topic, tmp_path):
    (port,), events = free_ports(1), shop().events
    events.write_csv(tmp_path / "events.csv")
    settings = TINY | {"db": postgres_url, "port": port, "interval": "300ms", "idle_after": "1s"}
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in (settings | {"group": topic}).items())
    (tmp_path / "freshrec.toml").write_text("".join(lines))
    freshrec, kafka = [sys.executable, "-m", "freshrec"], ["--brokers", brokers, "--topic", topic]

    with (
        Freshrec(**settings) as rec,
        client_of(port) as client,
        subprocess.Popen([*freshrec, "run", *kafka], cwd=tmp_path) as run,
    ):

        def has_learned(records):
            assert run.poll() is None
            status = rec.status()
            read = sum(partition.offset for partition in status.partitions)
            return read == records and status.next_refresh_note == "after new events arrive"

        try:
            for times in (1, 2):
                subprocess.run([*freshrec, "produce", "events.csv", *kafka], cwd=tmp_path, check=True)
                wait_until(lambda: has_learned(times * len(events)), 300)  # noqa: B023
            live = rec.status().live_version
            wait_until(lambda: answers(client, "/readyz"), 300)
            wait_until(lambda: client.get("/recommend/u1").json()["version"] == live)
            assert client.get("/recommend/u1").json()["source"] == "personal"
        finally:
            run.terminate()
        assert run.wait(300) == 0
        audit(rec, events)


def test_a_server_that_starts_without_postgres_says_so_and_becomes_ready(postgres, caplog):
    with fresh_database(postgres.url) as url, learn_shop(url) as rec, ExitStack() as stack:
        with postgres.stopped():
            client = stack.enter_context(serving(rec, until="/healthz"))
            wait_until(lambda: "Cannot use the store" in caplog.text)
            assert client.get("/readyz").status_code == 503
        wait_until(lambda: answers(client, "/readyz"))
        assert client.get("/recommend/u1").json()["source"] == "personal"
