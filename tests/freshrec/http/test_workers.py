"""`serve --workers 2` in real processes. They take seconds to start, so each test follows a server's whole life."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from freshrec.http.listening import listen
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.heartbeats import read_services
from freshrec.pipeline.store.lists import all_lists
from tests.services import free_ports
from tests.shops import END, answers, clicks, client_of, ids, metric, shop_store
from tests.streams import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They find the workers through /proc.")

CONFIG = """
database_patience = "30s"
admin_key = "admins-key"
disk_cache_above_megabytes = 0
shelves.home.kind = "for-you"
"""


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        yield opened


@contextmanager
def running(command, rec, folder):
    (port,), config = free_ports(1), folder / "freshrec.toml"
    config.write_text(CONFIG)
    options = ["--workers=2", f"--port={port}", f"--config={config}", f"--db={rec.settings.db.get_secret_value()}"]
    with (folder / "log").open("w") as log:
        arguments = [sys.executable, "-m", "freshrec", command, *options]
        process = subprocess.Popen(arguments, stderr=log, cwd=Path(__file__).parents[3])
    try:
        with client_of(port) as client:
            wait_until(lambda: process.poll() is not None or answers(client, "/readyz"), 120)
        assert process.poll() is None, (folder / "log").read_text()
        yield process, port
    finally:
        process.terminate()
        process.wait(120)


def cached_files(pid):
    return {line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/version-" in line}


def workers_of(pid):
    """The descendants that have mapped a version."""
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return [one for child in children for one in ([child] if cached_files(child) else workers_of(child))]


def worker_behind(client, pids):
    """The process that holds the other end of the client's connection."""
    own = client.get("/healthz").extensions["network_stream"].get_extra_info("client_addr")[1]
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{own:04X}")}
    return next(
        pid
        for pid in pids
        if any(Path(os.path.realpath(fd)).name in sockets for fd in Path(f"/proc/{pid}/fd").iterdir())
    )


@contextmanager
def a_client_for_each(pids, port):
    with ExitStack() as stack:
        found = {}
        while len(found) < len(pids):
            client = stack.enter_context(client_of(port))
            found[worker_behind(client, pids)] = client
        yield [found[pid] for pid in pids]


def servers(rec):
    with rec.store.read() as conn:
        return [one for one in read_services(conn) if one.kind == "server"]


def test_two_workers_share_a_version_and_answer_as_one_server_until_it_is_stopped(rec, tmp_path):
    with running("serve", rec, tmp_path) as (process, port):
        pids = workers_of(process.pid)
        assert len(pids) == 2
        assert cached_files(pids[0]) == cached_files(pids[1])
        assert "torch" not in Path(f"/proc/{process.pid}/maps").read_text()
        wait_until(lambda: len(servers(rec)) == 2)
        with a_client_for_each(pids, port) as clients:
            path = "/recommend/u1?exclude_seen=true"
            for turn in range(10):
                writer, reader = clients[turn % 2], clients[1 - turn % 2]
                first, second = ids(reader.get(path))[:2]
                writer.post("/events", json=clicks("u1", [first], END + turn)).raise_for_status()
                assert first not in ids(reader.get(path))
                writer.post("/items", json=[{"item_id": second, "hidden": True}]).raise_for_status()
                assert second not in ids(reader.get(path))
            clients[0].post("/admin/rollback", headers={"X-API-Key": "admins-key"}).raise_for_status()
            assert clients[1].get(path).json()["version"] == 3

            shown = [clients[n % 2].get("/shelves/home?user_id=u2").json()["request_id"] for n in range(5)]
            for client in clients:
                assert metric(client, 'freshrec_lists_total{source="personal"}') == 36
                assert metric(client, 'freshrec_request_seconds_count{route="/events",status="200"}') == 10
                assert metric(client, 'freshrec_shelf_requests_total{arm="",shelf="home"}') == 5
                assert (metric(client, "freshrec_served_version"), metric(client, "freshrec_workers_missing")) == (3, 0)
            shown += [client.get("/shelves/home?user_id=u3").json()["request_id"] for client in clients]
    assert process.returncode == 0
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert {(one.stopped, one.error) for one in servers(rec)} == {(True, None)}
    with rec.store.read() as conn:
        assert sorted(next(all_lists(conn, 100))["request_id"]) == sorted(shown)
    log = (tmp_path / "log").read_text()
    assert (log.count("Serving on"), "Traceback" in log) == (1, False)


def test_a_frozen_worker_shows_in_the_probes_and_a_dead_one_ends_the_run(rec, tmp_path):
    with running("run", rec, tmp_path) as (process, port):
        pids = workers_of(process.pid)
        wait_until(lambda: len(servers(rec)) == 2)
        with a_client_for_each(pids, port) as (client, _):
            os.kill(pids[1], signal.SIGSTOP)
            try:
                assert client.get("/healthz").status_code == 503
                scraped = client.get("/metrics").text
            finally:
                os.kill(pids[1], signal.SIGKILL)
        assert "freshrec_workers_missing 1.0" in scraped
        assert "freshrec_lists_total" not in scraped
        assert process.wait(120) == 1
    assert (
        "A worker has ended, so the others were stopped. It was killed by signal 9." in (tmp_path / "log").read_text()
    )
    assert sorted(one.stopped for one in servers(rec)) == [False, True], "its heartbeat falls silent"
    with client_of(port) as client, pytest.raises(httpx.ConnectError):
        client.get("/healthz")


def test_a_second_server_cannot_join_the_workers_port(rec):
    settings = rec.settings.replace(workers=2, port=0)
    first, second = listen(settings)
    with first, second:
        assert first.getsockname() == second.getsockname()
        with pytest.raises(FreshrecError, match="Cannot listen"):
            listen(settings.replace(port=first.getsockname()[1]))
