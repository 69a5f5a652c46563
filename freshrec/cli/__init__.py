"""The `freshrec` command."""

import atexit
import gc
import sys
from io import TextIOWrapper
from typing import cast

# isort: off
# The order of these imports is that of the commands in --help.
from freshrec.cli import learning, data, answers, export, experiments, services, operations

# isort: on
from freshrec.cli.app import app
from freshrec.cli.output import say
from freshrec.pipeline.errors import FreshrecError

__all__ = ["answers", "app", "data", "experiments", "export", "learning", "main", "operations", "services"]


def main() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")  # Ids and titles may be in any script.
    # The objects that imports make all last. Looking for cycles among them as they come, and again at exit, would
    # add over half a second to each command that needs torch.
    gc.set_threshold(50_000)
    if sys.argv[1:2] in (["recommend"], ["similar"], ["interests"]):  # These end before any garbage could pile up.
        gc.disable()
    atexit.register(gc.freeze)
    try:
        app(prog_name="freshrec")
    except FreshrecError as error:
        say(str(error))
        sys.exit(1)
