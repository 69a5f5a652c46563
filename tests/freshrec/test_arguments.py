"""What a caller gives to the Python API either works, or is refused with a remedy."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

import freshrec
from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.settings.units import DAY
from tests.shops import TINY, ids, serving, shop, shop_store

NOON = 1_706_702_400  # 2024-01-31T12:00:00Z


@pytest.fixture(scope="module")
def rec(tmp_path_factory):
    with shop_store(tmp_path_factory.mktemp("arguments")) as opened:
        yield opened


@pytest.mark.parametrize(
    "moment",
    [
        *(NOON * scale for scale in (1, 10**3, 10**6, 10**9)),
        float(NOON),
        np.int64(NOON),
        "2024-01-31T13:00+01:00",
        datetime(2024, 1, 31, 12, tzinfo=UTC),
        np.datetime64("2024-01-31T12:00"),
        pd.Timestamp("2024-01-31 12:00"),
    ],
    ids=repr,
)
def test_every_form_of_a_moment_excludes_the_same_range(rec, moment):
    rec.clear_exclusions()
    rec.exclude(start=moment, until=date(2024, 2, 1))
    assert [tuple(one) for one in rec.status().exclusions] == [(None, NOON * 10**6, NOON * 10**6 + DAY // 2)]
    rec.clear_exclusions()


def test_a_time_from_history_can_be_given_back(sqlite_url):
    with Freshrec(sqlite_url) as rec:
        events = [{"user_id": "ada", "item_id": "a", "timestamp": NOON + step} for step in (0, 0.25, 1)]
        rec.ingest(events)
        second = rec.history("ada")[1]["timestamp"]
        assert rec.ingest(events, until=second).duplicates == 1


@pytest.mark.parametrize(
    "moment", [0, -1, True, 20240131, 20240131091500, 10**30, float("nan"), "soon", [2024], pd.NaT], ids=repr
)
def test_what_is_no_moment_is_refused_wherever_one_is_taken(rec, moment):
    for call in (
        lambda: rec.exclude(start=moment),
        lambda: rec.exclude("u1", until=moment),
        lambda: rec.ingest([], until=moment),
        lambda: rec.replay([], until=moment),
        lambda: freshrec.backtest([], until=moment),
    ):
        with pytest.raises(FreshrecError, match="2024-03-31"):
            call()


MISTAKES = {
    "last must be .* not '2'": lambda rec: rec.replay(last="2"),
    "last must be .* not 1.5": lambda _: freshrec.backtest([], last=1.5),
    "limit must be .* not 'all'": lambda rec: rec.history("u1", "all"),
    "limit must be .* not -1": lambda rec: rec.rejects(-1),
    "number must be .* not '2'": lambda rec: rec.promote("2"),
    "number must be .* not True": lambda rec: rec.rollback(True),
    "id must be .* not '1'": lambda rec: rec.set_aside(["1"]),
    "id must be .* not None": lambda rec: rec.restore(None),
    "k must be .* not 2.5": lambda rec: rec.audience("i1", 2.5),
    "exclude_seen": lambda rec: rec.audience("i1", exclude_seen="perhaps"),
    "path must be": lambda rec: rec.export(None),
    "lists must be": lambda _: freshrec.backtest([], lists=shop().events),
    "config must be": lambda _: Freshrec(config={"epochs": 2}),
    "Cannot read the recipe '7'": lambda _: freshrec.backtest([], compare=[7]),
    "no shelf 'None'": lambda rec: rec.shelf(None),
    "no experiment '1'": lambda rec: rec.experiment(1),
    "kind is already given": lambda rec: rec.similar("i1", kind="new"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_an_argument_of_the_wrong_type_is_refused_by_name(rec, message):
    with pytest.raises(FreshrecError, match=message):
        MISTAKES[message](rec)


def test_numpys_integers_and_a_single_value_for_several_are_taken(rec):
    assert len(rec.history("u1", np.int64(2))) == 2
    assert rec.titles("i1") == rec.titles(["i1"]) != [None]
    rec.set_aside(np.int32(1))
    assert [task.id for task in rec.tasks()] == [1]
    rec.restore(1)


def test_a_route_refuses_a_second_kind_or_items(rec):
    with serving(rec) as client:
        for name, value in (("kind", "new"), ("items", "i2")):
            reply = client.get("/similar/i1", params={name: value})
            assert (reply.status_code, f"{name} is already given" in reply.json()["detail"]) == (422, True)


@pytest.mark.parametrize("keyword", [{"goal": "purchase"}, {"model": "mind"}, {"type_weights": {"view": 2}}], ids=str)
def test_a_keyword_that_the_live_version_was_not_learned_with_is_refused_by_what_answers(rec, tmp_path, keyword):
    with Freshrec(rec.settings, **keyword) as other:
        for call in (
            lambda: other.recommend("u1"),
            lambda: other.recommend_table(["u1"]),
            lambda: other.similar("i1"),
            lambda: other.audience("i1"),
            lambda: other.interests("u1"),
            lambda: other.export(tmp_path / "lists.csv"),
        ):
            with pytest.raises(FreshrecError, match=f"The store's {min(keyword)} is .*refresh"):
                call()
        assert other.status().live_version == 4


def test_keywords_that_the_version_has_or_that_steer_only_later_learning_are_taken(rec):
    with Freshrec(rec.settings, dimension=TINY["dimension"], goal=[], epochs=9, gate=False) as other:
        assert ids(other.recommend("u1")) == ids(rec.recommend("u1"))


def test_an_object_that_has_learned_goes_on_answering_after_a_rollback(tmp_path):
    with shop_store(tmp_path, goal="purchase", base_epochs=1) as rec:
        with pytest.raises(FreshrecError, match="goal"):
            rec.recommend("u1")
        (version,) = rec.refresh()
        assert (rec.recommend("u1").version, version.settings["goal"]) == (version.number, ["purchase"])
        rec.rollback(4)
        assert rec.recommend("u1").version == 4
