import numpy as np
import pytest

from freshrec.pipeline.data import timelines as module
from freshrec.pipeline.data.arrays import Ragged
from freshrec.pipeline.data.clock import steady_end
from freshrec.pipeline.settings.units import DAY, HOUR, SECOND
from tests.logs import random_events, timelines_of
from tests.streams import T0


@pytest.mark.parametrize("seed", range(5))
def test_a_query_sees_its_users_strictly_earlier_events_newest_first(seed):
    events = random_events(seed, 120, 15)
    _, timelines, positions = timelines_of(events)
    recent = timelines.at(positions).recent(1000)
    for position, row in zip(positions, recent, strict=True):
        user, now = timelines.users[timelines.owner[position]], timelines.time[position] - T0
        expected = sorted((time for who, _, time in events if who == user and time < now), reverse=True)
        assert (row["time"][row["item"] > 0] - T0).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_merging_in_parts_is_one_stable_sort_by_user_and_time(seed):
    rng, users = np.random.default_rng(seed), list("abcdef")
    events, owner = np.zeros(90, module.EVENT), rng.integers(1, 5, 90)
    events["time"], events["item"] = rng.integers(0, 12, 90), np.arange(90)
    nothing = Ragged.from_lengths(np.zeros(len(users), int), events[:0])
    timelines = module.Timelines(users, nothing, nothing)
    for part in np.split(np.arange(90), [40, 40, 41]):
        timelines, fresh = timelines.merged(owner[part], events[part])
        assert fresh.tolist() == np.flatnonzero(np.isin(timelines.item, part)).tolist()
    assert timelines.item.tolist() == sorted(range(90), key=lambda n: (owner[n], events["time"][n]))
    assert timelines.owner.tolist() == sorted(owner)


def test_a_flood_and_a_quick_repeat_have_no_influence():
    flood = [("bot", f"i{n}", n * SECOND) for n in range(700)]
    person = [("me", "a", 0), ("me", "a", HOUR - 1), ("me", "a", 3 * HOUR)]
    _, timelines, _ = timelines_of(flood + person)
    assert timelines.influence[:700].tolist() == [1] * 500 + [0] * 200
    assert timelines.influence[700:].tolist() == [1, 0, 1]


def test_a_stored_timeline_is_bounded_but_still_knows_what_was_seen(monkeypatch):
    monkeypatch.setattr(module, "KEPT_EVENTS", 3)
    loaded, timelines, _ = timelines_of([("u", item, n * DAY) for n, item in enumerate("abacdddd")])
    assert "".join(loaded.vocabularies.items.names[row] for row in timelines.bounded().item) == "bacddd"


def test_a_few_strays_do_not_move_the_clock_but_a_return_of_traffic_does():
    steady = np.arange(50_000) * SECOND
    assert steady_end(steady) == steady[-1]
    assert steady_end(np.append(steady, 10 * DAY + np.arange(712) * HOUR)) == steady[-1]
    assert steady_end(np.append(steady, 30 * DAY + steady[:1001])) == 30 * DAY + 1000 * SECOND
