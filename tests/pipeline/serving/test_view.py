import polars as pl
import pytest
from sqlalchemy import update

from freshrec import Freshrec
from freshrec.pipeline.errors import DamagedVersionError
from freshrec.pipeline.serving import view as view_module
from freshrec.pipeline.serving.view import View
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.version_tables import chunks
from tests.shops import END, clicks, ids, load_live, shop_store, synced, week

USERS = ["u1", "u2", "u3", "ada", "stranger"]
FILTERS = [{}, {"category": "Novel"}, {"domain": "gear"}, {"domain": "late"}, {"untouched": 2}]


@pytest.fixture
def rec(tmp_path):
    with shop_store(tmp_path, keep_items="20d") as opened:
        yield opened


def eligible(rec):
    return [sorted(ids(one)) for options in FILTERS for one in rec.recommend_many(USERS, 1000, **options)]


def test_a_view_that_follows_versions_equals_one_loaded_afresh(rec):
    """Items come, are hidden and die, so that rows change their names under the cached filters."""
    view, models = View(rec.settings), set()
    for number in range(8):
        new = [f"novel-{number}-{n}" for n in range(6)]
        # The first batch is the later one, so the view and the refresh give these items different rows.
        rec.ingest(clicks("ada", new[:3], END + (7 * number + 2) * DAY, domain="late"))
        eligible(rec)
        rec.ingest(clicks("bob", new[3:], END + (7 * number + 1) * DAY, domain="gear"))
        novel = {"categories": ["Novel"], "available_until": END + (7 * number + 15) * DAY}
        rec.items([{"item_id": item, "hidden": item[-1] == "1"} | novel for item in new[:5]])
        rec.ingest(week(number).filter(pl.col("item_id").str.slice(1).cast(int) % 8 >= number))
        with Freshrec(rec.settings) as cold:
            assert eligible(rec) == eligible(cold)
        rec.refresh(flush=True)
        with Freshrec(rec.settings) as cold:
            assert eligible(rec) == eligible(cold)
            assert list(rec.recommend_many(USERS)) == list(cold.recommend_many(USERS))
        models.add(synced(view, rec).model)
    assert 1 < len(models) < 8, "both a delta and a snapshot were met"
    assert load_live(rec).vocabularies.freed_at.data.any()
    assert not any(item.startswith("novel-0") for item in ids(rec.recommend("stranger", 1000)))


def test_a_backlog_in_slices_reaches_every_user(rec, monkeypatch):
    monkeypatch.setattr(view_module, "_EVENTS_IN_PLACE", 20)
    view = synced(View(rec.settings), rec)
    rec.ingest(week(0).with_columns(user_id="new-" + pl.col("user_id")))
    for _ in range(2):
        with rec.store.read() as conn:
            view.sync(conn)
            assert len(view.timelines(conn, view.newest.users).time) == 150
        rec.release()  # A new fence: the backlog is folded again, beside the state in use.


def test_a_damaged_version_is_never_served_and_the_last_sound_one_goes_on(rec):
    view = synced(View(rec.settings), rec)
    assert rec.recommend("u1").version == 4
    rec.ingest(week(0))
    rec.refresh(flush=True)
    with rec.store.write() as conn:
        conn.execute(update(chunks).where(chunks.c.version == 5).values(data=b"noise"))
    rec.ingest(clicks("ada", ["i1"], END + 8 * DAY))
    answer = rec.recommend("ada")
    assert (answer.version, answer.source) == (4, "personal")
    assert "Version 5 is damaged" in synced(view, rec).damage
    with Freshrec(rec.settings) as cold, pytest.raises(DamagedVersionError, match="retrain"):
        cold.recommend("u1")
    with pytest.raises(DamagedVersionError):
        rec.promote(5)
    assert rec.retrain().number == rec.recommend("u1").version == 6
    assert synced(view, rec).damage is None
