import hashlib

import polars as pl
import pytest
from sqlalchemy import select

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.errors import ConflictError
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.settings.units import DAY, format_moment
from freshrec.pipeline.store.memories import list_users, read_exemplars, read_memories
from freshrec.pipeline.store.schema import metadata
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.training.refresh import Refresher
from tests.shops import END, TINY, clicks, ids, learn_shop, load_live, shop, shop_store, tensors_of, week

USERS = [f"u{n}" for n in range(1, 30)]


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path) as opened:
        yield opened


def fingerprint(rec):
    """The live version's tables, memories and exemplars, as they are read from the store."""
    with rec.store.read() as conn:
        version, digest = live_version(conn), hashlib.sha256()
        for name, data in tensors_of(load_live(rec)):
            digest.update(name.encode() + data)
        memories = read_memories(conn, version, list_users(conn, version))
        return digest.hexdigest(), memories, read_exemplars(conn, version.number).rows()


def learn(rec, events):
    rec.ingest(events)
    return rec.refresh(flush=True)


def dump(rec):
    with rec.store.read() as conn:
        return repr([conn.execute(select(table)).all() for table in metadata.sorted_tables])


def test_rollback_restores_every_kept_version_bit_for_bit_after_retention(store_url):
    keep = {"keep_versions": 3, "keep_users": "10d", "keep_items": "15d", "keep_events": "8d", "gate": False}
    with learn_shop(store_url, **keep) as rec:
        made = {version.number: None for version in rec.versions()}
        for number in range(10):
            if number in (3, 7):  # Branches, so that kept versions disagree about their ancestors.
                rec.rollback()
                rec.release()
            if number == 5:
                rebuilt = rec.retrain()
                made[rebuilt.number] = fingerprint(rec)
            (version,) = learn(rec, week(number, 80))
            made[version.number] = fingerprint(rec)
            kept = [one.number for one in rec.versions()]
            assert kept[-3:] == sorted(made)[-3:]
            for earlier in (one for one in kept if made[one]):
                assert rec.rollback(earlier).number == earlier
                assert fingerprint(rec) == made[earlier], (number, earlier)
            rec.release()
        assert len(made[version.number][1]) < 100, "idle users are gone"
        assert rec.status().events < 500


def test_a_rollback_holds_until_it_is_released_and_newer_clicks_still_count(rec):
    before = list(rec.recommend_many(USERS))
    assert rec.rollback().number == 3
    assert (rec.status().held, rec.recommend("u1").version) == (True, 3)
    assert "release" in rec.status().next_refresh_note
    last = rec.history(shop().events["user_id"][-1])[-1]
    assert last["item_id"] not in ids(rec.recommend(last["user_id"], 1000, exclude_seen=True))
    with pytest.raises(FreshrecError, match="held after a rollback"):
        rec.refresh()
    rec.promote(4)
    assert not rec.status().held
    assert list(rec.recommend_many(USERS)) == before
    rec.rollback(2)
    rec.release()
    assert [(one.number, one.parent, one.last_task) for one in rec.refresh()] == [(5, 2, 4)]


def test_mistakes_change_nothing(rec):
    for mistake, message in [
        (lambda: rec.promote(99), "no version 99"),
        (lambda: rec.rollback(-(2**70)), "no version"),
        (lambda: rec.set_aside([99]), "no task 99"),
        (rec.exclude, "Say what to leave out"),
        (lambda: rec.exclude(start="2024-02-01", until="2024-01-01"), "must come after"),
        (lambda: rec.exclude(start="yesterday"), "not a date"),
    ]:
        with pytest.raises(FreshrecError, match=message):
            mistake()
    assert (rec.status().live_version, rec.status().held, rec.status().exclusions) == (4, False, [])
    rec.rollback(1)
    with pytest.raises(FreshrecError, match="no earlier version"):
        rec.rollback()


@pytest.mark.parametrize("operation", [lambda rec: rec.rollback(), lambda rec: rec.forget("u1")])
def test_an_operation_voids_the_refresh_that_is_under_way(rec, operation):
    rec.ingest(week(0))
    flush_windows(rec.store, rec.settings)
    with pytest.raises(ConflictError):
        next(Refresher(rec.store, rec.settings, watch=lambda *_: operation(rec)).catch_up())
    assert rec.versions()[-1].number == 4


