"""The command group, and the options that every command shares."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from freshrec.cli.output import showing_progress
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings, load_settings
from freshrec.pipeline.settings.learning import LearningSettings, recorded_settings
lazy from freshrec.pipeline.store.database import Store
lazy from freshrec.pipeline.store.versions import live_version
lazy from freshrec.pipeline.versions.recipes import check_names

app = typer.Typer(
    help="Keep a recommender fresh from a stream of events. Start with `freshrec demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
Files = Annotated[list[Path], typer.Argument(help="CSV, JSON, Parquet, Arrow or xlsx: files, folders, archives or -.")]

READING = ("columns", "time_format", "time_zone", "row_filter", "encoding", "sheet")
RECIPE = ("model", "update", "seed", "goal")
KAFKA = ("brokers", "topic")

type Command = Callable[..., None]


def command(panel: str, *flags: str, name: str | None = None, answers: bool = False) -> Callable[[Command], Command]:
    """Register a function of the settings and its own options. `flags` names the settings that get a flag.

    `answers` marks a command that answers from the live version, and learns nothing.
    """

    def register(function: Command) -> Command:
        @wraps(function)
        def run(config: str | None, assignments: list[str] | None, **options: Any) -> None:
            given = {flag: value for flag in ("db", *flags) if (value := options.pop(f"setting_{flag}")) is not None}
            assigned = dict(map(_assignment, assignments or []))
            settings = load_settings(config, **assigned | given)
            if answers:
                _refuse_unheeded(settings, assigned)
            with showing_progress(settings):
                function(settings, **options)

        own = list(inspect.signature(function).parameters.values())[1:]
        shared = [_option(f"setting_{flag}", flag, _describe(flag)) for flag in (*flags, "db")]
        shared.append(_option("config", "config", "Settings file; by default freshrec.toml.", envvar="FRESHREC_CONFIG"))
        shared.append(_option("assignments", "set", "Any setting, as NAME=VALUE; may be repeated.", list[str] | None))
        set_parameters(run, [*own, *shared])
        app.command(name, rich_help_panel=panel)(run)
        return function

    return register


def _refuse_unheeded(settings: Settings, assigned: Iterable[str]) -> None:
    """Lists come from the live version as it was learned, so another learning setting would have no effect."""
    if not (names := LearningSettings.model_fields.keys() & set(assigned) - {"exclude_seen"}):
        return
    check_names(settings)
    with Store(settings.db.get_secret_value()) as store, store.read() as conn:
        live = live_version(conn)
    learned, given = recorded_settings(live.settings if live else {}).record(), settings.record()
    if name := min((name for name in names if given[name] != learned[name]), default=None):
        raise FreshrecError(
            f"The store's {name} is {learned[name]}, and this command does not learn. "
            f"Change it with `freshrec refresh --set {name}=...`."
        )


def set_parameters(function: Command, parameters: list[inspect.Parameter]) -> None:
    """Typer makes a command's flags from its function's signature, so give the function this one."""
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _describe(flag: str) -> str:
    return Settings.model_fields[flag].description or ""


def _option(name: str, flag: str, text: str, kind: Any = str | None, envvar: str | None = None) -> inspect.Parameter:
    option = typer.Option(f"--{flag.replace('_', '-')}", help=text, envvar=envvar, rich_help_panel="Settings")
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign or name.strip() == "config":
        raise FreshrecError("Write --set as NAME=VALUE, such as --set epochs=5.")
    return name.strip().replace("-", "_"), value
