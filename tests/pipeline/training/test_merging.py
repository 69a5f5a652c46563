"""A visitor who logs in, through every part that holds their events."""

import random
from collections import Counter

import pytest
import sqlalchemy as sa

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY, SECOND, format_moment
from freshrec.pipeline.store import merges as stored_merges
from freshrec.pipeline.store.memories import read_memories, recent_users
from freshrec.pipeline.store.schema import metadata
from freshrec.pipeline.training import operations
from freshrec.pipeline.training.jobs import next_job
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.shops import END, TINY, clicks, ids, learn_shop, serving, shop_store, synced, week
from tests.streams import wait_until

VISITOR = "session:81"


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path, gate=False) as opened:
        yield opened


@pytest.fixture
def merge_at(monkeypatch):
    """Merges as if the wall clock stood at a time of the shop's log."""

    def merge(rec, visitor, user, moment):
        with monkeypatch.context() as patch:
            for module in (operations, stored_merges):
                patch.setattr(module, "wall_clock", lambda: moment)
            return rec.merge(visitor, user)

    return merge


def history(rec, user):
    return [event["item_id"] for event in rec.history(user)]


def served(rec, user, view=None):
    """The items of the timeline that the user's lists are made from."""
    view = synced(view or View(rec.settings), rec)
    with rec.store.read() as conn:
        return [view.ranker.signals.items.names[row] for row in view.timelines(conn, [user]).item]


def in_versions(rec, user):
    """The items that any kept version has of the user."""
    found = set()
    with rec.store.read() as conn:
        for version in rec.versions():
            loaded = LoadedVersion.load(conn, version, rec.settings)
            found.update(loaded.signals.items.names[row] for row in loaded.users.read(conn, [user]).item)
    return found


def everything(rec):
    with rec.store.read() as conn:
        return repr(
            [conn.execute(sa.select(table)).all() for name, table in metadata.tables.items() if name != "chunks"]
        )


def test_a_login_shows_at_once_repeats_safely_and_leaves_a_redelivery_a_duplicate(store_url):
    with Freshrec(store_url, **TINY) as rec:
        sent = clicks(VISITOR, ["a", "b"])
        rec.ingest([*sent, *clicks("ada", ["c"], END + DAY), *clicks("bob", list("abcde"))])
        assert sorted(ids(rec.recommend("ada", exclude_seen=True))) == list("abde")
        assert (rec.merge(VISITOR, "ada"), rec.merge(VISITOR, "ada")) == (2, 0)
        assert sorted(ids(rec.recommend("ada", exclude_seen=True))) == list("de")
        assert len(ids(rec.recommend(VISITOR, exclude_seen=True))) == 5
        assert rec.ingest(sent).duplicates == 2
        rec.ingest(clicks(VISITOR, ["d"], END + 9 * SECOND))  # It was on its way during the login.
        assert ids(rec.recommend("ada", exclude_seen=True)) == ["e"]
        assert (history(rec, "ada"), history(rec, VISITOR)) == (list("abdc"), [])
        assert [(event["user_id"], event["item_id"]) for event in rec.history("ada", 2)] == [("ada", "d"), ("ada", "c")]
        assert rec.status().events == 9


@pytest.mark.parametrize(
    ("visitor", "user", "message"),
    [
        ("ada", " ada", "into itself"),
        (None, "ada", "visitor_id is missing"),
        ("v", "undefined", "user_id is missing"),
        ("v\0", "ada", "control character"),
        ("v", "x" * 300, "longer than"),
    ],
)
def test_an_id_that_no_event_could_have_is_refused(sqlite_url, visitor, user, message):
    with Freshrec(sqlite_url) as rec, pytest.raises(FreshrecError, match=message):
        rec.merge(visitor, user)


def test_a_new_user_gets_the_list_and_the_memory_that_they_had_as_a_visitor(rec, tmp_path):
    before = rec.recommend("u1")
    with rec.store.read() as conn:
        rows = read_memories(conn, rec.versions()[-1], ["u1"])
    assert rows["u1"].memory
    rec.merge("u1", "ada")
    assert (rec.recommend("ada").items, rec.recommend("u1").source) == (before.items, "trending")
    for _ in range(2):
        rec.export(tmp_path / "lists.csv", k=1)
        users = {line.partition(",")[0] for line in (tmp_path / "lists.csv").read_text().splitlines()}
        assert ("ada" in users, "u1" in users) == (True, False)
        rec.ingest(week(0).filter(user_id="u2").vstack(week(0).filter(user_id="u3")))
        rec.refresh(flush=True)
    with rec.store.read() as conn:
        assert read_memories(conn, rec.versions()[-2], ["u1"]) == rows, "the older version has not changed"
        assert {"u1", "ada"} & set(recent_users(conn, 500)) == {"ada"}
        now = read_memories(conn, rec.versions()[-1], ["ada", "u1"])
    assert (now["ada"][1:], now["u1"][1:]) == (rows["u1"][1:], (b"", b""))


