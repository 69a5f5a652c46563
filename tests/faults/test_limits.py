"""Input far past a limit is refused by a process that has less memory than the input would take."""

import gzip
import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.processes import Commands
from tests.services import free_ports
from tests.shops import TINY, answers, clicks, client_of, ids, shop_store
from tests.streams import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's RLIMIT_DATA.")

_MIB = 1 << 20
# The cap comes after a first, harmless call: threads and libraries reserve more or less on each machine.
_CAPPED = """
import json, re, resource, sys
from pathlib import Path
from freshrec import Freshrec
from freshrec.pipeline.ingestion.parser import parse_records
from freshrec.pipeline.ingestion.ingest import ingest

rec = Freshrec("sqlite:///store.db", max_expansion=2000)
rec.ingest("warm.csv", "warm.jsonl")
records = [b'{"user_id": "%s"}' % (b"x" * (350 << 20)), b"[" * 250_000, b'{"a":' * 50_000]
used = int(re.search(r"VmData:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (320 << 20),) * 2)

rec.ingest("log.csv.gz", "log.jsonl.gz")
ingest(rec.store, parse_records(records, "record {}".format, rec.settings))
json.dump([rec.status().events, {one.origin: one.reason for one in rec.rejects()}], sys.stdout)
"""


def test_an_oversize_or_deeply_nested_line_or_record_is_a_reject_under_a_memory_cap(tmp_path):
    def record(user, extra="0"):
        return f'{{"user_id": "{user}", "item_id": "i", "timestamp": 1700000000, "extra": {extra}}}\n'

    def write(name, before, after):
        endless = gzip.compress(b"x" * _MIB) * 400
        (tmp_path / name).write_bytes(gzip.compress(before.encode()) + endless + gzip.compress(after.encode()))

    header = "user_id,item_id,timestamp\n"
    (tmp_path / "warm.csv").write_text(f"{header}a,i,1700000000\n")
    (tmp_path / "warm.jsonl").write_text(record("b"))
    write("log.csv.gz", f"{header}c,i,1700000000\n", f"\n{'u' * 257},i,1700000000\nd,i,1700000000\n")
    nested = record("deep", "[" * 100_000 + "]" * 100_000)
    write("log.jsonl.gz", record("e") + '{"user_id": "', f'"}}\n{nested}{record("f")}')

    done = subprocess.run([sys.executable, "-c", _CAPPED], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    events, reasons = json.loads(done.stdout)
    assert events == 6
    causes = {
        "log.csv.gz:3": "262144 bytes",
        "log.csv.gz:4": "256 bytes",
        "log.jsonl.gz:2": "262144 bytes",
        "log.jsonl.gz:3": "nest",
        "record 0": "262144 bytes",
        "record 1": "nest",
        "record 2": "nest",
    }
    assert reasons.keys() == causes.keys()
    assert all(causes[origin] in reason for origin, reason in reasons.items()), reasons


def test_an_oversize_body_or_k_is_refused_under_a_memory_cap(tmp_path):
    (port,) = free_ports(1)
    with shop_store(tmp_path) as rec, Commands(tmp_path) as commands, client_of(port) as client:
        url = rec.settings.db.get_secret_value()
        server = commands.start("serve", db=url, port=port, database_patience="30s", **TINY)
        wait_until(lambda: answers(client, "/readyz"))
        assert client.post("/events", json=clicks("ada", ["i1"])).json()["accepted"] == 1
        assert ids(client.get("/recommend/ada"))
        used = int(re.search(r"VmData:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) << 10
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (used + 320 * _MIB,) * 2)

        for headers in ({}, {"Content-Length": str(400 * _MIB)}):
            body = (b" " * _MIB for _ in range(400))
            assert client.post("/events", content=body, headers=headers).status_code == 413
        assert client.post("/events", content=b"[" * 4 * _MIB).status_code == 422
        assert client.post("/events", content=b"[" + b"0," * 2_000_000 + b"0]").status_code == 422
        assert client.get(f"/recommend/ada?k={10**12}").status_code == 422
        assert len(ids(client.get("/recommend/ada"))) == 20
        server.stop()
