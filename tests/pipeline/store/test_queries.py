import polars as pl
import sqlalchemy as sa

from freshrec.pipeline.ingestion.ingest import Counts, ingest
from freshrec.pipeline.ingestion.windows import cut_tasks
from freshrec.pipeline.settings.units import HOUR, wall_clock
from freshrec.pipeline.store import catalogue, events, rejects, tasks
from freshrec.pipeline.store.dialects import among, bulk_insert, insert_new, read_frame
from freshrec.pipeline.store.erasure import erase_user
from freshrec.pipeline.store.schema import metadata
from freshrec.pipeline.store.tasks import ORIGIN, Cutoff
from tests.streams import T0, at, batch, stored, triples

AWKWARD = ["\ufeffa", "", " a ", '"', "a,b", "a\r\nb\r", "\\.", "\\N", "NULL", "007", "%s :x ?", "é😀", "'", "#"]


def test_any_text_bytes_and_numbers_come_back_exactly(store):
    columns = {"key": sa.Text, "text": sa.Text, "data": sa.LargeBinary, "flag": sa.Boolean, "real": sa.Double}
    table = sa.Table("odd", sa.MetaData(), *(sa.Column(n, t, primary_key=n == "key") for n, t in columns.items()))
    rows = [(text, text, text.encode() + b"\0\xff" * n, n % 2 == 0, n / 3e9) for n, text in enumerate(AWKWARD)]
    rows += [("nulls", None, None, None, None), ("empty", "", b"", False, 0.0)]
    frame = pl.DataFrame(rows, list(columns), orient="row")
    with store.write() as conn:
        table.create(conn)
        bulk_insert(conn, table, frame[:8])
        assert insert_new(conn, table, frame) == len(rows) - 8
        wanted = among(conn, table.c.key, [*frame["key"], "\0", *map(str, range(40_000))])
        assert read_frame(conn, sa.select(table).where(wanted), frame.schema).sort("key").equals(frame.sort("key"))
        texts = read_frame(conn, sa.select(table.c.text), {"text": pl.String})
        assert texts["text"].sort().equals(frame["text"].sort())
        nothing = read_frame(conn, sa.select(table).where(among(conn, table.c.key, [])), frame.schema)
        assert (len(nothing), nothing.schema) == (0, frame.schema)


def test_events_are_read_by_cutoff_batch_user_and_time(store):
    ingest(store, batch(("a", "x", 10), ("a", "y", HOUR), ("b", "x", HOUR + 1)))
    ingest(store, batch(("a", "late", 5), ("b", "y", 2 * HOUR)))
    first = Cutoff(T0 + HOUR, 1)
    with store.read() as conn:
        assert triples(events.read_events(conn, ORIGIN, first)) == [("a", "x", 10)]
        assert events.read_events(conn, ORIGIN, ORIGIN).is_empty()
        second = events.read_events(conn, first, Cutoff(T0 + HOUR + 1, 2))
        assert triples(second) == [("a", "late", 5), ("a", "y", HOUR)]
        assert triples(events.read_batches(conn, 1)) == [("a", "late", 5), ("b", "y", 2 * HOUR)]
        assert events.user_events(conn, "a", 2)["item_id"].to_list() == ["x", "y"]
        assert events.newest_times(conn, 2, before=T0 + HOUR + 1) == [T0 + 10, T0 + HOUR]
        assert events.time_range(conn) == (T0 + 5, T0 + 2 * HOUR)
        assert events.count_by_window(conn, first, HOUR) == {T0: 1, T0 + HOUR: 2, T0 + 2 * HOUR: 1}
        assert (events.count_events(conn), events.newest_batch(conn)) == (5, 2)


def test_retention_keeps_what_is_not_learned_and_refuses_a_redelivery(store):
    ingest(store, at(1, 2, HOUR))
    ingest(store, at(3))
    with store.write() as conn:
        assert events.delete_before(conn, T0 + 9 * HOUR, Cutoff(T0 + HOUR, 1)) == 2
        assert events.count_events(conn) == 2
    assert ingest(store, at(1, 2, HOUR)) == Counts(duplicates=1, rejected=2)
    assert [time for *_, time in stored(store)] == [3, HOUR]


