"""An experiment on two replicas, with Postgres and Kafka, in which one replica is killed."""

import json
import random

import polars as pl

from freshrec import Freshrec
from freshrec.pipeline.data.schemas import REJECT_SCHEMA, Parsed
from freshrec.pipeline.settings.units import wall_clock
from freshrec.pipeline.store.lists import all_lists
from freshrec.producers.publish import publish
from tests.faults.processes import Commands
from tests.figures import SETTINGS, count_by_rows, reported
from tests.services import free_ports
from tests.shops import answers, client_of, metric, shop
from tests.streams import wait_until

_CONFIG = """
goal = "purchase"
database_patience = "30s"
shelves.home.k = 5
experiments.first = { shelf = "home", arms = { ours = "external", personal = {} } }
"""


def test_two_replicas_agree_on_arms_and_a_kill_loses_no_event_and_no_list_that_was_flushed(
    postgres_url, brokers, topic, tmp_path
):
    (tmp_path / "freshrec.toml").write_text(_CONFIG)
    ports, rng, served, events = free_ports(2), random.Random(0), [], []

    def visit(client, user):
        answer = client.get(f"/shelves/home?user_id={user}").json()
        items = [item["item_id"] for item in answer["items"]]
        served.append(answer | {"items": items, "shelf": "home", "timestamp": int(answer["request_id"][:14], 16)})
        if rng.random() < 0.5:
            kind, named = rng.choice(["view", "purchase"]), rng.choice([answer["request_id"], None])
            event = {"user_id": user, "item_id": rng.choice(items or ["i1"]), "timestamp": wall_clock()}
            events.append(event | {"event_type": kind, "request_id": named, "value": rng.randrange(40) / 4})
        return answer["arm"]

    with (
        Freshrec(postgres_url, brokers=brokers, topic=topic, **SETTINGS) as rec,
        Commands(tmp_path) as commands,
        client_of(ports[0]) as first,
        client_of(ports[1]) as second,
    ):
        stored = rec.ingest(shop().events.head(500)).accepted
        killed, stopped = (commands.start("serve", db=postgres_url, port=port) for port in ports)
        wait_until(lambda: answers(first, "/readyz") and answers(second, "/readyz"), 300)
        assert all(visit(first, f"u{n}") == visit(second, f"u{n}") for n in range(40))
        wait_until(lambda: metric(first, "freshrec_log_waiting_lists") == 0)
        safe = {one["request_id"] for one in served}
        for n in range(10):
            visit(first, f"late{n}")
        killed.kill()
        for n in range(10):  # A clean stop stores these.
            visit(second, f"late{n}")
            safe.add(served[-1]["request_id"])
        stopped.stop()

        publish([Parsed(pl.DataFrame(events + events[:9]), pl.DataFrame(schema=REJECT_SCHEMA))], rec.settings)
        consumer = commands.start(
            "consume", "--drain", "--from=earliest", db=postgres_url, brokers=brokers, topic=topic
        )
        assert consumer.wait() == 0, consumer.output
        readers = [commands.start("experiment", "first", "--json", db=postgres_url) for _ in range(2)]
        assert [reader.wait() for reader in readers] == [0, 0]
        assert rec.status().events == stored + len(events)
        with rec.store.read() as conn:
            logged = set(pl.concat(all_lists(conn, 30))["request_id"])
        assert safe <= logged
        expected = count_by_rows([one for one in served if one["request_id"] in logged], events)
        assert reported(rec) == expected
        for reader in readers:
            arms = json.loads(reader.output)["arms"]
            assert {name: (arm["users"], arm["converted"]) for name, arm in arms.items()} == expected[1]
