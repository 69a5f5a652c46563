import os

import numpy as np
import polars as pl
import pytest

from benchmarks.logs import LOGS
from freshrec.pipeline.backtest.baselines import Baseline
from freshrec.pipeline.evaluation.metrics import recall
from freshrec.pipeline.evaluation.scoring import Window, make_query_set, score_window
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.logs import timelines_of
from tests.shops import END, shop_store, week
from tests.streams import T0


def test_the_queries_and_targets_of_both_horizons():
    events = [("a", "x", 1), ("a", "y", 10), ("a", "z", 10), ("a", "y", 12), ("b", "x", 11), ("b", "z", 13)]
    loaded, timelines, positions = timelines_of(events)
    window = Window(timelines, positions[1:], T0 + 10, T0 + 20)

    def described(horizon):
        query_set = make_query_set(window, horizon, window.start, None)
        names = [loaded.vocabularies.items.names[row] for row in query_set.targets.values]
        targets = [
            "".join(names[a:b]) for a, b in zip(query_set.targets.offsets, query_set.targets.offsets[1:], strict=False)
        ]
        users = [timelines.users[user] for user in query_set.queries.user]
        return list(
            zip(users, query_set.moments - T0, query_set.queries.length, targets, strict=True)
        ), query_set.newcomers

    assert described("next_window") == ([("a", 10, 1, "yz")], 1)
    assert described("next_event") == ([("a", 10, 1, "yz"), ("a", 12, 3, "y"), ("b", 13, 1, "z")], 1)


@pytest.mark.parametrize("future", ["removed", "changed"])
def test_what_happens_at_or_after_a_querys_time_changes_nothing_in_its_list(tmp_path, future):
    def lists(events):
        with rec.store.read() as conn:
            loaded = LoadedVersion.load(conn, live_version(conn), rec.settings)
            timelines, fresh = loaded.users.with_events(conn, events)
        scores = score_window(loaded.ranker, Window(timelines, fresh, END, END + 7 * DAY), 10_000, fresh[:0])
        return {
            (horizon, timelines.users[user], moment): [loaded.vocabularies.items.names[row] for row in rows]
            for horizon, query_set in scores.query_sets.items()
            for user, moment, rows in zip(query_set.queries.user, query_set.moments, scores.lists[horizon], strict=True)
        }

    events = week(0, 600)
    cut = events["timestamp"].sort()[300]
    earlier, later = events.filter(pl.col("timestamp") < cut), events.filter(pl.col("timestamp") >= cut)
    # The events at the cut itself stay, so that there is a query then, but become those of an unknown item.
    other = (later if future == "changed" else later.filter(timestamp=cut)).with_columns(item_id=pl.lit("0 new"))
    with shop_store(tmp_path) as rec:
        real, altered = lists(events), lists(pl.concat([earlier, other]))
    compared = [key for key in altered if key[2] <= cut]
    assert len(compared) > 300
    assert cut in {key[2] for key in compared}
    assert [altered[key] for key in compared] == [real[key] for key in compared]
    assert future == "removed" or any(altered[key] != real[key] for key in altered)


@pytest.mark.skipif("FRESHREC_DATA" not in os.environ, reason="set FRESHREC_DATA to the folder of public logs")
@pytest.mark.parametrize(
    ("log", "expected", "queries"),
    [
        ("ml-100k", 0.1771, 501),
        ("movietweetings", 0.2868, 14_966),
        ("online-retail", 0.0895, 3177),
        ("amazon-electronics", 0.0397, 29_582),
    ],
)
def test_trending_scores_the_reference_values_on_public_logs(log, expected, queries):
    split = LOGS[log].split()
    split.query_sets = {
        key: query_set for key, query_set in split.draw_query_sets(None).items() if key[1] == "next_window"
    }
    (entry,) = split.run_baselines({"trending": Baseline(split.plan.length / 2)})
    found = np.concatenate([recall(entry.lists[key], query_set.targets) for key, query_set in split.query_sets.items()])
    assert (round(found.mean(), 4), len(found)) == (expected, queries)
