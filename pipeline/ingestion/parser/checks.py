"""The rules that make a row an event."""

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache

import polars as pl

from freshrec.pipeline.data.ids import BLANKS, id_problem, id_text, label_problem, trimmed, unless_missing
from freshrec.pipeline.data.schemas import EVENT_SCHEMA, Parsed
from freshrec.pipeline.ingestion.parser.columns import ANONYMOUS_ID, SUBTYPE
from freshrec.pipeline.ingestion.parser.rows import RawRows, set_aside
from freshrec.pipeline.ingestion.parser.times import (
    EARLIEST,
    misread_number,
    read_times,
    unreadable_time,
    with_whole_times,
)
from freshrec.pipeline.settings.reading import Condition, ReadingSettings, parse_row_filter
from freshrec.pipeline.settings.units import wall_clock

SESSION_USER_PREFIX = "session:"

_EVENT_COLUMNS = [pl.col("micros" if name == "timestamp" else name).alias(name) for name in EVENT_SCHEMA]
# Types that name a kind of record. A second column then says what the user did.
_GENERAL_TYPES = ["interaction", "feedback", "reaction", "event", "action", "activity", "struct", "custom"]
_COMPARE = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# A log may have columns of these names for another purpose, so what cannot be used is dropped, and rejects nothing.
_ATTRIBUTION: dict[str, Callable[[str], pl.Expr]] = {
    "request_id": lambda name: trimmed(name).str.extract(r"^([0-9a-f]{32})$"),
    "value": lambda name: pl.when((number := read_number(trimmed(name))).abs() < 1e15).then(number).alias(name),
}


def check_events(rows: RawRows, settings: ReadingSettings) -> Parsed:
    fields = with_whole_times(rows.fields)
    times = read_times(fields["timestamp"], settings).alias("micros")
    values, reason = _rules(tuple(fields.schema.items()), settings.session_as_user, settings.row_filter)
    latest = wall_clock() + settings.future_tolerance
    ahead = pl.col("micros") > latest
    # The reasons for a bad time are a large expression, which most batches are spared.
    micros = times.to_numpy()
    if not ((micros >= EARLIEST) & (micros <= latest)).all():
        reason = pl.coalesce(reason, time_problem())
    # One query with cached expressions: for a batch of one, building and planning are most of the cost.
    query = fields.hstack([times]).lazy().with_columns(*values, ahead=ahead).select(*_EVENT_COLUMNS, reason)
    events = query.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    reasons = events.drop_in_place("reason")
    if given := [read(name) for name, read in _ATTRIBUTION.items() if name in fields]:
        events = events.hstack(fields.select(given))
    events, rejects = set_aside(rows, events, reasons)
    if rejects.height:
        rejects = rejects.with_columns(pl.when(label_problem("user_id").is_null()).then("user_id"))
    return Parsed(events, rejects)


@lru_cache(maxsize=64)
def _rules(
    columns: tuple[tuple[str, pl.DataType], ...], session_as_user: bool, row_filter: str | None
) -> tuple[list[pl.Expr], pl.Expr]:
    """Expressions for the clean values, and for what is wrong with all but the time, for just the fields present."""
    dtypes = dict(columns)
    values = {name: pl.lit(None, EVENT_SCHEMA[name]) for name in ("user_id", "rating", "domain", "session_id")}
    values |= {name: id_text(name, dtypes[name]) for name in ("user_id", "item_id", "session_id") if name in dtypes}
    values["event_type"] = pl.lit("")
    if session_as_user:
        values["user_id"] = pl.coalesce(values["user_id"], SESSION_USER_PREFIX + values["session_id"])
    if ANONYMOUS_ID in dtypes:
        values["user_id"] = pl.coalesce(values["user_id"], id_text(ANONYMOUS_ID, dtypes[ANONYMOUS_ID]))
    faults: list[pl.Expr] = [
        pl.when(~_passes(condition, f"filter {index}", dtypes)).then(
            pl.lit(f"left out by the row filter: {' '.join(condition)}")
        )
        for index, condition in enumerate(parse_row_filter(row_filter))
    ]
    faults += [id_problem("user_id"), id_problem("item_id")]
    faults += [label_problem(name) for name in ("event_type", "domain", "session_id") if name in dtypes]
    if "event_type" in dtypes:
        values["event_type"] = trimmed("event_type").str.to_lowercase().fill_null("")
        if SUBTYPE in dtypes:
            subtype = pl.when(values["event_type"].is_in(_GENERAL_TYPES)).then(trimmed(SUBTYPE).str.to_lowercase())
            values["event_type"] = pl.coalesce(unless_missing(subtype), values["event_type"])
    if "domain" in dtypes:
        values["domain"] = trimmed("domain").replace("", None)
    if "rating" in dtypes:
        text = unless_missing(trimmed("rating"))
        values |= {"rating": read_number(text), "rated": text.is_not_null()}
        faults.append(pl.when(pl.col("rated"), pl.col("rating").is_null()).then(pl.lit("rating is not a number")))
    reason = pl.coalesce(faults).alias("reason")
    return [value.alias(name) for name, value in values.items()], reason


@cache
def time_problem() -> pl.Expr:
    """Why the column `timestamp`, read as `micros` and perhaps found to be `ahead`, is no real time."""
    # Only the bad times are turned into text, which spares the clean ones.
    early, ahead = pl.col("micros") < EARLIEST, pl.col("ahead")
    text = pl.when(pl.col("micros").is_null() | early | ahead).then("timestamp").cast(pl.String).str.strip_chars(BLANKS)
    future = "timestamp is in the future; check time_zone, --time-format or the sender's clock"
    return (
        pl.when(ahead | early)
        .then(
            pl.coalesce(
                misread_number("timestamp", text),
                pl.when(ahead).then(pl.lit(future)),
                pl.lit("timestamp is before 1980; if it is no Unix time, set --time-format"),
            )
        )
        .when(pl.col("micros").is_not_null())
        .then(None)
        .when(unless_missing(text).is_null())
        .then(pl.lit("timestamp is missing"))
        .otherwise(unreadable_time("timestamp", text))
    )


def read_number(text: pl.Expr) -> pl.Expr:
    # 4,5 has a decimal comma; 1,234 could be either, and stays unread.
    number = text.str.replace(r"^(-?[0-9]+),([0-9]{1,2})$", "${1}.${2}").cast(pl.Float64, strict=False)
    return pl.when(number.is_finite()).then(number)


def _passes(condition: Condition, column: str, dtypes: dict[str, pl.DataType]) -> pl.Expr:
    text = (trimmed(column) if column in dtypes else pl.lit(None, pl.String)).fill_null("")
    compare = _COMPARE[condition.operator.removeprefix("!")]
    try:
        number = float(condition.value)
    except ValueError:
        number = math.nan
    # Equality is that of ids, which a float would round.
    if condition.operator in ("=", "!=") and column in dtypes:
        holds = (text == condition.value) | (id_text(column, dtypes[column]) == condition.value)
    else:
        holds = compare(read_number(text), number) if math.isfinite(number) else compare(text, condition.value)
    return ~holds.fill_null(False) if condition.operator == "!=" else holds.fill_null(False)
