"""RawRows from JSON records. No record can raise, or change how another one is read."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, islice, repeat
from typing import Any, cast

import msgspec
import numpy as np
import polars as pl

from freshrec.pipeline.data.schemas import ATTRIBUTION_FIELDS, VECTOR
from freshrec.pipeline.ingestion.parser.categories import CATEGORY_SEPARATOR
from freshrec.pipeline.ingestion.parser.columns import (
    EVENTS,
    SUBTYPE,
    ColumnError,
    Kind,
    filter_columns,
    find_columns,
    given_columns,
    known_names,
    missing_fields,
    plain_name,
)
from freshrec.pipeline.ingestion.parser.nested import find_paths, follow, spread
from freshrec.pipeline.ingestion.parser.other_keys import other_keys
from freshrec.pipeline.ingestion.parser.rows import (
    MAX_ITEMS,
    MAX_RAW_CHARS,
    PROBLEM,
    TOO_MANY_ITEMS,
    OtherValues,
    RawRows,
)
from freshrec.pipeline.settings.reading import ReadingSettings

MAX_RECORD_BYTES = 256 * 1024
MAX_NESTING = 100

type Record = dict[str, Any]
type Layout = tuple[tuple[str, str], ...]
"""Pairs of a field and the key that holds it."""
type Nested = tuple[Layout, list[Record]] | str
"""The paths in a nested record and the rows that it gives, or why it gives none."""

# Floats stay text, so that no digit of an id or a time is rounded away.
_decode = msgspec.json.Decoder(Record, float_hook=str).decode
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[^"\[\]{}]+', re.DOTALL)
_STRING_OR_NAN = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|NaN|-?Infinity')
_FOR_NAN = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
_NOT_PLAIN = "is neither text nor a number"


def record_rows(
    values: Sequence[bytes | None], origin: Callable[[int], str], kind: Kind, settings: ReadingSettings
) -> RawRows:
    problems: dict[int, str] = {}
    records = _decode_all(values, problems)
    layouts = _find_layouts(records, kind, settings, problems)
    distinct, places = set(layouts), cast(Sequence[int], range(len(values)))
    columns = _columns(records, layouts, kind, problems)
    # Flat records, which are the usual ones, are done by now.
    if kind is EVENTS and (nested := _read_nested(records, layouts, settings, problems)):
        places, rows, row_layouts, problems = _spread_all(records, layouts, nested, problems)
        more: dict[int, str] = {}
        columns = _columns(rows, row_layouts, kind, more)
        problems = more | problems
    if problems:
        columns.append(pl.Series(PROBLEM, list(map(problems.get, range(len(places)))), pl.String))

    def trace(indices: list[int]) -> tuple[list[str], list[str]]:
        # The rejects of one record share its text.
        own = [places[index] for index in indices]
        raws = {place: (values[place] or b"")[: 4 * MAX_RAW_CHARS].decode(errors="replace") for place in set(own)}
        return list(map(origin, own)), [raws.pop(place, "") for place in own]

    def given() -> pl.DataFrame:
        fields = {layout: dict(layout) for layout in distinct}
        each = [fields[layout] for layout in layouts] if len(distinct) > 1 else []
        return pl.DataFrame({field: [field in own for own in each] for field in set().union(*each)})

    others = _other_values(values, records, layouts, problems) if kind.has_attributes else None
    return RawRows(pl.DataFrame(columns), trace, given, others, places)


def record_layouts(values: Sequence[bytes], kind: Kind, settings: ReadingSettings) -> list[Layout | str]:
    """Which key or path of each record holds which field, or why the record cannot be read."""
    problems: dict[int, str] = {}
    records = _decode_all(values, problems)
    layouts = _find_layouts(records, kind, settings, problems)
    found: dict[int, Layout | str] = dict(enumerate(_for_each(layouts, records))) | problems
    if kind is EVENTS:
        _columns(records, layouts, kind, problems)
        for index, read in _read_nested(records, layouts, settings, problems).items():
            found[index] = read if isinstance(read, str) else read[0]
    return list(found.values())


def is_too_deep(value: bytes) -> bool:
    """Whether JSON text is nested more than MAX_NESTING deep."""
    if len(value) <= 2 * MAX_NESTING or value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", value))
    return any(depth > MAX_NESTING for depth in accumulate(steps))


def without_nan(value: bytes) -> bytes:
    """Python's `json` writes NaN and Infinity, which JSON lacks. They become what they are in a CSV file."""
    if b"NaN" not in value and b"Infinity" not in value:
        return value
    return _STRING_OR_NAN.sub(lambda found: _FOR_NAN.get(found[0], found[0]), value)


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
        record: Record = _decode(without_nan(value).decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        return "record is not UTF-8"
    except ValueError, msgspec.MsgspecError:
        return "record is not a valid JSON object"
    return record


def _find_layouts(
    records: list[Record], kind: Kind, settings: ReadingSettings, problems: dict[int, str]
) -> list[Layout]:
    """One layout for each record, or a single one that all share."""
    for path in (*given_columns(kind, settings).values(), *filter_columns(kind, settings).values()):
        if "." in path:
            _lift(records, path, kind)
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


def _for_each(layouts: list[Layout], records: list[Record]) -> list[Layout]:
    return layouts * len(records) if len(layouts) == 1 else layouts


def _columns(records: list[Record], layouts: list[Layout], kind: Kind, problems: dict[int, str]) -> list[pl.Series]:
    distinct, columns = set(layouts), []
    for field in {field for layout in distinct for field, _ in layout} | {f.name for f in kind.fields if f.required}:
        keys = {layout: dict(layout).get(field) for layout in distinct}
        each_key: Any = repeat(keys[layouts[0]]) if len(distinct) == 1 else map(keys.get, layouts)
        columns.append(_column(field, list(map(dict.get, records, each_key, strict=False)), problems))
    return sorted(columns, key=lambda column: column.name)


def _read_nested(
    records: list[Record], layouts: list[Layout], settings: ReadingSettings, problems: dict[int, str]
) -> dict[int, Nested]:
    """Look deeper into the events that lack a field at the top, or have a list or an object for one."""
    given = given_columns(EVENTS, settings)
    asked = {field.name for field in EVENTS.fields if "." in given.get(field.key, "")}
    asked |= {name for name, path in filter_columns(EVENTS, settings).items() if "." in path}
    lacking = {one for one in set(layouts) if missing_fields(dict(one), EVENTS, settings) or asked - dict(one).keys()}
    places = {index for index, problem in problems.items() if problem.endswith(_NOT_PLAIN)}
    each = _for_each(layouts, records)
    if lacking:
        places |= {at for at, one in enumerate(each) if one in lacking and at not in problems}
    options, nested = (tuple(settings.columns.items()), settings.row_filter), dict[int, Nested]()
    for index in places:
        if not {dict, list}.intersection(map(type, records[index].values())):
            continue
        paths = find_paths(records[index])
        if isinstance(layout := _layout(tuple(paths), EVENTS, *options), str):
            nested[index] = layout
        elif "item_id" in dict(layout) and (each[index] in lacking or _keeps_type(each[index], layout)):
            values = {field: follow(records[index], paths[name]) for field, name in layout}
            try:
                rows = list(islice(spread(values), MAX_ITEMS + 1))
                nested[index] = (layout, rows) if len(rows) <= MAX_ITEMS else TOO_MANY_ITEMS
            except ColumnError as error:
                nested[index] = str(error)
    return nested


def _keeps_type(flat: Layout, nested: Layout) -> bool:
    """False where the type is an object with no key that can be told to hold it. That record stays a reject."""
    return "event_type" in dict(nested) or "event_type" not in dict(flat)


def _spread_all(
    records: list[Record], layouts: list[Layout], nested: dict[int, Nested], problems: dict[int, str]
) -> tuple[list[int], list[Record], list[Layout], dict[int, str]]:
    """Put the rows of the nested records among the others. Gives each row's record, values, layout and problem."""
    places, rows, row_layouts, row_problems = list[int](), list[Record](), list[Layout](), dict[int, str]()
    for index, (record, layout) in enumerate(zip(records, _for_each(layouts, records), strict=True)):
        own, read = [record], nested.get(index, problems.get(index))
        if isinstance(read, str):
            row_problems[len(rows)] = read
        elif read:
            layout, own = tuple((field, field) for field, _ in read[0]), read[1]
        places += [index] * len(own)
        row_layouts += [layout] * len(own)
        rows += own
    return places, rows, row_layouts, row_problems


def _other_values(
    values: Sequence[Any], records: list[Record], layouts: list[Layout], problems: dict[int, str]
) -> OtherValues | None:
    used = {layout: list({key for _, key in layout}) for layout in set(layouts)}
    each = list(map(used.__getitem__, _for_each(layouts, records)))
    if sum(map(len, records)) == sum(map(len, each)):
        return None
    sound = [b"{}" if at in problems else without_nan(one.removeprefix(BOM_UTF8)) for at, one in enumerate(values)]
    rows = np.repeat(np.arange(len(each), dtype=np.uint32), list(map(len, each)))
    headers = pl.Series(list(chain.from_iterable(each)), dtype=pl.String)
    return other_keys(sound, pl.DataFrame({"row": rows, "header": headers}))


def _lift(records: list[Record], path: str, kind: Kind) -> None:
    """Copy a nested value to the top under its dotted path, with those beside it that have a field's name."""
    *steps, key = path.split(".")
    found: list[Any] = records
    for step in steps:
        found = [value.get(step) if type(value) is dict else None for value in found]
    objects = [value if type(value) is dict else {} for value in found]
    known = known_names(kind) if kind is EVENTS else set()
    names = sorted(name for name in set().union(*objects) if name == key or plain_name(name) in known)
    for name in names:
        dotted = path.removesuffix(key) + name
        for record, members in zip(records, objects, strict=True):
            if name in members:
                record.setdefault(dotted, members[name])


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
    if field == "categories" and type(value) is list:
        if all(type(name) in (str, int) for name in value):
            return "".join(f"{CATEGORY_SEPARATOR}{name}" for name in value)
        return msgspec.json.encode(value).decode()
    if field == SUBTYPE:
        return None  # It was not asked for, so it costs no event.
    if field == VECTOR:
        return f"[{','.join(map(str, value))}]" if type(value) is list else str(value)
    if field in ATTRIBUTION_FIELDS:
        return None
    reason = f"{field} {_NOT_PLAIN}"
    # The least, so that the reason does not depend on the order in which fields are read.
    problems[index] = min(problems.get(index, reason), reason)
    return None
