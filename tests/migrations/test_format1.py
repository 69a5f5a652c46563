"""Stores that the first release wrote, from simulated events."""

import signal
import subprocess
import sys
from collections import Counter

import msgspec
import numpy as np
import polars as pl
import pytest
import sqlalchemy as sa

from freshrec import Freshrec, FreshrecError, Shop
from freshrec.pipeline.data.timelines import EVENT, text_codes
from freshrec.pipeline.errors import DamagedVersionError
from freshrec.pipeline.store.dialects import open_engine
from freshrec.pipeline.store.events import read_events
from freshrec.pipeline.store.memories import list_users
from freshrec.pipeline.store.tasks import ORIGIN
from tests.migrations.stores import load_store
from tests.migrations.write_stores import DAY, RECIPES, SETTINGS, answers, simulated_shop, varied
from tests.shops import load_live

FORMAT_1_EVENT_BYTES = 24


def opened(url):
    return Freshrec(url, index_above=256, **SETTINGS)


def contents(url):
    """Every row of every table, whatever the schema."""
    engine, tables = open_engine(url), sa.MetaData()
    tables.reflect(engine)
    with engine.connect() as conn:
        found = {
            name: [dict(row) for row in conn.execute(sa.select(table).order_by(*table.primary_key)).mappings()]
            for name, table in tables.tables.items()
        }
    engine.dispose()
    return found


def without_items(answer):
    """Nor the label of an interest, which the first release did not give."""
    return {key: value for key, value in answer.items() if key not in ("items", "label")}


def assert_nearly_same_answers(found, expected):
    """For a version with whole windows after it. Those are now counted by people, and later exclusions apply to it."""
    assert list(map(without_items, found)) == list(map(without_items, expected))
    new, old = (
        {(n, item["item_id"]) for n, one in enumerate(side) for item in one["items"]} for side in (found, expected)
    )
    assert len(new & old) >= 0.96 * max(len(new), len(old))


def assert_same_answers(found, expected):
    """Another processor may round a score otherwise, so items whose scores tie may change places."""
    assert len(found) == len(expected)
    for new, old in zip(found, expected, strict=True):
        assert without_items(new) == without_items(old)
        scores = [[item["score"] for item in one["items"]] for one in (new, old)]
        assert scores[0] == pytest.approx(scores[1], abs=3e-4)
        for ours, theirs in zip(new["items"], old["items"], strict=True):
            tied = [item for item in old["items"] if abs(item["score"] - theirs["score"]) <= 3e-4]
            assert (ours["item_id"], ours.get("reason")) in [(item["item_id"], item.get("reason")) for item in tied]


@pytest.mark.parametrize("model", RECIPES)
def test_a_store_migrates_whole_gives_its_lists_rolls_back_and_learns_on(model, store_url):
    noted, before = load_store(model, store_url), contents(store_url)
    with opened(store_url) as rec:
        with pytest.raises(FreshrecError, match=r"older release\. Run `freshrec migrate`"):
            rec.status()
        assert rec.store.migrate()
        assert not rec.store.migrate()

        after = contents(store_url)
        after["sources"] = after["senders"]
        before["exemplars"] = [row for row in before["exemplars"] if not row.pop("held_out")]
        for name in before.keys() - {"memories", "chunks", "versions", "live", "schema_revision"}:
            assert all(old.items() <= new.items() for new, old in zip(after[name], before[name], strict=True)), name
        for new, old in zip(after["memories"], before["memories"], strict=True):
            events = np.frombuffer(new["timeline"], np.uint8).reshape(-1, EVENT.itemsize)
            assert old.items() <= (new | {"timeline": events[:, :FORMAT_1_EVENT_BYTES].tobytes()}).items()
        for new, old in zip(msgspec.to_builtins(rec.versions()), noted["versions"], strict=True):
            assert old["metrics"].items() <= new["metrics"].items()
            assert all(new[name] == value for name, value in old.items() if name not in ("checkpoint", "metrics"))

        assert rec.status().live_version == noted["live"]
        assert bool(load_live(rec).weights.index) == (model == "comirec-sa")
        assert_same_answers(answers(rec), noted["answers"][str(noted["live"])])
        for number, expected in noted["answers"].items():
            rec.rollback(int(number))
            with opened(store_url) as fresh:
                assert_nearly_same_answers(answers(fresh), expected)

        rec.release()
        later = simulated_shop(model).events.remove(pl.col("user_id").is_in(["u5", "u6"]))  # Excluded, and forgotten.
        rec.ingest(later.tail(200).with_columns(pl.col("timestamp") + 14 * DAY))
        version = rec.refresh(flush=True)[-1]
        assert (version.verdict, version.parent, version.root, version.events) == ("accepted", noted["live"], 1, 203)
        assert (version.settings["model"], version.settings["update"]) == (model, RECIPES[model])
        answer = rec.recommend(later["user_id"][-1], 8)
        assert (answer.version, answer.source, len(answer.items)) == (version.number, "personal", 8)


