import random

import polars as pl
import pytest

from freshrec.pipeline.data.merges import Merge, Merges


def random_case(seed):
    rng, names = random.Random(seed), "abcde"
    merges = [Merge(until, *rng.sample(names, 2)) for until in rng.sample(range(30), rng.randint(1, 8))]
    return merges, [(rng.choice(names), rng.randrange(32)) for _ in range(60)]


@pytest.mark.parametrize("seed", range(40))
def test_merges_act_as_if_made_one_by_one_however_they_are_split(seed):
    merges, events = random_case(seed)
    expected = events
    for until, visitor, user in sorted(merges):
        expected = [(user if name == visitor and time < until else name, time) for name, time in expected]
    frame = pl.DataFrame(events, ["user_id", "timestamp"], orient="row")
    assert Merges(merges).reassign(frame).rows() == expected
    early, late = Merges(sorted(merges)[:3]), Merges(sorted(merges)[3:])
    assert late.reassign(early.reassign(frame)).rows() == expected
    assert frame.rows() == events
