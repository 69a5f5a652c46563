import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest

from freshrec import Freshrec
from freshrec.pipeline.experiments import log
from freshrec.pipeline.store.database import StoreUnavailableError
from tests.figures import SETTINGS
from tests.shops import ids, shop_store


def test_while_the_store_is_away_lists_wait_up_to_a_limit_and_the_rest_are_counted_as_lost(store_url, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 4000)
    monkeypatch.setattr(log, "FLUSH_SECONDS", 3600)
    with Freshrec(store_url, **SETTINGS) as rec:
        write, lists = rec.store.write, log.ListLog(rec.store, [], rec.settings)

        @contextmanager
        def unanswered_commit():
            with write() as conn:
                yield conn
            raise StoreUnavailableError

        for _ in range(25):
            lists.add("ada", "cart", "", "", 1, ["i\0"])
        with monkeypatch.context() as patch:
            patch.setattr(rec.store, "write", unanswered_commit)
            with pytest.raises(StoreUnavailableError):
                lists.flush()
        assert (lists.waiting, lists.lost) == (10, 15)
        lists.close()
        assert (lists.waiting, rec.shelf_days()[0].lists, rec.experiment("first").lost_lists) == (0, 10, 15)


def test_a_program_that_ends_without_closing_has_logged_its_lists(sqlite_url):
    settings = SETTINGS | {"experiments": {"first": {"shelf": "home", "arms": dict.fromkeys("ab", "external")}}}
    program = f"import freshrec; freshrec.Freshrec({sqlite_url!r}, **{settings!r}).shelf('home', 'ada')"
    subprocess.run([sys.executable, "-c", program], check=True)
    with Freshrec(sqlite_url, **settings) as rec:
        assert [day.lists for day in rec.shelf_days()] == [1]


def test_each_arm_gets_its_own_list_and_export_has_all_that_was_served(tmp_path):
    arms = {"control": {"kind": "trending"}, "personal": {}, "ours": "external"}
    with shop_store(tmp_path, **SETTINGS | {"experiments": {"first": {"shelf": "home", "arms": arms}}}) as rec:
        users = [*(f"u{n}" for n in range(12)), "=1+1", "session:7"]
        answers = [rec.shelf("home", user) for user in [*users, None, "undefined", "a\0b", "x" * 3000]]
        assert {answer.arm for answer in answers[: len(users)]} == set(arms)
        assert {answer.arm for answer in answers[len(users) :]} == {None}
        for answer in answers:
            kind = "trending" if answer.arm == "control" else "for-you"
            assert ids(answer) == ([] if answer.arm == "ours" else ids(rec.recommend(answer.user_id, 5, kind=kind)))
        rec.merge("session:7", "u1")
        assert rec.export(tmp_path / "log.parquet", "log") == rec.export(tmp_path / "log.csv", "log") == len(answers)
    owners = [*users[:-1], "u1", *[None] * 4]
    assert pl.read_parquet(tmp_path / "log.parquet")["request_id", "user_id", "arm", "version", "items"].rows() == [
        (one.request_id, owner, one.arm, one.version, ids(one)) for one, owner in zip(answers, owners, strict=True)
    ]
    assert "'=1+1" in pl.read_csv(tmp_path / "log.csv")["user_id"]
