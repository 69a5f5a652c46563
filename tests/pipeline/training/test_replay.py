from freshrec.pipeline.ingestion.ingest import ingest_all
from freshrec.pipeline.settings.units import HOUR, MINUTE, SECOND
from freshrec.pipeline.training.replay import plan_replay
from tests.streams import T0, at


def test_the_last_windows_come_before_a_closing_trickle_unless_until_asks_for_it(sqlite_store):
    busy, trickle = range(0, 48 * HOUR, 20 * SECOND), range(48 * HOUR, 60 * HOUR, 15 * MINUTE)
    ingest_all(sqlite_store, [at(*busy, *trickle)])
    with sqlite_store.read() as conn:
        plan, asked = plan_replay(conn, HOUR, 2, None), plan_replay(conn, HOUR, 2, T0 + 52 * HOUR)
    assert plan.edges == [T0 + hours * HOUR for hours in (46, 47, 48)]
    assert plan.end == T0 + trickle[-1] + 1
    assert asked.edges[-1] == T0 + 52 * HOUR
