import pytest

import freshrec
from freshrec.pages import charts
from freshrec.pages.report import render_report
from tests.browser import Page, open_page
from tests.shops import TINY, shop

SCRIPT = "<script>alert(1)</script>"


def backtest(events):
    return freshrec.backtest(events, items=shop().items, compare="imsr,finetune", last=2, **TINY)


def test_the_report_starts_with_the_verdict_holds_every_figure_and_loads_nothing(tmp_path, browser):
    result = backtest(shop().events.with_columns(shop().events["domain"].replace("gear", SCRIPT)))
    (tmp_path / "report.html").write_text(render_report(result, f"{SCRIPT}.csv"), encoding="utf-8")
    page = open_page(browser, (tmp_path / "report.html").as_uri())
    assert page.text.index(result.verdict) < page.text.index("Next window")
    for one in result.contenders:
        for quality in one.quality.values():
            assert f"{one.name}: {quality.recall:.4f}" in page.text or one.kind == "baseline"
            assert f"{quality.ndcg:.4f}" in page.text
    assert page.tags.count("svg") == 4
    assert (page.links, "script" in page.tags, f"In {SCRIPT}" in page.text) == (["data:,"], False, True)


def test_seven_recipes_get_seven_colours_and_a_line_from_each_mark_to_its_label(tmp_path, browser):
    recipes = ",".join(f"finetune+seed={seed}" for seed in range(7))
    result = freshrec.backtest(shop().events, compare=recipes, last=1, **TINY | {"base_epochs": 1})
    (path := tmp_path / "seven.html").write_text(render_report(result, "shop.csv"), encoding="utf-8")
    open_page(browser, path.as_uri())
    with browser.new_page() as tab:
        tab.goto(path.as_uri())
        marks = tab.locator(".plot.cost").first.locator("g")
        colours = marks.evaluate_all("all => all.map(one => getComputedStyle(one).color)")
        assert len(set(colours)) == len(result.contenders)
        for mark in marks.filter(has=tab.locator("circle")).all():
            leader, dot = mark.locator(".leader"), mark.locator("circle")
            assert [leader.get_attribute(name) for name in ("x1", "y1")] == [
                dot.get_attribute(name) for name in ("cx", "cy")
            ]
            assert float(leader.get_attribute("y2")) == pytest.approx(
                float(mark.locator("text").get_attribute("y")) - 4
            )


def test_a_log_too_thin_to_score_still_gets_a_page():
    page = Page(render_report(backtest(shop().events.gather_every(100)), "thin.csv"))
    assert "No verdict" in page.text
    assert "too few to score" in page.text


@pytest.mark.parametrize("values", [[0.1, None, 0.4], [0.0, 0.0, 0.0], [None, None, 1.0], [3e-5, 1e-5, None]])
def test_marks_stay_inside_the_chart_and_in_proportion(values):
    chart = charts.over_time([0, 10, 40], {("ours", "c0"): values})
    points, shown = chart.series[0].points, [value for value in values if value is not None]
    top = float(chart.y_ticks[-1][1])
    heights = [(chart.bottom - point.y) / (chart.bottom - chart.top) * top for point in points]
    assert heights == pytest.approx(shown, abs=top / 1000)
    assert all(0 <= point.x <= 100 and chart.top <= point.y for point in points)
