"""Commands that learn, under `torchrun`."""

import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from freshrec.cli.app import Command
from freshrec.pipeline.settings import Settings
lazy from freshrec.pipeline.store.database import Store
lazy from freshrec.pipeline.training.refresh import Refresher
lazy from freshrec.pipeline.updates import ranks


def run_on_all_ranks(settings: Settings, work: Callable[[], object]) -> None:
    """Rank 0 does the work, and the others share in its refreshes until it has ended."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        work()
        return
    with ranks.joined(settings.device):
        if ranks.rank():
            with Store(settings.db.get_secret_value()) as store:
                Refresher(store, settings).follow()
        else:
            work()
            ranks.dismiss()


def on_all_ranks(function: Command) -> Command:
    @wraps(function)
    def run(settings: Settings, **options: Any) -> None:
        run_on_all_ranks(settings, partial(function, settings, **options))

    return run
