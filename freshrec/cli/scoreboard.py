"""Versions and backtests as text."""

from collections.abc import Callable, Mapping, Sequence

from freshrec.cli.data import report_rejects, summary
from freshrec.cli.output import say, show, show_table
from freshrec.formatting import GOAL_HINT, when
from freshrec.pipeline.settings.units import format_duration
lazy from freshrec.api.recommender import Freshrec
lazy from freshrec.pipeline.backtest.summary import Backtest
lazy from freshrec.pipeline.ingestion.ingest import Counts
lazy from freshrec.pipeline.store.versions import Version
lazy from freshrec.pipeline.training.replay import Plan

_SCORES = [f"{horizon}_{kind}" for horizon in ("next_window", "next_event") for kind in ("recall", "trending")]


def describe_version(version: Version) -> str:
    metrics = version.metrics
    if version.weights_from or version.first_task > version.last_task:
        return f"Version {version.number} is live: {version.reason}."
    how = "trained from nothing on" if version.root == version.number else "learned"
    text = f"Version {version.number} {how} {version.events:,} events up to {when(version.cutoff.end)}"
    text += f" in {metrics['seconds']:.1f} s."
    if version.root == version.number and version.settings.get("exclude_seen") is None:
        goal = version.settings.get("goal")
        events, seen = (
            ("goal events", "their")
            if goal
            else ("purchases", "bought")
            if metrics.get("lacks_goal")
            else ("events", "seen")
        )
        text += (
            f" Few {events} are repeats, so {seen} items are left out of lists."
            if metrics["excludes_seen"]
            else " People come back to items here, so seen items stay in lists."
        )
    return text + (f" The gate refused it: {version.reason}." if version.verdict == "refused" else "")


def replay_narrator(rec: Freshrec, *, picked: bool = False) -> Callable[[Counts | Plan | Version], None]:
    def narrate(step: Counts | Plan | Version) -> None:
        if isinstance(step, Counts):
            say(summary(step))
            report_rejects(rec, step.rejected, step.accepted + step.duplicates)
        elif not isinstance(step, Plan):
            say(describe_version(step))
        elif picked:
            say(f"Picked windows of {format_duration(step.length)} from the log; --window sets another length.")

    return narrate


def show_scoreboard(versions: list[Version]) -> None:
    if versions and versions[-1].metrics.get("lacks_goal"):
        say(GOAL_HINT)
    scored = list({v.last_task: v for v in reversed(versions) if "next_event_recall" in v.metrics}.values())[::-1]
    if not scored:
        return
    rows: list[list[object]] = [[when(v.cutoff.end), v.events, *map(v.metrics.get, _SCORES)] for v in scored]

    def mean(name: str) -> float | None:
        counts = [version.metrics[f"{name.rpartition('_')[0]}_users"] for version in scored]
        total = sum(version.metrics.get(name, 0) * count for version, count in zip(scored, counts, strict=True))
        return total / sum(counts) if sum(counts) else None

    rows.append(["all", sum(version.events for version in scored), *map(mean, _SCORES)])
    columns = ["window ending", "events", "next window", "trending", "next event", "trending"]
    show_table(columns, rows, f"Recall@20{_on(scored[-1].settings.get('goal'))}, scored before learning")


def show_backtest(result: Backtest) -> None:
    first, last = when(result.windows[0].start), when(result.windows[-1].end)
    seen = "left out" if result.excludes_seen else "kept"
    show(
        f"{len(result.windows)} windows of {format_duration(result.window)}, {first} to {last}. Seen items are {seen}."
    )
    for window in result.windows:
        if missing := [horizon.replace("_", " ") for horizon in window.queries if horizon not in window.scored]:
            show(f"Not scored, too few queries: the window ending {when(window.end)} ({' and '.join(missing)}).")
    show(f"Left out for having no earlier event: {sum(window.newcomers for window in result.windows):,} users.\n")
    for horizon, baseline in result.best_baseline.items():
        rows = []
        for contender in result.contenders:
            q = contender.quality[horizon]
            gap = q.against_best_baseline
            rows.append(
                {
                    "": contender.name,
                    "recall": q.recall,
                    f"against {baseline}": None if contender.name == baseline else f"{gap.low:+.4f} to {gap.high:+.4f}",
                    "hit rate": q.hit_rate,
                    "NDCG": q.ndcg,
                    "MRR": q.mrr,
                    "coverage": q.coverage,
                    "diversity": q.diversity,
                    "old categories": q.old_category_recall,
                    "new categories": q.new_category_recall,
                    **{f"in {domain}": recall for domain, recall in q.recall_by_domain.items()},
                }
            )
        queries = sum(window.queries[horizon] for window in result.windows if horizon in window.scored)
        _show_filled(rows, f"{horizon.replace('_', ' ').capitalize()}, at 20{_on(result.goal)}, on {queries:,} queries")
    if result.carts:
        carts = [[name, one.mean, f"{one.low:.4f} to {one.high:.4f}"] for name, one in result.cart_recall.items()]
        show_table(["", "recall", "95% interval"], carts, f"The rest of a cart, at 10, on {result.carts:,} baskets")
    recipes = [contender for contender in result.contenders if contender.kind == "recipe"]
    costs = [
        {"": one.name, "training, s": one.training_seconds, "refresh, s": one.refresh_seconds, "refused": one.refused}
        for one in recipes
    ]
    _show_filled(costs, "For each window")
    if clicks := [{"": one.name, **one.clicks} for one in result.contenders if one.clicks]:
        _show_filled([*clicks], "The model before each window: against sampled negatives, and on ratings")
    show(result.verdict)
    if result.lacks_goal:
        show(GOAL_HINT)


def _on(goal: Sequence[str] | None) -> str:
    return f" for {', '.join(goal)}" if goal else ""


def _show_filled(rows: Sequence[Mapping[str, object]], title: str) -> None:
    columns = [name for name in rows[0] if any(row.get(name) is not None for row in rows)]
    show_table(columns, [[row.get(name) for name in columns] for row in rows], title)
