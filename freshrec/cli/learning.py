"""Commands that learn: from a log, from what is due, or side by side."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import freshrec
from freshrec.cli.app import READING, RECIPE, Files, Json, command
from freshrec.cli.output import say, show, show_json
from freshrec.cli.ranks import on_all_ranks
from freshrec.cli.scoreboard import describe_version, replay_narrator, show_backtest, show_scoreboard
from freshrec.formatting import when
from freshrec.pipeline.errors import FreshrecError, NoInterestsError
from freshrec.pipeline.settings import Settings
lazy from freshrec.cli import demo_experiment
lazy from freshrec.cli.answers import show_interests, show_recommendation
lazy from freshrec.cli.experiments import show_experiment
lazy from freshrec.cli.services import serve_until_stopped
lazy from freshrec.pages.report import render_report
lazy from freshrec.producers.simulator import Simulation

PANEL = "Learn"

Window = Annotated[
    str | None,
    typer.Option(help="Window length, such as 7d. By default the setting, if it is set, or else picked from the log."),
]
Last = Annotated[int, typer.Option(min=1, max=10_000, help="How many of the last windows to take one by one.")]
Until = Annotated[str | None, typer.Option(help="Ignore events from this date or time on.")]
Items = Annotated[Path | None, typer.Option("--items", help="A catalogue to load first.")]
Graph = Annotated[Path | None, typer.Option("--graph", help="A knowledge graph to load first.")]


@command(PANEL, *RECIPE)
def demo(
    settings: Settings,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then simulate an experiment, and open the dashboard until Ctrl-C.")
    ] = False,
) -> None:
    """Replay a simulated shop in a scratch store, and look at one of its users."""
    shop = freshrec.simulate(freshrec.Shop(users=1000, items=600, events=40_000))
    show(f"A simulated shop: {len(shop.events):,} events over eight weeks. Some of its users gain a new interest.")
    with tempfile.TemporaryDirectory(prefix="freshrec-") as folder:
        scratch = settings.replace(db=f"sqlite:///{Path(folder, 'demo.db')}", columns={}, row_filter=None, queries=400)
        scratch = scratch.replace(shelves=demo_experiment.SHELVES, experiments={})
        with freshrec.Freshrec(scratch) as rec:
            rec.items(shop.items)
            rec.graph(shop.graph)
            show_scoreboard(rec.replay(shop.events, window="7d", last=4, on_step=replay_narrator(rec)))
            user = str(shop.events["user_id"][-1])
            with suppress(NoInterestsError):
                user = _user_with_a_new_interest(rec, shop) or user
                show_interests(rec, user)
            show_recommendation(rec, rec.recommend(user, 8, explain=True))
            if serve:
                demo_experiment.run_experiment(rec, shop)
                show_experiment(rec.experiment(demo_experiment.NAME))
            show("Next, on your own log: `freshrec backtest FILE`, then `freshrec replay FILE`.")
            if serve:
                serve_until_stopped(scratch, open_browser=True)


@command(PANEL, *RECIPE, *READING)
@on_all_ranks
def replay(
    settings: Settings,
    files: Files,
    window: Window = None,
    last: Last = 8,
    until: Until = None,
    items: Items = None,
    graph: Graph = None,
    as_json: Json = False,
) -> None:
    """Ingest a log, train a base, then score and learn its last windows one by one."""
    with freshrec.Freshrec(settings, columns={}) as rec:
        for load, file in ((rec.items, items), (rec.graph, graph)):
            if file and (rejected := load(file).rejected):
                say(f"{rejected:,} rows of {file} were rejected; `freshrec rejects` lists them.")
    with freshrec.Freshrec(settings) as rec:
        narrator = replay_narrator(rec, picked=window is None and "window" not in settings.model_fields_set)
        versions = rec.replay(*files, window=window, last=last, until=until, on_step=narrator)
        live = rec.status().live_version
    if as_json:
        return show_json({"live_version": live, "versions": versions})
    show_scoreboard(versions)
    return show(f"Version {live} is live." + ("" if versions else " It already covered these events."))


@command(PANEL, *RECIPE, *READING, "queries")
def backtest(
    settings: Settings,
    files: Files,
    window: Window = None,
    last: Last = 8,
    until: Until = None,
    compare: Annotated[str, typer.Option(help="Recipes, such as imsr,finetune,full,mind+imsr,imsr+alone.")] = "",
    items: Items = None,
    graph: Graph = None,
    lists: Annotated[Path | None, typer.Option(help="Your present system's lists: user_id, item_id, rank.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write one self-contained HTML page here.")] = None,
    as_json: Json = False,
) -> None:
    """Score recipes and baselines side by side on a log's last windows. No store is touched."""
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise FreshrecError(f"Cannot write the report to {report}. Give a file in a folder that exists.")
    result = freshrec.backtest(
        *files,
        compare=compare,
        window=window,
        last=last,
        until=until,
        items=items,
        graph=graph,
        lists=lists,
        settings=settings,
    )
    if as_json:
        show_json(result)
    else:
        show_backtest(result)
    if report:
        report.write_text(render_report(result, ", ".join(file.name for file in files)), encoding="utf-8")
        say(f"Wrote {report}.")


@command(PANEL, *RECIPE, "window")
@on_all_ranks
def refresh(
    settings: Settings,
    flush: Annotated[bool, typer.Option("--flush", help="Close the open windows first.")] = False,
    as_json: Json = False,
) -> None:
    """Learn the tasks that are due, once."""
    with freshrec.Freshrec(settings) as rec:
        versions, status = rec.refresh(flush=flush), rec.status()
    if as_json:
        show_json({"live_version": status.live_version, "versions": versions})
    elif not status.events:
        show("There is not enough data: the store has no events. Ingest some first.")
    else:
        show("\n".join(map(describe_version, versions)) or f"Nothing is due. Next refresh: {status.next_refresh_note}.")


@command(PANEL, *RECIPE, "window")
@on_all_ranks
def retrain(settings: Settings, as_json: Json = False) -> None:
    """Rebuild from the stored events while the live version serves."""
    with freshrec.Freshrec(settings) as rec:
        version = rec.retrain()
    if as_json:
        show_json(version)
    else:
        show(describe_version(version))
    if version.verdict == "refused":
        raise typer.Exit(1)


def _user_with_a_new_interest(rec: freshrec.Freshrec, shop: Simulation) -> str | None:
    """Someone who took up an interest late in the log, and in whom that was detected."""
    gained = shop.interests.filter(shop.interests["since"] > shop.events["timestamp"].median()).sort("since", "user_id")
    for user, category, since in gained.iter_rows():
        if rec.history(user, 1) and any(one.new for one in rec.interests(user)):
            show(f"In the simulation, user {user} took up {category} on {when(since)[:10]}.")
            return str(user)
    return None
