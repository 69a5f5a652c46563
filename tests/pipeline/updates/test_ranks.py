"""Refreshes that two processes share."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import freshrec
from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.updates import ranks
from tests.services import free_ports
from tests.shops import TINY, shop_store, week

SETTINGS = TINY | {"ranker": "model", "base_epochs": 6, "epochs": 2, "queries": 400, "batch_size": 64}
ROOT = Path(__file__).parents[3]


def environment(url, settings):
    given = {f"FRESHREC_{name.upper()}": str(value) for name, value in (settings | {"db": url}).items()}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return os.environ | given | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": str(ROOT)}


def torchrun(url, settings, *program):
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, program)],
        env=environment(url, settings),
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


@pytest.mark.parametrize(("error", "attempts"), [(KeyError("u1"), 1), (FreshrecError("The store is away."), 0)])
def test_another_ranks_error_counts_against_the_task_as_it_would_on_rank_0(tmp_path, monkeypatch, error, attempts):
    told = []
    with monkeypatch.context() as patch:
        patch.setattr(ranks, "gather", told.append)
        with pytest.raises(type(error)), ranks.together():
            raise error
    monkeypatch.setattr(ranks, "agree", lambda *_: ranks.gather(told[0]))
    with shop_store(tmp_path) as rec:
        rec.ingest(week(0))
        with pytest.raises(Exception, match="failed, so this refresh committed nothing"):
            rec.refresh(flush=True)
        assert [task.attempts for task in rec.tasks()] == [attempts]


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


WATCHED = """
import hashlib, os, pathlib, signal
from freshrec.cli import main
from freshrec.pipeline.training import refresh
from tests.shops import tensors_of

rank, folder, learn, judge = os.environ["RANK"], pathlib.Path(__file__).parent, refresh.Refresher._learn, refresh.judge
calls = iter(range(100))


def failing_once_on_each_rank_and_then_stopped(*arguments):
    if (call := next(calls)) == int(rank):
        raise refresh.StoreUnavailableError("The store is away.")
    if call == 2:
        os.kill(os.getpid(), signal.SIGTERM)
    return judge(*arguments)


def noting_the_result(refresher, job):
    outcome = learn(refresher, job)
    made = tensors_of(outcome.candidate.loaded), outcome.candidate.learner.timelines.memories.values.tobytes()
    (folder / f"made{rank}").write_text(hashlib.sha256(repr(made).encode()).hexdigest())
    return outcome


refresh.judge, refresh.Refresher._learn = failing_once_on_each_rank_and_then_stopped, noting_the_result
main()
"""


@contextmanager
def scheduling(rec, program):
    """The ranks with the variables that torchrun gives them, but without it, so that their exit codes show."""
    launch = {"TORCHELASTIC_RUN_ID": "test", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    launch |= environment(rec.settings.db.get_secret_value(), TINY) | {"MASTER_PORT": str(free_ports(1)[0])}
    command = [sys.executable, program, "schedule", "--interval=1s"]
    started = [
        subprocess.Popen(command, env=launch | {"RANK": rank}, cwd=ROOT, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        yield started
    finally:
        for process in started:
            process.kill()
            process.communicate()


def test_scheduled_ranks_outlast_a_failure_of_either_come_to_one_version_and_finish_it_when_stopped(tmp_path):
    (tmp_path / "watched.py").write_text(WATCHED)
    with shop_store(tmp_path) as rec:
        rec.ingest(week(0, 1000))
        flush_windows(rec.store, rec.settings)
        before = len(rec.versions())
        with scheduling(rec, tmp_path / "watched.py") as started:
            said = started[0].communicate(timeout=200)[1]
            assert [process.wait(30) for process in started] == [0, 0], said
        assert "Rank 1 failed, so this refresh committed nothing: The store is away." in said
        assert [version.verdict for version in rec.versions()[before:]] == ["accepted"]
    assert (tmp_path / "made0").read_text() == (tmp_path / "made1").read_text()


def test_a_scheduler_that_has_lost_a_rank_commits_nothing_and_ends_with_the_cause(tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    with shop_store(tmp_path) as rec:
        rec.ingest(week(0))
        flush_windows(rec.store, rec.settings)
        before = rec.versions()
        with scheduling(rec, tmp_path / "dying.py") as started:
            assert "A rank was lost" in started[0].communicate(timeout=200)[1]
            assert started[0].returncode == 1
        assert rec.versions() == before
        assert [task.attempts for task in rec.tasks()] == [0]
