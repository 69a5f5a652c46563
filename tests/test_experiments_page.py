"""docs/how-to/run-an-experiment.md, from its first block to its last."""

import json
import logging
import os
import re
from pathlib import Path

import polars as pl

from tests.services import free_ports
from tests.shops import TINY, client_of, metric
from tests.streams import wait_until
from tests.test_docs import ROOT, Shell, metrics_named_in, read


def test_the_how_to_runs_as_written_and_ends_in_a_verdict(monkeypatch, tmp_path):
    (port,) = free_ports(1)
    page = read("how-to/run-an-experiment.md").replace("127.0.0.1:8000", f"127.0.0.1:{port}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])  # Each command installs its own.
    for name, value in (TINY | {"port": port, "database_patience": "30s"}).items():
        monkeypatch.setenv(f"FRESHREC_{name.upper()}", str(value))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    shell, said = Shell(monkeypatch, {}), {}
    try:
        for file, block in re.findall(r"(?:Save this as `(\S+)`:\n\n)?```\w+\n(.*?)```", page, re.DOTALL):
            if file:
                Path(file).write_text(block, encoding="utf-8")
                continue
            said |= {line: shell.run(line) for line in block.splitlines()}
            if "visits.py" in block:
                with client_of(port) as client:  # A reader takes over half a second to type the next command.
                    wait_until(lambda: metric(client, "freshrec_log_waiting_lists") == 0)
                    metrics = client.get("/metrics").text
    finally:
        if shell.service:
            shell.stop()

    report, log = json.loads(said["freshrec experiment first --json"]), pl.read_parquet("lists.parquet")
    assert report["winner"] == "personal", report["verdict"]
    assert "The winner is personal" in said["freshrec experiment first"]
    assert {name: arm["users"] for name, arm in report["arms"].items()} == dict(log["arm"].value_counts().rows())
    assert all(arm["value"] == 20 * arm["converted"] > 0 for arm in report["arms"].values())
    assert report["key"] in said["freshrec shelves"]
    assert [name for name in metrics_named_in("reference/health.md") if f"# TYPE {name} " not in metrics] == []
