"""Going live as a user would, with `freshrec run` on a real Kafka and Postgres."""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import sqlalchemy as sa
from kafka import KafkaProducer

from freshrec import Freshrec
from freshrec.pipeline.data.schemas import REJECT_SCHEMA, Parsed
from freshrec.pipeline.settings.units import DAY, SECOND, wall_clock
from freshrec.producers.publish import publish
from tests.services import free_ports
from tests.shops import END, TINY, answers, client_of, ids, metric, shop
from tests.streams import wait_until


@contextmanager
def running(log, **settings):
    options = [f"--set={name}={value}" for name, value in settings.items()]
    with log.open("w") as stream:
        command = [sys.executable, "-m", "freshrec", "run", *options]
        process = subprocess.Popen(command, stderr=stream, cwd=Path(__file__).parents[2])
    try:
        yield process
    finally:
        process.terminate()
        process.wait(120)


def test_a_replay_then_a_topic_that_overlaps_it_then_a_silent_month(postgres_url, brokers, topic, tmp_path):
    time = pl.col("timestamp")
    shift = (wall_clock() - 31 * DAY - END) // DAY * DAY
    events = shop().events.with_columns(time // SECOND * SECOND + shift)
    events.head(3000).with_columns(time // SECOND).write_csv(tmp_path / "log.csv")
    exact = events.tail(2000).with_columns(time + pl.int_range(pl.len()) % 1000 * 1000)
    (port,) = free_ports(1)
    settings = TINY | {"db": postgres_url, "brokers": brokers, "topic": topic, "group": topic, "port": port}
    settings |= {"interval": "200ms", "idle_after": "1s", "log_format": "json", "log_level": "debug"}
    # A long lateness, so that the click below is not learned until the test asks for that.
    settings |= {"api_key": "clients-key", "database_patience": "30s", "lateness": "20d"}

    with Freshrec(**settings) as rec, client_of(port) as client:
        replayed = rec.replay(tmp_path / "log.csv", window="7d", last=1)[-1].number
        publish([Parsed(exact, pl.DataFrame(schema=REJECT_SCHEMA))], rec.settings)
        client.headers["X-API-Key"] = "clients-key"
        with running(tmp_path / "log", **settings) as process:
            wait_until(lambda: rec.status().covered_until > exact["timestamp"].max() and not rec.status().lag)
            live = rec.status().live_version
            assert (rec.status().events, rec.status().rejects, rec.tasks()) == (4000, 0, [])
            assert sum(one.events for one in rec.versions() if one.number > replayed) == 1000
            wait_until(lambda: answers(client, "/readyz") and metric(client, "freshrec_served_version") == live)
            assert metric(client, f'freshrec_lag_records{{partition="0",topic="{topic}"}}') == 0

            path = "/recommend/u1?exclude_seen=true"
            before = ids(client.get(path))
            click = {"user_id": "u1", "item_id": before[0], "timestamp": wall_clock() // 1000}
            with closing(KafkaProducer(bootstrap_servers=brokers)) as producer:
                producer.send(topic, json.dumps(click).encode()).get(60)
            wait_until(lambda: before[0] not in ids(client.get(path)))
            assert client.get(path).json()["version"] == rec.status().live_version == live
            assert len(ids(client.get(path))) == len(ids(client.get("/recommend/stranger"))) == 20
            assert f"{topic}[0]" in client.get("/").text
        assert process.returncode == 0

        (after_the_month,) = rec.refresh(flush=True)
        assert (after_the_month.verdict, after_the_month.events) == ("accepted", 1)
        assert len({item.score for item in rec.recommend("stranger").items}) > 10, "trend has not decayed to a tie"

        log = (tmp_path / "log").read_text()
        lines = [json.loads(line) for line in log.splitlines()]
        assert {"info"} <= {line["level"] for line in lines} <= {"debug", "info", "warning"}
        assert any(line.get("version") == live for line in lines)
        for secret in filter(None, ("clients-key", sa.make_url(postgres_url).password)):
            assert secret not in log + repr(rec.versions()) + repr(rec.settings) + repr(rec.status())


def test_run_ends_with_the_reason_when_one_service_cannot_start(sqlite_url, tmp_path):
    with running(tmp_path / "log", db=sqlite_url, api_key="same-key", admin_key="same-key") as process:
        assert process.wait(120) == 1
    log = (tmp_path / "log").read_text()
    assert ("must differ" in log, "Traceback" in log, "same-key" in log) == (True, False, False)
