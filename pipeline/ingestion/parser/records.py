"""RawRows from JSON records. No record can raise, or change how another one is read."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, repeat
from typing import Any

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import ATTRIBUTION_FIELDS, VECTOR
from freshrec.pipeline.ingestion.parser.catalogue import CATEGORY_SEPARATOR
from freshrec.pipeline.ingestion.parser.columns import ColumnError, Kind, filter_columns, find_columns, given_columns
from freshrec.pipeline.ingestion.parser.other_keys import other_keys
from freshrec.pipeline.ingestion.parser.rows import MAX_RAW_CHARS, PROBLEM, OtherValues, RawRows
from freshrec.pipeline.settings.reading import ReadingSettings

MAX_RECORD_BYTES = 256 * 1024
MAX_NESTING = 100
HAS_NAN = "holds NaN or Infinity, which JSON does not allow; write null"

type Record = dict[str, Any]
type Layout = tuple[tuple[str, str], ...]
"""Pairs of a field and the key that holds it."""

# Floats stay text, so that no digit of an id or a time is rounded away.
_decode = msgspec.json.Decoder(Record, float_hook=str).decode
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[^"\[\]{}]+', re.DOTALL)
_NAN = re.compile(rb"[:,\[]\s*(?:NaN|-?Infinity)\s*[,}\]]")


def record_rows(
    values: Sequence[bytes | None], origin: Callable[[int], str], kind: Kind, settings: ReadingSettings
) -> RawRows:
    problems: dict[int, str] = {}
    records = _decode_all(values, problems)
    layouts = _find_layouts(records, kind, settings, problems)
    distinct = set(layouts)
    columns = []
    for field in {field for layout in distinct for field, _ in layout} | {f.name for f in kind.fields if f.required}:
        keys = {layout: dict(layout).get(field) for layout in distinct}
        each_key: Any = repeat(keys[layouts[0]]) if len(distinct) == 1 else map(keys.get, layouts)
        columns.append(_column(field, list(map(dict.get, records, each_key, strict=False)), problems))
    columns.sort(key=lambda column: column.name)
    if problems:
        columns.append(pl.Series(PROBLEM, list(map(problems.get, range(len(values)))), pl.String))

    def trace(indices: list[int]) -> tuple[list[str], list[str]]:
        raws = [(values[index] or b"")[: 4 * MAX_RAW_CHARS].decode(errors="replace") for index in indices]
        return [origin(index) for index in indices], raws

    def given() -> pl.DataFrame:
        fields = {layout: dict(layout) for layout in distinct}
        each = [fields[layout] for layout in layouts] if len(distinct) > 1 else []
        return pl.DataFrame({field: [field in own for own in each] for field in set().union(*each)})

    others = _other_values(values, records, layouts, problems) if kind.has_attributes else None
    return RawRows(pl.DataFrame(columns), trace, given, others)


def record_layouts(values: Sequence[bytes], kind: Kind, settings: ReadingSettings) -> list[Layout]:
    """Which key of each record holds which field; empty for a record that cannot be read."""
    layouts = _find_layouts(_decode_all(values, {}), kind, settings, {})
    return layouts * len(values) if len(layouts) == 1 else layouts


def is_too_deep(value: bytes) -> bool:
    """Whether JSON text is nested more than MAX_NESTING deep."""
    if len(value) <= 2 * MAX_NESTING or value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", value))
    return any(depth > MAX_NESTING for depth in accumulate(steps))


def has_nan(value: bytes) -> bool:
    """Whether text that is not valid JSON has a NaN or an infinity as Python's `json` writes them."""
    return bool(_NAN.search(value))


def _decode_all(values: Sequence[Any], problems: dict[int, str]) -> list[Record]:
    with suppress(TypeError, ValueError, msgspec.MsgspecError):
        # Records this short can break neither limit.
        if max(map(len, values)) <= 2 * MAX_NESTING:
            return list(map(_decode, values))
    records = list(map(_decode_one, values))
    problems.update((index, record) for index, record in enumerate(records) if isinstance(record, str))
    return [{} if isinstance(record, str) else record for record in records]


