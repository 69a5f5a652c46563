"""A backtest as one self-contained HTML page."""

from itertools import count

from freshrec.pages import charts, render
from freshrec.pipeline.backtest.summary import Backtest


def render_report(result: Backtest, title: str) -> str:
    recipes, baselines, styles = count(), count(), {}
    for one in result.contenders:
        styles[one.name] = f"b{next(baselines)}" if one.kind == "baseline" else f"c{next(recipes)}"
    ends, plots = [window.end for window in result.windows], {}
    for horizon in result.best_baseline:
        named = {(one.name, styles[one.name]): one for one in result.contenders}
        by_window = {key: one.quality[horizon].recall_by_window for key, one in named.items()}
        by_cost = {key: (one.refresh_seconds, one.quality[horizon].recall) for key, one in named.items()}
        plots[horizon] = charts.over_time(ends, by_window), charts.against_cost(by_cost)
    return render("report.html", result=result, title=title, styles=styles, plots=plots)
