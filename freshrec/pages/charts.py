"""Where the marks of a chart go. `templates/charts.html` draws them, as SVG that needs no script.

`x` is a percentage of the plot's width and `y` is in pixels, so a chart fits any screen and its text keeps its size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from freshrec.pipeline.settings.units import DAY, HOUR, MINUTE, format_moment

_MOST_TIME_TICKS = 3
_STEPS = [MINUTE, 10 * MINUTE, *(n * HOUR for n in (1, 3, 12)), *(n * DAY for n in (1, 2, 7, 14, 30, 91, 365))]
_LANE = 44
_LINE_OF_TEXT = 15

type Tick = tuple[float, str]
type Scale = Callable[[float], float]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tip: str


@dataclass(frozen=True)
class Series:
    name: str
    style: str
    """A class of the style sheet: `c` and a number for a recipe, `b` and a number for a baseline."""
    points: list[Point]
    line: list[Point]
    label: Point | None = None
    bars: Sequence[tuple[Point, Point]] = ()


@dataclass(frozen=True)
class Chart:
    kind: Literal["time", "cost", "lanes"]
    height: int = 240
    top: int = 12
    x_ticks: list[Tick] = field(default_factory=list)
    y_ticks: list[Tick] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)

    @property
    def bottom(self) -> int:
        return self.height - 28


def over_time(times: Sequence[int], lines: Mapping[tuple[str, str], Sequence[float | None]]) -> Chart:
    """A line for each (name, style), with a value or None at each of the ascending times."""
    chart = Chart("time")
    x = _scale(times[0], times[-1], 4, 92)
    y = _value_axis(chart, [value for values in lines.values() for value in values if value is not None])
    chart.x_ticks.extend(_time_ticks(times[:: -(-len(times) // _MOST_TIME_TICKS)], x))
    for (name, style), values in lines.items():
        points = [
            Point(x(time), y(value), f"{name}: {value:.4f}")
            for time, value in zip(times, values, strict=True)
            if value is not None
        ]
        chart.series.append(Series(name, style, points, points))
    return chart


def with_interval(times: Sequence[int], middle: Sequence[float], low: Sequence[float], high: Sequence[float]) -> Chart:
    """A difference of shares in percentage points, with a bar for its interval at each time, and a line at zero."""
    chart = Chart("time")
    # The first intervals are far wider than the rest, and are cut off so that the later ones can be read.
    later = slice(len(times) // 4, None)
    least, most = 100 * min(0, *low[later]), 100 * max(0, *high[later])
    step = _round_ticks(most - least)[1]
    ticks = [step * n for n in range(math.floor(least / step), math.ceil(most / step) + 1)]
    x, scale = _scale(times[0], times[-1], 4, 92), _scale(ticks[0], ticks[-1], chart.bottom, chart.top)
    chart.y_ticks.extend((scale(tick), f"{tick:+g}" if tick else "0") for tick in ticks)
    chart.x_ticks.extend(_time_ticks(times[:: -(-len(times) // _MOST_TIME_TICKS)], x))

    def marks(values: Sequence[float]) -> list[Point]:
        return [
            Point(x(time), scale(min(max(100 * value, ticks[0]), ticks[-1])), f"{100 * value:+.1f} points")
            for time, value in zip(times, values, strict=True)
        ]

    bars = list(zip(marks(low), marks(high), strict=True))
    chart.series.append(Series("difference, with its interval", "c0", marks(middle), marks(middle), bars=bars))
    chart.series.append(Series("no difference", "b0", [], [Point(end, scale(0), "") for end in (0, 100)]))
    return chart


def against_cost(marks: Mapping[tuple[str, str], tuple[float | None, float]]) -> Chart:
    """A dot for each (seconds, quality), and a level line for each that has no cost."""
    chart = Chart("cost", height=max(240, 2 * _LINE_OF_TEXT * len(marks)))
    ticks = _round_ticks(max((cost for cost, _ in marks.values() if cost), default=1), 3)
    x = _scale(0, ticks[-1], 0, 85)
    y = _value_axis(chart, [quality for _, quality in marks.values()])
    chart.x_ticks.extend((x(tick), f"{tick:g} s") for tick in ticks)
    free = -math.inf
    for place, ((name, style), (cost, quality)) in enumerate(sorted(marks.items(), key=lambda mark: -mark[1][1])):
        # Labels keep their marks' order, a line apart, with room left for those below.
        free = min(max(y(quality), free + _LINE_OF_TEXT), chart.bottom - _LINE_OF_TEXT * (len(marks) - 1 - place))
        label, tip = Point(100, free, name), f"{name}: {quality:.4f}"
        if cost is None:
            level = [Point(end, y(quality), tip) for end in (0, 85)]
            chart.series.append(Series(name, style, [], level, label))
        else:
            chart.series.append(Series(name, style, [Point(x(cost), y(quality), tip)], [], label))
    return chart


@dataclass(frozen=True)
class Lane:
    name: str
    style: str
    since: int | None
    events: list[tuple[int, str]]


def in_lanes(lanes: Sequence[Lane], end: int) -> Chart:
    """For each lane a bar from its `since` to the end, and a dot for each of its events."""
    chart = Chart("lanes", height=_LANE * len(lanes) + 40)
    times = [end, *(time for lane in lanes for time, _ in lane.events), *(one.since or end for one in lanes)]
    first, last = min(times), max(times)
    x = _scale(first, last, 10, 90)
    step = next((s for s in _STEPS if last - first < 3 * s), max(1, (last - first) // 2))
    chart.x_ticks.extend(_time_ticks(range(-(-first // step) * step, last + 1, step) or [first], x))
    for place, lane in enumerate(lanes):
        y = chart.top + _LANE * (place + 0.6)
        chart.y_ticks.append((y, lane.name))
        bar = [] if lane.since is None else [Point(x(time), y, "") for time in (lane.since, last)]
        dots = [Point(x(time), y, tip) for time, tip in lane.events]
        chart.series.append(Series(lane.name, f"{lane.style} lane", dots, bar))
    return chart


def _scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def _value_axis(chart: Chart, values: Sequence[float]) -> Scale:
    """From zero, so that a gap looks as large as it is."""
    ticks = _round_ticks(max(values, default=0) or 1)
    y = _scale(0, ticks[-1], chart.bottom, chart.top)
    chart.y_ticks.extend((y(tick), f"{tick:g}") for tick in ticks)
    return y


def _round_ticks(high: float, most: int = 5) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(high / most))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if high <= most * unit * n)
    return [step * n for n in range(math.ceil(high / step) + 1)]


def _time_ticks(times: Sequence[int], x: Scale) -> list[Tick]:
    daily = all(later - earlier >= DAY for earlier, later in pairwise(times))
    return [(x(time), format_moment(time)[slice(10) if daily else slice(5, 16)].replace("T", " ")) for time in times]
