import random

import polars as pl
import pytest
import sqlalchemy as sa

from freshrec import Freshrec, NotFoundError
from freshrec.pipeline.experiments import counting
from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, wall_clock
from freshrec.pipeline.store import figures, lists, merges, schema
from tests.figures import SETTINGS, count_by_rows, listed, log_lists, reported
from tests.streams import wait_until

START = (wall_clock() // DAY - 6) * DAY
ITEMS = [f"i{n}" for n in range(8)]


@pytest.fixture
def rec(store_url):
    with Freshrec(store_url, **SETTINGS) as opened:
        yield opened


@pytest.fixture
def embedded(sqlite_url):
    with Freshrec(sqlite_url, **SETTINGS) as opened:
        yield opened


def event(user, item, time, kind="purchase", **more):
    return {"user_id": user, "item_id": item, "timestamp": time, "event_type": kind, **more}


def user_in(rec, arm, prefix="u"):
    return next(user for n in range(99) if listed(rec, user := f"{prefix}{n}", 0, [])["arm"] == arm)


def totals(rec):
    return tuple(map(sum, zip(*reported(rec)[0].values(), strict=True)))


def test_whatever_the_order_of_lists_events_and_merges_the_figures_are_those_of_a_count_by_rows(rec, monkeypatch):
    monkeypatch.setattr(counting, "ROWS_A_STEP", 40)
    rng, users = random.Random(0), [f"u{n}" for n in range(40)]

    def moment():
        return START + rng.randrange(4 * DAY)

    shelves = ["home", "home", "cart"]
    served = [
        listed(rec, rng.choice([*users, ""]), moment(), rng.sample(ITEMS, 3), rng.choice(shelves)) for _ in range(300)
    ]
    kinds, events = ["view", "view", "purchase", "impression"], []
    for _ in range(300):
        one = event(rng.choice(users), rng.choice(ITEMS), moment(), rng.choice(kinds), value=rng.randrange(100) / 4)
        named = rng.choice(served)
        if rng.random() < 0.3:  # Some name a list, and a few of those are stamped before it.
            one |= {"user_id": named["user_id"] or "u0", "request_id": named["request_id"]}
            one["timestamp"] = named["timestamp"] + rng.randrange(-MINUTE, 9 * MINUTE)
        elif rng.random() < 0.2:
            one["request_id"] = "f" * 32
        events.append(one)
    # A chain of two merges, a browser that two users share, and a visitor who goes on after logging in.
    logins = [("u1", "u2", DAY), ("u3", "u4", 2 * DAY), ("u2", "u5", 3 * DAY), ("u3", "u6", 3 * DAY + HOUR)]
    logins = [(visitor, user, START + time) for visitor, user, time in logins]
    for part in range(5):
        log_lists(rec, served[part::5] + served[:part])
        rec.ingest(events[part::5] + events[:part])
        rec.experiment("first")
        if part < len(logins):
            monkeypatch.setattr(merges, "wall_clock", lambda part=part: logins[part][2])
            rec.merge(*logins[part][:2])
    expected = count_by_rows(served, events, logins)
    assert reported(rec) == expected
    assert all(0 < converted < size for size, converted in expected[1].values())
    assert expected != count_by_rows(served, events)


def test_a_list_that_is_stored_late_takes_over_the_event_that_an_earlier_one_had(embedded):
    rec = embedded
    log_lists(rec, [listed(rec, "ada", START - HOUR, ["i1"], "cart")])
    rec.ingest([event("ada", "i1", START + HOUR, value=9.5), event("ada", "i1", START + DAY + HOUR, value=100)])
    assert [(day.goal_rate, day.value) for day in rec.shelf_days()] == [(1, 9.5)]
    log_lists(rec, [listed(rec, "ada", START, ["i1"], "cart")])
    assert [(day.goal_rate, day.value) for day in rec.shelf_days()] == [(1, 9.5), (0, 0)]


def test_a_merged_user_counts_once_in_their_earliest_arm(rec):
    visitor, user = user_in(rec, "ours", "session:"), user_in(rec, "personal")
    log_lists(rec, [listed(rec, visitor, START, []), listed(rec, user, START + DAY, ["i1"])])
    rec.ingest([event(user, "i7", START + HOUR)])
    assert reported(rec)[1] == {"ours": (1, 0), "personal": (1, 0)}
    rec.merge(visitor, user)
    assert reported(rec)[1] == {"ours": (1, 1)}


@pytest.mark.parametrize("counted_first", [False, True])
def test_forgetting_takes_a_user_and_their_visitor_out_of_every_table(rec, counted_first):
    served = [
        listed(rec, user, START, ["i1"], shelf) for user in ("ada", "session:1", "bo") for shelf in ("home", "cart")
    ]
    log_lists(rec, served)
    rec.ingest([event(user, "i1", START + HOUR) for user in ("ada", "session:1", "bo")])
    rec.experiment("first")
    rec.merge("session:1", "ada")
    if counted_first:
        rec.experiment("first")
    rec.forget("ada")
    log_lists(rec, served)  # As a replica would that still had them in memory.
    assert list(reported(rec)[1].values()) == [(1, 1)]
    with rec.store.read() as conn:
        for table in (schema.lists, schema.attributions, schema.enrolments):
            assert set(conn.scalars(sa.select(table.c.user_id))) == {"bo"}


def test_retention_deletes_old_lists_once_they_are_counted_and_the_figures_stay(rec):
    user = user_in(rec, "personal")
    served = [listed(rec, user, START - days * DAY, ["i1"]) for days in (50, 40, 0)]
    events = [event(user, "i1", one["timestamp"] + HOUR, value=2) for one in served]
    log_lists(rec, served)
    rec.ingest(events)
    counting.count_and_prune(rec.store, rec.settings)
    assert reported(rec) == count_by_rows(served, events)
    with rec.store.read() as conn:
        for table in (schema.lists, schema.attributions):
            assert list(conn.scalars(sa.select(table.c.request_id))) == [served[-1]["request_id"]]


def test_a_reading_fetches_what_is_new_and_not_the_log(embedded, monkeypatch):
    rec, fetched = embedded, []
    old = [listed(rec, f"u{n % 50}", START - DAY - n * 10 * MINUTE, ITEMS) for n in range(1000)]
    log_lists(rec, old)
    rec.ingest([event(one["user_id"], "i1", one["timestamp"] + 1) for one in old])
    rec.experiment("first")
    read = lists.read_frame
    for module in (lists, figures):
        monkeypatch.setattr(module, "read_frame", lambda *query: fetched.append(read(*query)) or fetched[-1])
    log_lists(rec, [listed(rec, "u1", START + DAY, ITEMS, "cart")])
    rec.ingest([event("u1", "i2", START + DAY + HOUR)])
    counting.update_figures(rec.store, rec.settings)
    assert 0 < sum(map(len, fetched)) < 15


def test_editing_the_arms_or_their_shelf_starts_another_experiment(embedded):
    rec, first = embedded, SETTINGS["experiments"]["first"]
    log_lists(rec, [listed(rec, f"u{n}", START, ITEMS) for n in range(10)])
    old = rec.experiment("first")
    for change, same in (
        ({"experiments": {"first": first | {"arms": {"ours": "external", "personal": {"diversity": 0.5}}}}}, False),
        ({"experiments": {"first": first | {"shares": {"ours": 9, "personal": 1}}}}, False),
        ({"shelves": {"home": {"kind": "new"}}}, False),
        ({"experiments": {"first": first | {"arms": {"personal": {}, "ours": "external"}, "description": "x"}}}, True),
        ({"goal": "like"}, True),
        ({"experiments": {}}, True),
    ):
        with Freshrec(rec.settings, **change) as edited:
            report = edited.experiment("first")
            assert (report.arms == old.arms, report.other_runs) == (same, [] if same else [old.key])
            assert (edited.experiment(old.key).arms, report.goal) == (old.arms, ["purchase"])
    with pytest.raises(NotFoundError, match="There are: first"):
        rec.experiment("second")


def test_goal_events_long_after_the_last_list_do_not_count(embedded):
    rec = embedded
    log_lists(rec, [listed(rec, user, START, []) for user in ("ada", "bo")])
    rec.ingest([event("ada", "i1", START + DAY), event("bo", "i1", START + 3 * DAY)])
    assert sum(converted for _, converted in reported(rec)[1].values()) == 1


def test_request_id_and_value_come_by_every_way_in_and_another_use_of_those_names_rejects_nothing(embedded, tmp_path):
    rec = embedded
    served = [listed(rec, "", START, [], "cart") for _ in range(5)]
    log_lists(rec, served)
    rows = [event("ada", f"i{n}", START + 1, request_id=one["request_id"], value=n) for n, one in enumerate(served)]
    files = [tmp_path / name for name in ("plain.csv", "a.csv", "b.parquet", "c.jsonl")]
    pl.DataFrame([event("bo", "i1", START)]).write_csv(files[0])
    pl.DataFrame(rows[:1]).rename({"request_id": "requestId"}).write_csv(files[1])
    pl.DataFrame(rows[1:2]).write_parquet(files[2])
    pl.DataFrame(rows[2:3]).write_ndjson(files[3])
    assert rec.ingest(*files, pl.DataFrame(rows[3:4]), rows[4:]).accepted == 6
    for n, other in enumerate(["red", {"a": 1}, [1], True, "x\0" * 999, 1e308]):
        odd = [event("cy", "i1", START + n * MINUTE, request_id=other, value=other)]
        assert rec.ingest(odd).accepted == rec.ingest(pl.DataFrame(odd).with_columns(item_id=2)).accepted == 1
    order = {"user_id": "di", "timestamp": START, "event_type": "purchase", "request_id": served[0]["request_id"]}
    lines = [{"item_id": "i1", "value": 30}, {"item_id": "i2", "value": 70}]
    assert rec.ingest([order | {"value": 100, "items": lines}]).accepted == 2
    assert rec.ingest([order | {"value": 100, "items": [{"item_id": "i3"}, {"item_id": "i4"}]}]).accepted == 2
    assert totals(rec) == (5, 0, 5, 5, 110)


def test_the_scheduler_keeps_the_figures_current_with_no_reader(embedded, monkeypatch):
    monkeypatch.setattr(counting, "INTERVAL_SECONDS", 0.01)
    log_lists(embedded, [listed(embedded, "ada", START, [])])

    def days():
        with embedded.store.read() as conn:
            return figures.read_days(conn)

    with counting.counting(embedded.store, embedded.settings):
        wait_until(lambda: len(days()))
    assert days()["lists"].to_list() == [1]
