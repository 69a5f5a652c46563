"""When the scheduler wakes."""

import re
from datetime import UTC, datetime
from typing import Any

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.operating import ScheduleSettings
from freshrec.pipeline.settings.units import SECOND, parse_moment

_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]


def make_trigger(settings: ScheduleSettings) -> Any:
    if settings.cron is None:
        return IntervalTrigger(seconds=settings.interval / SECOND, timezone=UTC)
    try:
        trigger = _cron_trigger(settings.cron)
    except ValueError:
        raise FreshrecError(
            f"Setting cron: cannot read {settings.cron!r}. Write five fields, as in '30 2 * * 1-5'."
        ) from None
    if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
        raise FreshrecError(f"Setting cron: {settings.cron!r} never comes. Check its day and month.")
    return trigger


def _cron_trigger(text: str) -> Any:
    minute, hour, day, month, weekday = text.lower().split()
    common = {"minute": minute, "hour": hour, "month": month, "timezone": UTC}
    if day.startswith("*") or weekday.startswith("*"):
        return CronTrigger(day=day, day_of_week=_weekdays(weekday), **common)
    # Given both, cron runs on either; APScheduler would wait for both.
    return OrTrigger([CronTrigger(day=day, **common), CronTrigger(day_of_week=_weekdays(weekday), **common)])


def _weekdays(field: str) -> str:
    """By name, because 0 is Sunday to cron and Monday to APScheduler."""
    days = []
    for part in re.sub("|".join(_DAYS), lambda name: str(_DAYS.index(name[0])), field).split(","):
        span, _, step = part.replace("*", "0-6").partition("/")
        first, _, last = span.partition("-")
        low, high = int(first), int(last or (6 if step else first))
        high = 7 if high == 0 < low else high
        if not 0 <= low <= high <= 7:
            raise ValueError(part)
        days += [_DAYS[number % 7] for number in range(low, high + 1, int(step or 1))]
    return ",".join(days)


def next_run(settings: ScheduleSettings, after: int) -> int | None:
    moment = make_trigger(settings).get_next_fire_time(None, datetime.fromtimestamp(after / SECOND, UTC))
    return None if moment is None else parse_moment(moment)
