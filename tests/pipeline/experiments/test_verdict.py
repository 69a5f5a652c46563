"""Seeded simulations of experiments that are read after every day."""

from collections import Counter

import numpy as np
import pytest

from freshrec import FreshrecError
from freshrec.pipeline.experiments.arms import Experiment
from freshrec.pipeline.experiments.verdict import Arm, judge
from freshrec.pipeline.settings import load_settings
from freshrec.shelves import Shelves

RUNS, DAYS = 200, 28


def verdicts(seed, chances, users, *, shares=None, heavy=False, arrival_days=DAYS):
    """Each day's verdict. A user arrives on one day, and may reach the goal then or later.

    `chances` is each arm's for a user of average activity. With `heavy`, a few users make most goal events.
    """
    rng, shares = np.random.default_rng(seed), shares or [1 / len(chances)] * len(chances)
    arm, arrival = rng.choice(len(chances), users, p=shares), rng.integers(arrival_days, size=users)
    activity = rng.lognormal(-3.125, 2.5, users) if heavy else 1
    events = rng.poisson(-np.log1p(-np.array(chances))[arm] * activity)
    first_goal = np.where(events > 0, arrival + (DAYS - arrival) * rng.beta(1, events.clip(1)), DAYS)
    for day in range(1, DAYS + 1):
        sizes, reached = (
            np.bincount(arm[times < day], minlength=len(chances)).tolist() for times in (arrival, first_goal)
        )
        arms = {
            str(n): Arm(s, u, c, c / max(u, 1)) for n, (s, u, c) in enumerate(zip(shares, sizes, reached, strict=True))
        }
        yield judge(arms, ["purchase"])


def winners(*arguments, **options):
    """How often each arm is the first to be named."""
    runs = (verdicts(seed, *arguments, **options) for seed in range(RUNS))
    return Counter(next((one.winner for one in run if one.winner), None) for run in runs)


EQUAL_ARMS = {
    "plain": ([0.1, 0.1], 4000, {}),
    "heavy users": ([0.6, 0.6], 4000, {"heavy": True}),
    "four arms": ([0.1] * 4, 4000, {}),
    "all come at once and most convert": ([0.9, 0.9], 4000, {"arrival_days": 1}),
    "a small arm and a rare goal": ([0.01, 0.01], 4000, {"shares": [0.95, 0.05]}),
}


@pytest.mark.parametrize(("chances", "users", "options"), EQUAL_ARMS.values(), ids=EQUAL_ARMS)
def test_of_experiments_with_equal_arms_at_most_one_in_twenty_ever_names_a_winner(chances, users, options):
    assert winners(chances, users, **options)[None] >= 0.95 * RUNS


def test_ten_against_twenty_percent_is_found_with_a_thousand_users_an_arm():
    found = winners([0.1, 0.2], 2000)
    assert found["1"] >= 0.95 * RUNS
    assert not found["0"]


def arms(*counts):
    return {str(n): Arm(1 / len(counts), users, hits, hits / max(users, 1)) for n, (users, hits) in enumerate(counts)}


def test_the_difference_that_is_said_to_be_detectable_is_found_about_four_times_in_five():
    undecided = judge(arms((5000, 500), (5000, 505)), [])
    size, rng = undecided.comparisons[0].detectable, np.random.default_rng(0)
    assert f"could have shown a difference of about {100 * size:.1f} points" in undecided.sentence
    runs = rng.binomial(5000, [0.1 - size / 2, 0.1 + size / 2], (500, 2)).tolist()
    assert 0.73 < np.mean([judge(arms((5000, a), (5000, b)), []).winner == "1" for a, b in runs]) < 0.87


def test_more_arms_widen_the_intervals_and_a_winner_must_beat_them_all():
    two, three = judge(arms((900, 90), (900, 180)), []), judge(arms((900, 90), (900, 180), (900, 170)), [])
    assert three.comparisons[1].low < two.comparisons[0].low
    assert (two.winner, three.winner) == ("1", None)
    assert "Already 1 beats 0" in three.sentence


def test_arms_whose_sizes_do_not_fit_their_shares_have_no_winner():
    verdict = judge(arms((1000, 100), (700, 300)), [])
    assert (verdict.winner, verdict.sizes_fit) == (None, False)
    assert "1 has 41.2% for 50.0%" in verdict.sentence
    assert "no user has had a list in 1" in judge(arms((2, 2), (0, 0)), []).sentence


def test_users_are_split_by_the_shares_and_apart_from_any_other_experiment():
    table = {"shelf": "home", "arms": {"a": {}, "b": "external"}, "shares": {"a": 3, "b": 1}}
    first, second = (Experiment(name, table, {"home": {}}) for name in ("first", "second"))
    pairs = Counter(first.arm_of(f"u{n}") + second.arm_of(f"u{n}") for n in range(16_000))
    assert pairs == pytest.approx({"aa": 9000, "ab": 3000, "ba": 3000, "bb": 1000}, abs=200)
    # A release that changed the key or the hash would move the users of every running experiment.
    assert (first.key, "".join(first.arm_of(f"u{n}") for n in range(12))) == ("first@5a72691e", "aabbaabaaaab")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shelf": "hoem"}, "there is no shelf 'hoem'"),
        ({"arms": {"a": {}}}, "arms: .*at least 2"),
        ({"arms": {"a": {}, "b": "theirs"}}, 'arms.b: an arm is a table of options, or "external"'),
        ({"arms": {"a": {}, "b": {"knid": "new"}}}, "arm b: There is no option 'knid'"),
        ({"arms": {"a": {}, "<b>": "external"}}, "arm <b>: a name has"),
        ({"shares": {"a": 1}}, "shares needs a number for each arm"),
        ({"shares": {"a": 1, "b": 0}}, "shares.b: "),
        ({"shelf": "cart"}, "other is already on the shelf cart"),
    ],
)
def test_a_mistake_in_an_experiment_is_refused_with_its_place(change, message):
    table = {"shelf": "home", "arms": {"a": {}, "b": {}}}
    experiments = {"other": table | {"shelf": "cart"}, "first": table | change}
    with pytest.raises(FreshrecError, match=f"Experiment first: {message}"):
        Shelves(load_settings(shelves={"home": {}, "cart": {}}, experiments=experiments))
