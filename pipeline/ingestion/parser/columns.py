"""Which column holds which field: by the `columns` setting, else by its usual names."""

import re
from collections.abc import Container, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.reading import COLUMN_KEYS, ReadingSettings, parse_row_filter


class ColumnError(FreshrecError):
    """A field has no column, or two likely ones."""


@dataclass(frozen=True)
class Field:
    name: str
    key: str
    """Its name in the `columns` setting."""
    usual: str
    vague: str = ""
    """Names that count only where no usual one is present: `date` gives way to `timestamp`."""
    required: bool = False
    rare: str = ""
    """Names that count only where no other is present. Of several, the first here is taken."""


@dataclass(frozen=True)
class Kind:
    name: str
    fields: tuple[Field, ...]
    has_attributes: bool = False
    """Whether the columns that hold no field are kept."""


ELEMENT = "[]"
"""Follows a list in the path of a nested value: `items[].item_id`."""
# Columns that complete a field of an event. `checks` joins them with it.
ANONYMOUS_ID, SUBTYPE, DATE, TIME_OF_DAY = "anonymous_id", "subtype", "date", "time_of_day"

_ANONYMOUS_NAMES = ("anonymousid", "userpseudoid")
_TYPE_NAMES = (
    "feedbacktype interactiontype actiontype activitytype behaviourtype engagementtype eventaction seaction "
    "actionname activityname eventkind useraction interaction activity"
)
_ITEM_NAMES = "itemid productid movieid articleid clickarticleid trackid songid videoid bookid contentid newsid"
_ITEM_CODES = "stockcode sku asin item product movie article iid"
_DOMAIN = Field("domain", "domain", "domain")

EVENTS = Kind(
    "events",
    (
        Field(
            "user_id",
            "user",
            "userid visitorid customerid clientid memberid reviewerid",
            "user visitor customer uid username",
            required=True,
        ),
        Field("item_id", "item", _ITEM_NAMES, f"{_ITEM_CODES} parentasin", required=True),
        Field(
            "timestamp",
            "time",
            "timestamp timestampms ts eventtime eventtimestamp clicktimestamp unixtime unixreviewtime "
            "datetime createdat occurredat",
            "time date eventdate invoicedate orderdate",
            required=True,
        ),
        Field(
            "event_type",
            "type",
            "eventtype event eventname action behaviortype behavior behaviour",
            f"type {_TYPE_NAMES}",
        ),
        Field("rating", "rating", "rating", "stars overall"),
        _DOMAIN,
        Field("session_id", "session", "sessionid usersession", "session"),
        Field("request_id", "request_id", "requestid"),
        Field("value", "value", "value"),
    ),
)

ITEMS = Kind(
    "items",
    (
        Field("item_id", "item", _ITEM_NAMES, f"{_ITEM_CODES} id", required=True, rare="parentasin"),
        Field("title", "title", "title movietitle", "name productname itemname"),
        Field(
            "categories",
            "categories",
            "categories category genres genre",
            "categoryid class tags",
            rare="categoryl1 productcategory itemcategory categoryname maincategory",
        ),
        _DOMAIN,
        Field("hidden", "hidden", "hidden ishidden"),
        Field("available_from", "available_from", "availablefrom"),
        Field("available_until", "available_until", "availableuntil availableto", "expiresat"),
        Field("vector", "vector", "vector", "embedding"),
    ),
    has_attributes=True,
)

GRAPH = Kind(
    "graph",
    (
        Field("head", "head", "head headid subject", "source", required=True),
        Field("relation", "relation", "relation relationid predicate", required=True),
        Field("tail", "tail", "tail tailid object", "target", required=True),
    ),
)


def items_kind(attribute_keys: Set[str]) -> Kind:
    """ITEMS, without the vague names that are attributes already: an update of `tags` must not replace categories."""

    def narrowed(field: Field) -> Field:
        def kept(names: str) -> str:
            return " ".join(name for name in names.split() if field.required or name not in attribute_keys)

        return replace(field, vague=kept(field.vague), rare=kept(field.rare))

    return replace(ITEMS, fields=tuple(map(narrowed, ITEMS.fields))) if attribute_keys else ITEMS


