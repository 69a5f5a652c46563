"""A refresh under the real `torchrun`, with two processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import freshrec
from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.updates import ranks
from tests.services import free_ports
from tests.shops import TINY, shop_store, week

SETTINGS = TINY | {"ranker": "model", "base_epochs": 6, "epochs": 2, "queries": 400, "batch_size": 64}
ROOT = Path(__file__).parents[3]


def torchrun(url, settings, *program):
    environment = {f"FRESHREC_{name.upper()}": str(value) for name, value in (settings | {"db": url}).items()}
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, program)],
        env=os.environ | environment | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )


def recall(versions):
    return np.mean([one.metrics["next_event_recall"] for one in versions[1:] if "next_event_recall" in one.metrics])


def test_two_ranks_learn_as_well_as_one_and_commit_each_version_once(tmp_path, postgres_url):
    log = tmp_path / "log.parquet"
    freshrec.simulate(freshrec.Shop(users=400, items=300, events=16_000, days=28)).events.write_parquet(log)
    done = torchrun(postgres_url, SETTINGS, "-m", "freshrec", "replay", log, "--window=3d", "--last=3")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("is live") == 1
    with Freshrec(postgres_url) as two, Freshrec(f"sqlite:///{tmp_path}/one.db", **SETTINGS) as one:
        alone, together = one.replay(log, window="3d", last=3), two.versions()
        assert [(v.number, v.last_task, v.events) for v in together] == [
            (v.number, v.last_task, v.events) for v in alone
        ]
        assert together[0].checkpoint.chain != alone[0].checkpoint.chain, "the second rank took no part"
        assert recall(together) > 0.95 * recall(alone) > 2 * 20 / 300
        assert two.recommend("u7").source == "personal"


DYING = """
import os, signal
from freshrec.cli import main
from freshrec.pipeline.training import refresh

if os.environ["RANK"] == "1":  # After its last gradient, when rank 0 has all that it needs to commit.
    refresh.judge = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
else:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # So that it is not torchrun that prevents the commit.
main()
"""


def test_a_dead_rank_commits_nothing_and_blames_no_task(tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    with shop_store(tmp_path) as rec:
        rec.ingest(week(0))
        before = rec.versions()
        done = torchrun(rec.settings.db.get_secret_value(), TINY, tmp_path / "dying.py", "refresh", "--flush")
        assert done.returncode != 0
        assert "A rank was lost" in done.stderr
        assert signal.SIGKILL.name in done.stderr
        assert rec.versions() == before
        assert [task.attempts for task in rec.tasks()] == [0]
        assert [version.verdict for version in rec.refresh()] == ["accepted"]


def test_a_mistake_on_rank_0_is_not_taken_for_a_lost_rank(sqlite_url):
    done = torchrun(sqlite_url, TINY, "-m", "freshrec", "replay", "missing.csv")
    assert done.returncode != 0
    assert "missing.csv" in done.stderr
    assert "A rank was lost" not in done.stderr


def test_a_failed_set_up_is_named_and_not_taken_for_a_lost_rank(monkeypatch):
    alone = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0]}
    for name, value in (alone | {"GLOO_SOCKET_IFNAME": "absent0"}).items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(FreshrecError, match=r"could not be set up: .*absent0"), ranks.joined("cpu"):
        pass
