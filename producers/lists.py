"""Read the lists that another recommender made, to be scored in a backtest."""

from pathlib import Path

import polars as pl

from freshrec.pipeline.data.ids import id_problem, id_text, trimmed
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.checks import read_number, time_problem
from freshrec.pipeline.ingestion.parser.columns import EVENTS, Field, Kind
from freshrec.pipeline.ingestion.parser.rows import RawRows, all_or_refuse
from freshrec.pipeline.ingestion.parser.times import read_times
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.files import settle_day_and_month
from freshrec.producers.opening import open_source

_USER, _ITEM, _TIME = EVENTS.fields[:3]
_LISTS = Kind(
    "lists",
    (
        _USER,
        _ITEM,
        Field(_TIME.name, _TIME.key, _TIME.usual, _TIME.vague),
        Field("rank", "rank", "rank position"),
        Field("score", "score", "score"),
    ),
)


def read_lists(path: Path, settings: ReadingSettings) -> pl.DataFrame:
    """user_id, item_id and the list's timestamp, best first: by rank, else by score, else as in the file."""
    settings = settings.model_copy(update={"columns": {}})
    source = open_source(path, _LISTS, settings)
    settings = settle_day_and_month(source, path, settings)
    parts = [_check(rows, settings) for rows in source.chunks()]
    if not parts:
        raise FreshrecError(f"{path} has no lists. Give a row for each user and recommended item.")
    lists = pl.concat(parts).sort("order", maintain_order=True)
    return lists.select("user_id", "item_id", timestamp="micros")


def _check(rows: RawRows, settings: ReadingSettings) -> pl.DataFrame:
    fields, order = rows.fields, pl.lit(0.0)
    if "rank" in fields:
        order = read_number(trimmed("rank"))
    elif "score" in fields:
        order = -read_number(trimmed("score"))
    timed = "timestamp" in fields
    clean = fields.with_columns(
        *(id_text(name, fields.schema[name]).alias(name) for name in ("user_id", "item_id")),
        micros=pl.lit(read_times(fields["timestamp"], settings) if timed else 0, pl.Int64),
        ahead=False,
        order=order,
    )
    problems = pl.coalesce(
        id_problem("user_id"),
        id_problem("item_id"),
        time_problem() if timed else None,
        pl.when(pl.col("order").is_null()).then(pl.lit("the rank or score is not a number such as 1234.5")),
    )
    # Dropping a row would handicap the system under test without a word.
    return all_or_refuse(rows, clean, problems).select("user_id", "item_id", "micros", "order")
