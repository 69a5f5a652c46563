"""The front door of the backtest: from files to a result, in a scratch store."""

import logging
import tempfile
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from freshrec.api.recommender import Freshrec
from freshrec.arguments import MAX_LAST_WINDOWS, When, as_count, as_moment, as_path, as_texts, as_window
from freshrec.inputs import Input
from freshrec.pipeline.backtest.run import parse_recipes, run_backtest
from freshrec.pipeline.backtest.split import TimeSplit
from freshrec.pipeline.backtest.summary import Backtest
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.ingest import Counts
from freshrec.pipeline.settings import Settings, load_settings
from freshrec.producers.lists import read_lists

log = logging.getLogger(__name__)


def backtest(
    *sources: Input,
    compare: str | Sequence[str] = (),
    window: str | timedelta | None = None,
    last: int = 8,
    until: When = None,
    items: Input | None = None,
    graph: Input | None = None,
    lists: str | Path | None = None,
    settings: Settings | None = None,
    **changes: Any,
) -> Backtest:
    """Replay a log for each recipe in `compare`, by default the one in the settings, beside the baselines."""
    settings = settings.replace(**changes) if settings else load_settings(**changes)
    recipes = parse_recipes(compare if isinstance(compare, str) else as_texts(compare), settings)
    length, last, end = as_window(window, settings), as_count("last", last, 1, MAX_LAST_WINDOWS), as_moment(until)
    given = None if lists is None else read_lists(as_path("lists", lists), settings)

    with tempfile.TemporaryDirectory(prefix="freshrec-") as folder:
        path = Path(folder, "backtest.db")
        settings = settings.replace(db=f"sqlite:///{path}")
        # --columns describes the log, so the other files go by their usual names.
        with Freshrec(settings, columns={}) as scratch:
            if items is not None:
                scratch.items(items)
            if graph is not None:
                scratch.graph(graph)
        with Freshrec(settings) as scratch:
            _report_rejects(scratch.ingest(*sources, until=until), scratch)
        return run_backtest(TimeSplit(path, settings, length, last, end), recipes, given)


def _report_rejects(counts: Counts, scratch: Freshrec) -> None:
    """A scratch store is gone before anyone could list its rejects, so say here what was left out."""
    if counts.rejected:
        first = scratch.rejects(1)[0]
        message = f"{counts.rejected:,} rows were rejected, such as {first.origin}: {first.reason}."
        if not counts.accepted:
            raise FreshrecError(message)
        log.warning("%s", message)
