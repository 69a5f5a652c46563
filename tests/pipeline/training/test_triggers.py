import pytest

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import parse_moment
from freshrec.pipeline.training.triggers import make_trigger, next_run

WEDNESDAY = parse_moment("2024-01-03T12:00:01")


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/15 * * * *", "2024-01-03T12:15"),
        ("30 2 * * *", "2024-01-04T02:30"),
        ("0 0 * * 0", "2024-01-07"),
        ("0 0 * * 7", "2024-01-07"),
        ("0 0 * * SAT-SUN", "2024-01-06"),
        ("0 0 * * 1-3", "2024-01-08"),
        ("0 0 * * */2", "2024-01-04"),
        ("0 0 20 * fri", "2024-01-05"),
        ("0 0 4 * fri", "2024-01-04"),
        ("0 0 29 feb *", "2024-02-29"),
        ("0 0 1 jan-dec/3 *", "2024-04-01"),
        ("0 0 1 mar-8/5,dec *", "2024-03-01"),
        ("*/60 * * * *", "2024-01-03T13:00"),
        ("0 */24 * * *", "2024-01-04"),
        ("5/20 * * * *", "2024-01-03T12:05"),
        ("0 0 */10 * *", "2024-01-11"),
        ("0 0 * * 5-0", "2024-01-05"),
        ("0 0 * * sun-sun", "2024-01-07"),
        ("0 0 last * *", "2024-01-31"),
    ],
)
def test_a_schedule_means_what_it_does_to_cron_in_utc(cron, expected):
    assert next_run(Settings(cron=cron), WEDNESDAY) == parse_moment(expected)


@pytest.mark.parametrize(
    "cron",
    ["nightly", "* * * *", "61 * * * *", "0 0 * * 8", "0 0 * * */0", "0 0 30 2 *", "0 0 1 jan-dex *", "5-1 * * * *"],
)
def test_a_schedule_that_is_unreadable_or_never_comes_is_refused(cron):
    with pytest.raises(FreshrecError, match="Setting cron"):
        make_trigger(Settings(cron=cron))