def test_a_migrated_store_learns_on_after_an_exclusion_and_takes_in_the_catalogue(sqlite_url):
    load_store("comirec-sa", sqlite_url)
    with opened(sqlite_url) as rec:
        rec.store.migrate()
        rec.release()
        made = simulated_shop("comirec-sa")
        rec.items([{"item_id": "new", "title": made.items["title"][0]}])
        for number in (2, 3):
            rec.exclude(made.events["user_id"].value_counts().sort("count", "user_id")["user_id"][-number])
            rec.ingest(made.events.tail(200).with_columns(pl.col("timestamp") + 7 * number * DAY))
            assert {version.verdict for version in rec.refresh(flush=True)} == {"accepted"}
        assert np.abs(load_live(rec).signals.audiences.usual).max() < 20
        assert rec.similar("new", 1, explain=True)[0].reason == "similar content"


def test_each_event_gets_its_type_unless_retention_has_deleted_it(store_url):
    load_store("mind", store_url)
    with opened(store_url) as rec:
        rec.store.migrate()
        with rec.store.read() as conn:
            oldest = read_events(conn, ORIGIN)["timestamp"].min()
        assert oldest > Shop().start + 7 * DAY
        sent = varied(simulated_shop("mind").events)
        sent = Counter(zip(*sent["user_id", "item_id", "timestamp"], text_codes(sent["event_type"]), strict=True))
        for version in rec.versions():
            rec.promote(version.number)
            loaded = load_live(rec)
            with rec.store.read() as conn:
                timelines = loaded.users.read(conn, list_users(conn, version))
            events, names = timelines.events.values, loaded.vocabularies.items.names
            kept = events["time"] >= oldest
            assert (events["type"][~kept] == 0).all()
            assert {0, 1, 3} == set(events["weight"][~kept].tolist()), "their weights are kept"
            found = Counter(
                (timelines.users[user], names[event["item"]], event["time"], event["type"])
                for user, event in zip(timelines.owner[kept], events[kept], strict=True)
            )
            assert found <= sent
        assert len(set(events["type"])) > 4


DYING = """
import os, signal
from freshrec.cli import main
from freshrec.migrations.format1 import timelines

def insert_and_die(*arguments, insert=timelines.bulk_insert):
    insert(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

timelines.bulk_insert, timelines._USERS_AT_ONCE = insert_and_die, 10
main()
"""


def test_a_migrate_that_is_killed_changes_nothing_and_the_next_one_finishes(store_url, tmp_path):
    noted, before = load_store("mind", store_url), contents(store_url)
    arguments = ["migrate", "--db", store_url]
    assert subprocess.run([sys.executable, "-c", DYING, *arguments], cwd=tmp_path).returncode == -signal.SIGKILL
    assert contents(store_url) == before
    said = subprocess.check_output([sys.executable, "-m", "freshrec", *arguments], cwd=tmp_path, text=True)
    assert "is now up to date" in said
    with opened(store_url) as rec:
        assert_same_answers(answers(rec), noted["answers"][str(noted["live"])])


def test_a_damaged_version_stays_damaged_and_the_others_migrate(sqlite_url):
    noted = load_store("mind", sqlite_url)
    with open_engine(sqlite_url).begin() as conn:
        conn.exec_driver_sql(f"UPDATE chunks SET data = x'00' WHERE version = {noted['live']}")
    with opened(sqlite_url) as rec:
        rec.store.migrate()
        with pytest.raises(DamagedVersionError):
            rec.recommend("u1")
        number = rec.rollback().number
        assert_nearly_same_answers(answers(rec), noted["answers"][str(number)])
