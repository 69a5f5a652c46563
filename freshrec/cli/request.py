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
    """Give a command a flag for each option. It gets their values as its second argument, by name."""

    @wraps(function)
    def run(settings: Settings, **given: Any) -> None:
        options = {name: given.pop(name) for name in Options.model_fields}
        function(settings, options, **given)

    first, _, *own = inspect.signature(function).parameters.values()
    set_parameters(run, [first, *own, *map(_parameter, Options.model_fields)])
    return run


def _parameter(name: str) -> inspect.Parameter:
    field, several = Options.model_fields[name], name in LIST_OPTIONS
    flags = _FLAGS.get(name, (f"--{name.replace('_', '-')}",))
    option = typer.Option(*flags, help=f"{field.description}{' May be repeated.' * several}")
    kind: Any = (
        list[str] | None
        if several
        else str | None
        if {Label, ConditionText} & set(get_args(field.annotation))
        else field.annotation
    )
    default = None if several else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