def test_rejects_are_kept_once_in_order_until_pruned(store):
    bad = batch(rejects=[("f:2", "no user", "a\0b", None), ("f:10", "no time", "x" * 10**5, "u")])
    assert ingest(store, bad) == ingest(store, bad) == Counts(rejected=2)
    with store.write() as conn:
        assert [reject.origin for reject in rejects.list_rejects(conn)] == ["f:2", "f:10"]
        assert rejects.prune_rejects(conn, T0) == 0
        assert rejects.prune_rejects(conn, wall_clock() + 1) == 2
        assert rejects.count_rejects(conn) == 0


def test_a_task_can_fail_be_set_aside_and_be_restored(store):
    ingest(store, at(0, HOUR, 2 * HOUR))
    with store.write() as conn:
        made = cut_tasks(conn, [T0 + n * HOUR for n in (1, 2, 3)], HOUR)
        assert (tasks.tasks_after(conn, 1), tasks.last_task(conn)) == (made[1:], made[2])
        tasks.record_failure(conn, [2, 3], "diverged", retry_at=9)
        tasks.set_aside(conn, [2], "refused twice")
        states = [(task.attempts, task.retry_at, task.set_aside, task.error) for task in tasks.tasks_after(conn, 1)]
        assert states == [(1, None, True, "refused twice"), (1, 9, False, "diverged")]
        assert tasks.count_tasks(conn, 1) == tasks.TaskCounts(total=3, waiting=1, failing=1, set_aside=1)
        tasks.restore(conn, [2, 3])
        assert tasks.tasks_after(conn, 0) == made


def test_items_change_only_in_the_given_columns_and_only_changes_take_a_revision(store):
    first = pl.DataFrame({"item_id": ["a", "b"], "title": ["A", "B"], "categories": [["x", "y,z"], []]})
    with store.write() as conn:
        assert [catalogue.upsert_items(conn, first), catalogue.upsert_items(conn, first)] == [2, 0]
        catalogue.upsert_items(conn, pl.DataFrame({"item_id": ["a", "a"], "hidden": [False, True]}))
        shown = catalogue.read_items(conn, 0).select("title", "categories", "hidden")
        assert shown.rows() == [("A", ["x", "y,z"], True), ("B", [], False)]
        assert catalogue.read_items(conn, 1)["item_id"].to_list() == ["a"]
        graph = pl.DataFrame({"head": ["a", "b"], "relation": "by", "tail": "c"})
        assert [catalogue.upsert_graph(conn, graph[:1]), catalogue.upsert_graph(conn, graph)] == [1, 1]
        assert catalogue.read_graph(conn, 3).rows() == [("b", "by", "c")]
        assert catalogue.current_revision(conn) == 4


def test_an_erased_user_leaves_no_trace_even_after_a_redelivery(store):
    bad = [
        ("f:1", "no time", "zoe-7,x,", "zoe-7"),
        ("f:2", "not JSON", '{"user_id": "zoe-7", ', None),
        ("f:3", "not JSON", '{"user_id": "bob", ', None),
    ]
    log = batch(("zoe-7", "x", 1), ("bob", "x", 2), rejects=bad)
    ingest(store, log)
    with store.write() as conn:
        assert erase_user(conn, "zoe-7") == 1
    assert ingest(store, log) == Counts(duplicates=1, rejected=4)
    with store.read() as conn:
        dump = str([conn.execute(sa.select(table)).all() for table in metadata.tables.values()])
        assert events.count_events(conn) == 1
    assert "zoe-7" not in dump
    assert "f:3" in dump
    assert ingest(store, batch(("zoe-7", "x", wall_clock() + 1 - T0))) == Counts(accepted=1)
