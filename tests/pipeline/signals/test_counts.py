from collections import Counter

import numpy as np
import pytest

from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE
from freshrec.pipeline.signals.trend import HALF_LIVES
from tests.logs import random_events, timelines_of
from tests.streams import T0


def folded(events, parts, **settings):
    loaded, timelines, positions = timelines_of(events, **settings)
    for part in np.array_split(positions[np.argsort(timelines.time, kind="stable")], parts):
        loaded.signals.fold(timelines, part)
    return loaded, timelines


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize("seed", range(3))
def test_trend_counts_each_person_once_at_their_last_event_however_it_is_folded(seed, parts):
    loaded, timelines = folded(random_events(seed, 300, 40 * DAY), parts)
    trend, expected = loaded.signals.trend, np.zeros((len(loaded.vocabularies.items), len(HALF_LIVES)))
    last = {
        (user, item): time for user, item, time in zip(timelines.owner, timelines.item, timelines.time, strict=True)
    }
    for (_, item), time in last.items():
        expected[item] += 0.5 ** ((trend.clock - time) / HALF_LIVES)
    assert trend.clock == timelines.time.max()
    assert trend.counts(np.arange(len(loaded.vocabularies.items))) == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("parts", [1, 7])
def test_covisits_count_items_within_five_events(parts):
    once_each = {(user, item): time for user, item, time in random_events(0, 200, 400 * DAY)}
    loaded, timelines = folded([(*pair, time) for pair, time in once_each.items()], parts)
    clock, expected = loaded.signals.trend.clock, Counter()
    for later in range(len(timelines.time)):
        for earlier in range(max(0, later - 5), later):
            a, b = timelines.item[earlier], timelines.item[later]
            if timelines.owner[earlier] == timelines.owner[later] and a != b:
                weight = min(timelines.influence[[earlier, later]])
                for pair in ((a, b), (b, a)):
                    expected[pair] += weight * 0.5 ** ((clock - timelines.time[later]) / (120 * DAY))
    table = loaded.signals.covisits
    for a in range(1, len(loaded.vocabularies.items)):
        found = {b: near for b, near in zip(table.neighbours.data[a], table.counts.data[a, 0], strict=True) if b}
        wanted = {b: count for (own, b), count in expected.items() if own == a}
        # A row decays when it is next touched, so only its proportions are as of the clock.
        scale = sum(wanted.values()) / sum(found.values())
        assert {b: near * scale for b, near in found.items()} == pytest.approx(wanted, rel=1e-3)


def test_pruning_keeps_the_strongest_neighbours():
    pairs = ["b"] * 5 + ["c"] * 3 + ["d", "e"]
    events = [
        (f"u{n}", item, n * HOUR + step) for n, other in enumerate(pairs) for step, item in enumerate(("a", other))
    ]
    loaded, _ = folded(events, 1, neighbours=2)
    kept = loaded.signals.covisits.neighbours.data[loaded.vocabularies.items.find(["a"])[0]]
    assert [loaded.vocabularies.items.names[row] for row in kept] == ["b", "c"]


def test_one_user_cannot_make_an_item_trend():
    people = [(f"u{n}", "liked", n * MINUTE) for n in range(10)]
    loaded, _ = folded(people + [("bot", "pushed", n * 100_000) for n in range(5000)], 1)
    assert loaded.vocabularies.items.names[loaded.signals.trend.pool.items[0]] == "liked"


def test_stray_events_count_at_the_clock_and_do_not_move_it():
    steady = [(f"u{n}", f"i{n % 5}", n * MINUTE) for n in range(400)]
    loaded, _ = folded([*steady, ("late", "stray", 90 * DAY)], 1)
    assert loaded.signals.trend.clock == T0 + 399 * MINUTE
    assert loaded.vocabularies.items.names[loaded.signals.trend.pool.items[-1]] == "stray"


def test_one_user_who_returns_every_hour_for_a_week_takes_no_top_place():
    people = [(f"u{n}", f"i{n % 12}", n * HOUR) for n in range(168)]
    keen = [("keen", f"obscure-{item}", hour * HOUR + item) for hour in range(168) for item in range(10)]
    loaded, _ = folded(people + keen, 7)
    assert {loaded.vocabularies.items.names[row][0] for row in loaded.signals.trend.pool.items[:10]} == {"i"}


def test_after_idle_months_the_first_events_count_at_their_own_time():
    steady = [(f"u{n}", f"i{n % 5}", n * MINUTE) for n in range(400)]
    later = [(f"v{n}", "a" if n < 500 else "b", 60 * DAY + n * 1_000_000) for n in range(600)]
    loaded, _ = folded(steady + later, 100)
    assert [loaded.vocabularies.items.names[row] for row in loaded.signals.trend.pool.items[:2]] == ["a", "b"]


def test_the_only_user_of_a_quiet_week_takes_no_top_place():
    people = [(f"u{n}", f"i{n % 40}", n * MINUTE) for n in range(2000)]
    keen = [("keen", f"obscure-{item}", 2 * DAY + hour * HOUR + item) for hour in range(168) for item in range(10)]
    loaded, _ = folded(people + keen, 7)
    assert {loaded.vocabularies.items.names[row][0] for row in loaded.signals.trend.pool.items[:10]} == {"i"}