@pytest.mark.parametrize("seed", range(3))
def test_chains_and_shared_browsers_hold_through_refreshes_rollbacks_and_retrains(tmp_path, merge_at, seed):
    rng, names, now = random.Random(seed), ["p", "q", "r", "s", "t"], END
    events, merges = [], []

    def owned():
        owners = events
        for until, visitor, user in merges:
            owners = [(user if who == visitor and time < until else who, time, item) for who, time, item in owners]
        return {name: Counter(item for who, _, item in owners if who == name) for name in names}

    with shop_store(tmp_path, gate=False, queries=5, keep_versions=3, keep_events="3d" if seed else None) as rec:
        view = View(rec.settings)
        for step in ["refresh", "", "refresh", "refresh", "rollback", "refresh", "refresh", "retrain", "refresh"]:
            for _ in range(3):
                now += DAY
                for n in range(4):  # Some are stamped after the merge that follows, and some come late.
                    events.append((rng.choice(names), now + rng.randint(-DAY, DAY // 2), f"i{len(events) % 90 + n}"))
                    rec.ingest(clicks(events[-1][0], [events[-1][2]], events[-1][1]))
                merges.append((now, *rng.sample(names, 2)))
                merge_at(rec, *merges[-1][1:], now)
                assert {name: Counter(served(rec, name, view)) for name in names} == owned()
            if step == "refresh":
                rec.refresh(flush=True)
            elif step:
                getattr(rec, step)()
                rec.release()
            for one in (view, View(rec.settings)):
                assert {name: Counter(served(rec, name, one)) for name in names} == owned()
            if not seed:
                assert {name: Counter(history(rec, name)) for name in names} == owned()
        assert (rec.status().events < len(events)) == bool(seed)


def test_a_login_during_a_refresh_neither_voids_it_nor_is_lost(rec):
    rec.ingest(clicks(VISITOR, ["i1", "i2"]))
    rec.refresh(flush=True)
    rec.rollback()
    rec.release()
    with rec.store.read() as conn:
        job = next_job(conn, rec.settings, rec.settings.window)
    rec.merge(VISITOR, "ada")
    (version,) = Refresher(rec.store, rec.settings).refresh(job)
    assert (version.verdict, served(rec, "ada"), served(rec, VISITOR)) == ("accepted", ["i1", "i2"], [])


def test_moved_events_leave_the_counts_with_an_excluded_user_and_come_back(rec):
    def counted():
        signals = synced(View(rec.settings), rec).ranker.signals
        return bool(signals.trend.known(signals.items.find(["rare"]))[0])

    rec.ingest(clicks(VISITOR, ["rare"]))
    rec.exclude("bot")
    rec.refresh(flush=True)
    assert counted()
    rec.merge(VISITOR, "bot")
    assert not counted()
    rec.ingest(week(1))
    rec.refresh(flush=True)
    assert not counted()
    rec.clear_exclusions()
    assert counted()
    rec.exclude(start=format_moment(END), until=format_moment(END + SECOND))
    assert not counted()


def test_forgetting_a_user_erases_their_visitors_too(store_url):
    with learn_shop(store_url, gate=False, queries=5) as rec:
        sent = [*clicks("cookie-5", ["i1"]), *clicks(VISITOR, ["i2"]), *clicks("ada-7", ["i3"])]
        rec.ingest([*sent, {"user_id": VISITOR}])
        rec.refresh(flush=True)
        rec.merge("cookie-5", VISITOR)
        rec.merge(VISITOR, "ada-7")
        rec.ingest(week(1))
        rec.refresh(flush=True)
        assert sorted(served(rec, "ada-7")) == sorted(history(rec, "ada-7")) == ["i1", "i2", "i3"]
        assert rec.forget("ada-7") == 3
        assert rec.ingest(sent).rejected == 3
        assert [name for name in ("cookie-5", VISITOR, "ada-7") if name in everything(rec)] == []
        assert rec.recommend("ada-7").source == "trending"


@pytest.mark.parametrize(
    ("forgotten", "erased", "left"),
    [
        ("ada", 2, {"ada": [], "bob": ["i2", "i5"], VISITOR: ["i3"]}),
        ("bob", 2, {"ada": ["i1", "i4"], "bob": [], VISITOR: ["i3"]}),
        (VISITOR, 3, {"ada": ["i4"], "bob": ["i5"], VISITOR: []}),
    ],
)
def test_forgetting_one_user_of_a_shared_browser_leaves_the_other(rec, merge_at, forgotten, erased, left):
    for day, user in enumerate(["ada", "bob", None]):
        rec.ingest(clicks(VISITOR, [f"i{day + 1}"], END + day * DAY))
        rec.refresh(flush=True)
        if user:
            merge_at(rec, VISITOR, user, END + day * DAY + SECOND)
            rec.ingest(clicks(user, [f"i{day + 4}"], END + day * DAY + 2 * SECOND))
    assert rec.forget(forgotten) == erased
    assert {user: history(rec, user) for user in left} == {user: served(rec, user) for user in left} == left
    kept = {item for items in left.values() for item in items}
    assert set().union(*(in_versions(rec, user) for user in left)) == kept
    rec.rollback(5)
    assert {user: served(rec, user) for user in left} == left


def test_every_replica_shows_a_login_although_it_has_cached_both_users(postgres_url):
    with learn_shop(postgres_url, queries=5) as rec, serving(rec) as one, serving(rec) as other:

        def answers(client):
            return [client.get(f"/recommend/{user}?exclude_seen=true&k=100") for user in ("u1", "u2")]

        def shows_it(client):
            visitor, user = answers(client)
            return visitor.json()["source"] == "trending" and not seen & set(ids(user))

        seen, count = set(history(rec, "u1")), len(rec.history("u1"))
        assert all(seen & set(ids(answers(client)[1])) for client in (one, other))
        assert one.post("/merge", json={"visitor_id": "u1", "user_id": "u2"}).json() == {"events": count}
        assert shows_it(one)
        wait_until(lambda: shows_it(other), 5)
        assert ids(answers(other)[1]) == ids(rec.recommend("u2", 100, exclude_seen=True))
        for body in ({"visitor_id": "u1"}, {"visitor_id": "u1", "user_id": "u1"}, {"visitor_id": "null", "user_id": 7}):
            assert one.post("/merge", json=body).status_code == 422