def _decode_one(value: bytes | None) -> Record | str:
    """The record, or why there is none."""
    if not value:
        return "record is empty" if value is not None else "record is a tombstone"
    if len(value) > MAX_RECORD_BYTES:
        return f"record is larger than {MAX_RECORD_BYTES} bytes"
    if is_too_deep(value):
        return f"record is nested more than {MAX_NESTING} deep"
    try:
        record: Record = _decode(value.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        return "record is not UTF-8"
    except ValueError, msgspec.MsgspecError:
        return f"record {HAS_NAN}" if has_nan(value) else "record is not a valid JSON object"
    return record


def _find_layouts(
    records: list[Record], kind: Kind, settings: ReadingSettings, problems: dict[int, str]
) -> list[Layout]:
    """One layout for each record, or a single one that all share."""
    for path in (*given_columns(kind, settings).values(), *filter_columns(kind, settings).values()):
        if "." in path:
            _lift(records, path)
    options = (tuple(settings.columns.items()), settings.row_filter)
    found = {keys: _layout(keys, kind, *options) for keys in set(map(tuple, records))}
    outcomes = set(found.values())
    if len(outcomes) == 1 and not isinstance(shared := outcomes.pop(), str):
        return [shared]
    each = [found[tuple(record)] for record in records]
    problems.update((index, layout) for index, layout in enumerate(each) if isinstance(layout, str))
    return [() if isinstance(layout, str) else layout for layout in each]


@lru_cache(maxsize=128)
def _layout(
    keys: tuple[str, ...], kind: Kind, columns: tuple[tuple[str, str], ...], row_filter: str | None
) -> Layout | str:
    settings = ReadingSettings.model_construct(columns=dict(columns), row_filter=row_filter)
    try:
        return tuple((field, keys[index]) for field, index in find_columns(keys, kind, settings).items())
    except ColumnError as error:
        return str(error)


def _other_values(
    values: Sequence[Any], records: list[Record], layouts: list[Layout], problems: dict[int, str]
) -> OtherValues | None:
    used = {layout: list({key for _, key in layout}) for layout in set(layouts)}
    each = list(map(used.__getitem__, layouts)) * (len(records) if len(layouts) == 1 else 1)
    if sum(map(len, records)) == sum(map(len, each)):
        return None
    sound = list(map(bytes.removeprefix, values, repeat(BOM_UTF8)))
    for index in problems:
        sound[index] = b"{}"
    rows = np.repeat(np.arange(len(each), dtype=np.uint32), list(map(len, each)))
    headers = pl.Series(list(chain.from_iterable(each)), dtype=pl.String)
    return other_keys(sound, pl.DataFrame({"row": rows, "header": headers}))


def _lift(records: list[Record], path: str) -> None:
    """Copy a nested value to the top, under its dotted path."""
    found: list[Any] = records
    for step in path.split("."):
        found = [value.get(step) if type(value) is dict else None for value in found]
    for record, value in zip(records, found, strict=True):
        record.setdefault(path, value)


def _column(field: str, values: list[Any], problems: dict[int, str]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types == {int}:
        with suppress(OverflowError, TypeError):
            return pl.Series(field, values, pl.Int64)
    if not types <= {str}:
        values = [_text(field, value, index, problems) for index, value in enumerate(values)]
    return pl.Series(field, values, pl.String)


def _text(field: str, value: Any, index: int, problems: dict[int, str]) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is int or (type(value) is bool and field.startswith(("hidden", "filter "))):
        return str(value).lower()
    if field == "categories" and type(value) is list and all(type(name) in (str, int) for name in value):
        return CATEGORY_SEPARATOR.join(map(str, value))
    if field == VECTOR:
        return f"[{','.join(map(str, value))}]" if type(value) is list else str(value)
    if field in ATTRIBUTION_FIELDS:
        return None
    reason = f"{field} is neither text nor a number"
    # The least, so that the reason does not depend on the order in which fields are read.
    problems[index] = min(problems.get(index, reason), reason)
    return None