def test_forget_leaves_no_trace_and_a_redelivery_does_not_bring_them_back(store_url):
    user = "ada/lovelace@example.org"
    log = shop().events.with_columns(pl.col("user_id").replace(shop().events["user_id"].mode().min(), user))
    theirs = log.filter(user_id=user)
    bad = [{"user_id": user, "item_id": "i1", "timestamp": "soon"}, {"who": user}]
    with Freshrec(store_url, **TINY, update="random-replay") as rec:
        rec.replay(log, window="7d", last=2)
        rec.ingest(clicks(user, ["i1"]) + bad)
        rec.exclude(user, "2020-01-01", "2020-01-02")
        assert rec.recommend(user).source == "personal"
        with rec.store.read() as conn:
            holding = {t.name for t in metadata.sorted_tables if user in repr(conn.execute(select(t)).all())}
        assert holding == {"events", "rejects", "memories", "exemplars", "exclusions"}

        assert rec.forget(user) == len(theirs) + 1
        assert user not in dump(rec)
        assert rec.status().events == len(log) - len(theirs)
        assert rec.ingest(log).accepted == rec.ingest(theirs.to_dicts() + bad).accepted == 0
        for version in rec.versions():
            rec.promote(version.number)
            assert rec.recommend(user).source == "trending"
        # All that the last task holds is gone.
        learn(rec, week(0).filter(pl.col("user_id") != shop().events["user_id"].mode().min()))
        assert user not in dump(rec)
        assert rec.forget("no\0body") == 0


@pytest.mark.parametrize("remove", [lambda rec: rec.forget("ada"), lambda rec: rec.exclude("ada")])
def test_a_task_whose_events_are_all_gone_holds_nothing_up(rec, remove):
    rec.ingest(clicks("ada", ["i1", "i2"]))
    flush_windows(rec.store, rec.settings)
    remove(rec)
    assert [one.verdict for one in rec.refresh()] == ["accepted"]
    assert len(rec.recommend("u1").items) == 20


@pytest.mark.parametrize("by", ["time", "user"])
def test_a_flood_that_is_left_out_leaves_the_signals_and_the_exemplars(tmp_path, by):
    bots = [f"bot-{n}" for n in range(30)]
    with shop_store(tmp_path, gate=False) as rec:
        learn(rec, [event for bot in bots for event in clicks(bot, ["i1", "spam", "i2"], END + DAY)])
        assert "spam" in ids(rec.recommend("stranger"))
        for bot in bots if by == "user" else []:
            rec.exclude(bot)
        if by == "time":
            rec.exclude(start=format_moment(END), until=format_moment(END + 2 * DAY))
        rec.ingest(clicks(bots[0], ["more spam"], END + DAY + 100))
        assert rec.retrain().events == len(shop().events)
        assert not {"spam", "more spam"} & set(ids(rec.recommend("stranger", 1000)))
        _, _, exemplars = fingerprint(rec)
        assert not set(bots) & {row[0] for row in exemplars}
        assert "i1" not in ids(rec.recommend(bots[1], 1000, exclude_seen=True)), "what they saw is still a fact"
        assert len(rec.history(bots[1])) == 3, "the events stay stored"

        rec.clear_exclusions()
        rec.retrain()
        assert "spam" in ids(rec.recommend("stranger", 1000))


def test_a_task_that_is_set_aside_counts_for_its_own_users_alone_until_it_is_restored(rec):
    rec.ingest(clicks("ada", ["spam", "i1"]))
    (task,) = flush_windows(rec.store, rec.settings)
    rec.set_aside([task.id])
    assert rec.refresh() == []
    assert rec.status().tasks.set_aside == 1
    assert "i1" not in ids(rec.recommend("ada", 1000, exclude_seen=True))
    assert "spam" not in ids(rec.recommend("stranger", 1000))
    rec.restore([task.id])
    assert [one.events for one in rec.refresh()] == [2]