def plain_name(name: str) -> str:
    """`User ID`, `userId`, `USER_ID` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def known_names(kind: Kind) -> set[str]:
    return {name for field in kind.fields for name in f"{field.usual} {field.vague} {field.rare}".split()}


def given_columns(kind: Kind, settings: ReadingSettings) -> dict[str, str]:
    """The `columns` setting if it is about this kind: an event layout says nothing about an items file."""
    return settings.columns if settings.columns.keys() <= set(COLUMN_KEYS[kind.name]) else {}


def filter_columns(kind: Kind, settings: ReadingSettings) -> dict[str, str]:
    """The columns that the row filter reads, by the names that they get in `RawRows`."""
    conditions = parse_row_filter(settings.row_filter) if kind is EVENTS else []
    return {f"filter {index}": condition.column for index, condition in enumerate(conditions)}


def find_columns(names: Sequence[str], kind: Kind, settings: ReadingSettings) -> dict[str, int]:
    """The index in `names` of each field that is there. A nested value is named by its path."""
    given = given_columns(kind, settings)
    found: dict[str, int] = {}
    for field in kind.fields:
        if given.get(field.key) and (index := locate(names, given[field.key])) is not None:
            found[field.name] = index
    free = {index: plain_name(name) for index, name in enumerate(names) if index not in found.values()}
    # The item comes first, because the other fields may be beside it, in the elements of a list.
    for field in sorted(kind.fields, key=lambda field: field.name != "item_id"):
        nested = _nested_names(field, names, free, found) if kind is EVENTS else []
        if field.key not in given and (index := _by_name(field, names, free, nested)) is not None:
            found[field.name] = index
        if field.name == "item_id" and kind is EVENTS:
            free = _beside_item(names, free, names[found["item_id"]] if "item_id" in found else "")
    if kind is EVENTS:
        found |= _completing(names, free, found, given)
    for name, column in filter_columns(kind, settings).items():
        if (index := locate(names, column)) is not None:
            found[name] = index
    return found


def _by_name(field: Field, names: Sequence[str], free: dict[int, str], nested: list[tuple[int, str]]) -> int | None:
    """`free` has the plain names of the columns that may be used, and `nested` those that count for less."""
    tiers = [field.usual.split(), field.vague.split(), *([name] for name in field.rare.split())]
    top = [[index for index, name in free.items() if name in tier] for tier in tiers]
    deep = [sorted({index for index, name in nested if name in tier}) for tier in tiers]
    # An envelope's `type` gives way to the `event_type` in it.
    searches = top + deep if field.required else chain.from_iterable(zip(top, deep, strict=True))
    likely: list[int] = next(filter(None, searches), [])
    if sorted(free[index] for index in likely) == ["date", "time"]:
        return max(likely, key=free.__getitem__)  # The time. `_completing` adds the date.
    if field.name == "value" and any(ELEMENT in names[index] for index in free):
        likely = [index for index in likely if ELEMENT in names[index]]  # An order's total is not each item's value.
    if len(likely) > 1 and field.name in ("request_id", "value"):
        return None  # They were not asked for, so they cost no event.
    if len(likely) > 1:
        both = " or ".join(repr(names[index]) for index in likely)
        raise ColumnError(f"{field.name} could be {both}; choose with --columns {field.key}=…")
    return likely[0] if likely else None


def _nested_names(
    field: Field, names: Sequence[str], free: dict[int, str], found: dict[str, int]
) -> list[tuple[int, str]]:
    """The nested values that may hold this field of an event, each under the last steps of its path."""
    paths = {index: names[index].split(".") for index in free if "." in names[index]}
    if field.required:  # It may be anywhere, as in `properties.product_id` or `data.product.id`.
        return [(index, plain_name("".join(path[-steps:]))) for index, path in paths.items() for steps in (1, 2)]
    time, item = (names[found[name]].split(".")[:-1] if name in found else [] for name in ("timestamp", "item_id"))
    # The object with the time is the event. The one with the item may be a product, with a `type` of its own.
    return [
        (index, plain_name(key))
        for index, (*above, key) in paths.items()
        if above == time or (above == item and field.name == "event_type" and plain_name(key) != "type")
    ]


def _beside_item(names: Sequence[str], free: dict[int, str], item: str) -> dict[int, str]:
    """The keys in the item's own list count as if they were not nested, and those in other lists not at all."""
    parts = {index: names[index].rpartition(ELEMENT + ".") for index in free}
    return {
        index: plain_name(key) if mark else free[index]
        for index, (path, mark, key) in parts.items()
        if item.startswith(path + mark)
    }


