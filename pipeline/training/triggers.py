"""When the scheduler wakes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.operating import ScheduleSettings
from freshrec.pipeline.settings.units import SECOND, parse_moment

_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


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
    """APScheduler reads names, steps and weekdays in its own way, so it is given each field's plain values."""
    minute, hour, day, month, weekday = text.lower().split()
    common = {
        "minute": _listed(minute, 0, 59),
        "hour": _listed(hour, 0, 23),
        "month": _listed(month, 1, 12, _MONTHS),
        "timezone": UTC,
    }
    days = day if day == "last" else _listed(day, 1, 31)
    # Sunday is both 0 and 7 to cron, and 0 is Monday to APScheduler, so weekdays go by name.
    ending_on_7 = re.sub(r"\b([1-7]|mon|tue|wed|thu|fri|sat)-(0|sun)\b", r"\1-7", weekday)
    weekdays = ",".join(_DAYS[number] for number in _values(ending_on_7, 0, 6, _DAYS))
    if day.startswith("*") or weekday.startswith("*"):
        return CronTrigger(day=days, day_of_week=weekdays, **common)
    # Given both, cron runs on either; APScheduler would wait for both.
    return OrTrigger([CronTrigger(day=days, **common), CronTrigger(day_of_week=weekdays, **common)])


def _listed(field: str, least: int, most: int, names: Sequence[str] = ()) -> str:
    return ",".join(map(str, _values(field, least, most, names)))


def _values(field: str, least: int, most: int, names: Sequence[str]) -> list[int]:
    """The numbers that a field stands for. `names` count up from `least`, and `*` ends at `most`."""
    values: list[int] = []
    for part in field.replace("*", f"{least}-{most}").split(","):
        if not (found := re.fullmatch(r"(\w+)(?:-(\w+))?(?:/(\d+))?", part)):
            raise ValueError(part)
        first, last, step = found.groups()
        ends = first, last or (str(most) if step else first)
        low, high = (least + names.index(end) if end in names else int(end) for end in ends)
        if not least <= low <= high <= max(most, len(names) - 1):
            raise ValueError(part)
        values += range(low, high + 1, int(step or 1))
    return values


def next_run(settings: ScheduleSettings, after: int) -> int | None:
    moment = make_trigger(settings).get_next_fire_time(None, datetime.fromtimestamp(after / SECOND, UTC))
    return None if moment is None else parse_moment(moment)
