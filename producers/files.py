"""Read events, items and graphs from files, in chunks, so that memory does not follow a file's size.

A problem with the whole file raises FreshrecError at the call, before any chunk. Only damage further into
the file is found later.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from freshrec.pipeline.data.ids import trimmed
from freshrec.pipeline.data.schemas import NO_COLUMNS, Parsed, ParsedTable, StoredColumns
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.interest import interest
from freshrec.pipeline.ingestion.parser.catalogue import check_graph, check_item_chunks
from freshrec.pipeline.ingestion.parser.checks import check_events
from freshrec.pipeline.ingestion.parser.columns import EVENTS, GRAPH, items_kind
from freshrec.pipeline.ingestion.parser.item_lists import spread_text_lists
from freshrec.pipeline.ingestion.parser.times import DAY_AND_MONTH, with_whole_times
from freshrec.pipeline.settings.reading import DAY_FIRST, MONTH_FIRST, ReadingSettings
from freshrec.producers.opening import open_source
from freshrec.producers.sources import InputFile

SHOWN = 10
_TALLIED = 100_000
_TIME_FIELDS = ("timestamp", "available_from", "available_until")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """What `read_events` would give. Duplicates count as events: only the store can tell them."""

    format: str
    columns: dict[str, str]
    """The column that was used for each field."""
    events: int
    rejected: int
    first_time: int | None
    last_time: int | None
    types: dict[str, int]
    top_items: dict[str, int]
    """Exact unless the file has over 100,000 items; then a count may be slightly low."""
    reasons: dict[str, int]
    first_rejects: tuple[tuple[str, str, str], ...]
    """Origin, reason and raw text."""


def read_events(path: str | Path, settings: ReadingSettings) -> Iterator[Parsed]:
    return _events(open_source(Path(path), EVENTS, settings), path, settings)


def read_items(
    path: str | Path, settings: ReadingSettings, stored: StoredColumns = NO_COLUMNS
) -> Iterator[ParsedTable]:
    """Each chunk has only those columns that its input had, with the attributes in one."""
    source = open_source(Path(path), items_kind(stored.attribute_keys), settings)
    settings = settle_day_and_month(source, path, settings)
    if source.columns.get("categories", "").endswith(":token_seq") and not settings.category_separator:
        settings = settings.model_copy(update={"category_separator": " "})  # RecBole's lists.
    return check_item_chunks(source.chunks(), settings, stored.vector_length)


def read_graph(path: str | Path, settings: ReadingSettings) -> Iterator[ParsedTable]:
    return map(check_graph, open_source(Path(path), GRAPH, settings).chunks())


def describe(path: str | Path, settings: ReadingSettings) -> Summary:
    source = open_source(Path(path), EVENTS, settings)
    events = rejected = 0
    ends: list[int] = []
    first_rejects: list[tuple[str, str, str]] = []
    types = items = reasons = pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})
    for parsed in _events(source, path, settings):
        events += parsed.events.height
        rejected += parsed.rejects.height
        if parsed.events.height:
            ends += parsed.events.select(first=pl.min("timestamp"), last=pl.max("timestamp")).row(0)
        first_rejects += parsed.rejects.drop("user_id").head(SHOWN - len(first_rejects)).rows()
        types = _tally(types, parsed.events["event_type"])
        items = _tally(items, parsed.events["item_id"])
        reasons = _tally(reasons, parsed.rejects["reason"])
    return Summary(
        format=source.format,
        columns={field.name: source.columns[field.name] for field in EVENTS.fields if field.name in source.columns},
        events=events,
        rejected=rejected,
        first_time=min(ends, default=None),
        last_time=max(ends, default=None),
        types=dict(_commonest(types, 5 * SHOWN).iter_rows()),
        top_items=dict(_commonest(items, SHOWN).iter_rows()),
        reasons=dict(_commonest(reasons, SHOWN).iter_rows()),
        first_rejects=tuple(first_rejects),
    )


def _tally(counts: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    more = values.to_frame("value").with_columns(count=pl.lit(1, pl.Int64))
    counts = pl.concat([counts, more]).group_by("value", maintain_order=True).sum()
    return _commonest(counts, _TALLIED // 2) if len(counts) > _TALLIED else counts


def _commonest(counts: pl.DataFrame, n: int) -> pl.DataFrame:
    return counts.sort("count", descending=True, maintain_order=True).head(n)


def _events(source: InputFile, path: str | Path, settings: ReadingSettings) -> Iterator[Parsed]:
    settings = settle_day_and_month(source, path, settings)
    if "event_type" not in source.columns and "type" not in settings.columns:
        _warn_of_unread_types(source.sample, path, settings)
    return (check_events(spread_text_lists(rows), settings) for rows in source.chunks())


def _warn_of_unread_types(sample: pl.Series, path: str | Path, settings: ReadingSettings) -> None:
    """A type column may have any name, but a cell such as `dislike` gives it away."""
    cells = sample.str.replace_all(r'"[^"]*"\s*:|[,;\t|"{}]', "\n").str.extract_all(r"(?m)^ *[A-Za-z_]{4,30} *$")
    words = cells.explode().drop_nulls().to_frame("word")
    words = words.with_columns(event_type=pl.col("word").str.to_lowercase(), rating=pl.lit(None, pl.Float64))
    for word in words.filter(interest(settings) == 0)["word"].head(1):
        _log.warning(
            f"{path} has the value {word.strip()!r}, but no column was found for the type, so every event counts as "
            "interest. Name the column with --columns type=…, or give --columns type= if there is none."
        )


def settle_day_and_month(source: InputFile, path: str | Path, settings: ReadingSettings) -> ReadingSettings:
    """If dates look like 01/02/2024, take their order from the days above 12 in the whole file, or refuse."""
    if settings.time_format or not source.columns.keys() & set(_TIME_FIELDS):
        return settings
    example = None
    orders = set()
    for rows in source.chunks():
        for field in set(_TIME_FIELDS) & set(rows.fields.columns):
            texts = with_whole_times(rows.fields).select(trimmed(field)).to_series()
            parts = texts.str.extract_groups(DAY_AND_MONTH).struct.unnest().cast(pl.Int32)
            first, second, _ = parts
            # A few such dates among others are bad rows, not the file's form.
            if example is None and 2 * first.count() > (texts != "").sum():
                index = first.is_not_null().arg_true()[0]
                example = f"{texts[index]!r} at {rows.trace([index])[0][0]}"
            if (first.is_between(13, 31) & (second <= 12)).any():
                orders.add(DAY_FIRST)
            if (second.is_between(13, 31) & (first <= 12)).any():
                orders.add(MONTH_FIRST)
        if example is None:
            return settings
    if example and len(orders) != 1:
        problem = "its dates disagree on" if orders else "nothing in it shows"
        raise FreshrecError(
            f"{path} has dates such as {example}, and {problem} whether the day or the month comes first. "
            f"Give --time-format {DAY_FIRST} or --time-format {MONTH_FIRST}."
        )
    return settings.model_copy(update={"time_format": orders.pop()}) if orders else settings
