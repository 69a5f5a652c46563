"""The request's options as flags, for every command that makes lists."""

import inspect
from functools import wraps
from typing import Annotated, Any, get_args

import typer

from freshrec.cli.app import Command, set_parameters
from freshrec.pipeline.serving.request import LIST_OPTIONS, ConditionText, Label, Options
from freshrec.pipeline.settings import Settings

_FLAGS = frozendict(k=("-k", "--k"), exclude_seen=("--exclude-seen/--include-seen",))


def with_request(function: Command) -> Command:
    """Give a command a flag for each option. It gets their values as its second argument, by name.

    A flag that was not given is left out.
    """

    @wraps(function)
    def run(settings: Settings, **given: Any) -> None:
        options = {name: given.pop(name) for name in Options.model_fields}
        function(settings, {name: value for name, value in options.items() if value is not None}, **given)

    first, _, *own = inspect.signature(function).parameters.values()
    set_parameters(run, [first, *own, *map(_parameter, Options.model_fields)])
    return run


def _parameter(name: str) -> inspect.Parameter:
    field, several = Options.model_fields[name], name in LIST_OPTIONS
    flags = _FLAGS.get(name, (f"--{name.replace('_', '-')}",))
    shown = False if several or field.default in (None, False) else str(field.default)
    option = typer.Option(*flags, help=f"{field.description}{' May be repeated.' * several}", show_default=shown)
    kind: Any = (
        list[str] if several else str if {Label, ConditionText} & set(get_args(field.annotation)) else field.annotation
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