def _completing(
    names: Sequence[str], free: dict[int, str], found: dict[str, int], given: dict[str, str]
) -> dict[str, int]:
    """The columns that complete an event's user, type or time, unless the `columns` setting names that field."""
    unused = {name: index for index, name in free.items() if index not in found.values()}
    more: dict[str, int | None] = {}
    if "user" not in given:
        more[ANONYMOUS_ID] = next((unused[name] for name in _ANONYMOUS_NAMES if name in unused), None)
    if "type" not in given:
        more[SUBTYPE] = next((unused[name] for name in f"{_TYPE_NAMES} type".split() if name in unused), None)
    if "time" not in given and "timestamp" in found:
        # A pair has one stem, as in `order_date` and `order_time`.
        stem, every = re.sub("(date|time)$", "", free[found["timestamp"]]), {name: at for at, name in free.items()}
        if stem != free[found["timestamp"]] and {f"{stem}date", f"{stem}time"} <= every.keys():
            more |= {DATE: every[f"{stem}date"], TIME_OF_DAY: every[f"{stem}time"]}
    elif "timestamp" not in found and "+" in given.get("time", ""):
        date, clock = (locate(names, name.strip()) for name in given["time"].split("+", 1))
        if date is not None and clock is not None:
            more |= {"timestamp": clock, DATE: date, TIME_OF_DAY: clock}
    return {name: index for name, index in more.items() if index is not None}


def missing_fields(found: Container[str], kind: Kind, settings: ReadingSettings) -> list[Field]:
    """The required fields that are not among those found, and that nothing stands in for."""
    has_user = ANONYMOUS_ID in found or (settings.session_as_user and "session_id" in found)
    required = (field for field in kind.fields if field.required and not (has_user and field.name == "user_id"))
    return [field for field in required if field.name not in found]


def require_columns(names: Sequence[str], kind: Kind, settings: ReadingSettings) -> dict[str, int]:
    """`find_columns` for a table, where a column that is absent is absent from every row."""
    found = find_columns(names, kind, settings)
    given = given_columns(kind, settings)
    asked = {field.name: given.get(field.key) for field in kind.fields} | filter_columns(kind, settings)
    for name, column in asked.items():
        if column and name not in found:
            setting = "row_filter" if name.startswith("filter ") else "--columns"
            raise ColumnError(f"there is no column {column!r}; correct {setting}")
    if missing := missing_fields(found, kind, settings):
        flag = ",".join(f"{field.key}=…" for field in missing)
        raise ColumnError(
            f"no column found for {', '.join(field.name for field in missing)}; "
            f"give names, or positions from 1, with --columns {flag}"
        )
    return found


def locate(names: Sequence[str], column: str) -> int | None:
    """The column that a user means by this name or position."""
    if column.isdecimal():
        # A position comes first: in a file without a header, `names` are the first row's values.
        return int(column) - 1 if 1 <= int(column) <= len(names) else None
    matches = [index for index, name in enumerate(names) if name == column] or [
        index for index, name in enumerate(names) if plain_name(name) == plain_name(column)
    ]
    if len(matches) > 1:
        raise ColumnError(f"several columns are called {column!r}; give its position from 1 instead")
    return matches[0] if matches else None
