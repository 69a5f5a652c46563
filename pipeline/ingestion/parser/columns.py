"""Which column holds which field: by the `columns` setting, else by its usual names."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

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


@dataclass(frozen=True)
class Kind:
    name: str
    fields: tuple[Field, ...]
    has_attributes: bool = False
    """Whether the columns that hold no field are kept."""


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
        Field("item_id", "item", _ITEM_NAMES, _ITEM_CODES, required=True),
        Field(
            "timestamp",
            "time",
            "timestamp timestampms ts eventtime eventtimestamp clicktimestamp unixtime unixreviewtime "
            "datetime createdat occurredat",
            "time date eventdate invoicedate orderdate",
            required=True,
        ),
        Field("event_type", "type", "eventtype event eventname action behaviortype behavior behaviour", "type"),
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
        Field("item_id", "item", _ITEM_NAMES, f"{_ITEM_CODES} id", required=True),
        Field("title", "title", "title movietitle", "name productname itemname"),
        Field("categories", "categories", "categories category genres genre", "categoryid class tags"),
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
        vague = [name for name in field.vague.split() if field.required or name not in attribute_keys]
        return replace(field, vague=" ".join(vague))

    return replace(ITEMS, fields=tuple(map(narrowed, ITEMS.fields))) if attribute_keys else ITEMS


def plain_name(name: str) -> str:
    """`User ID`, `userId`, `USER_ID` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().lower())


def given_columns(kind: Kind, settings: ReadingSettings) -> dict[str, str]:
    """The `columns` setting if it is about this kind: an event layout says nothing about an items file."""
    return settings.columns if settings.columns.keys() <= set(COLUMN_KEYS[kind.name]) else {}


def filter_columns(kind: Kind, settings: ReadingSettings) -> dict[str, str]:
    """The columns that the row filter reads, by the names that they get in `RawRows`."""
    conditions = parse_row_filter(settings.row_filter) if kind is EVENTS else []
    return {f"filter {index}": condition.column for index, condition in enumerate(conditions)}


def find_columns(names: Sequence[str], kind: Kind, settings: ReadingSettings) -> dict[str, int]:
    """The index in `names` of each field that is there."""
    given = given_columns(kind, settings)
    found: dict[str, int] = {}
    for field in kind.fields:
        if given.get(field.key) and (index := locate(names, given[field.key])) is not None:
            found[field.name] = index
    free = {index: plain_name(name) for index, name in enumerate(names) if index not in found.values()}
    for field in kind.fields:
        if field.key in given:
            continue
        for choices in (field.usual.split(), field.vague.split()):
            likely = [index for index, name in free.items() if name in choices]
            if len(likely) > 1:
                both = " or ".join(repr(names[index]) for index in likely)
                raise ColumnError(f"{field.name} could be {both}; choose with --columns {field.key}=…")
            if likely:
                found[field.name] = likely[0]
                break
    for name, column in filter_columns(kind, settings).items():
        if (index := locate(names, column)) is not None:
            found[name] = index
    return found


def require_columns(names: Sequence[str], kind: Kind, settings: ReadingSettings) -> dict[str, int]:
    """`find_columns` for a table, where a column that is absent is absent from every row."""
    found = find_columns(names, kind, settings)
    given = given_columns(kind, settings)
    asked = {field.name: given.get(field.key) for field in kind.fields} | filter_columns(kind, settings)
    for name, column in asked.items():
        if column and name not in found:
            setting = "row_filter" if name.startswith("filter ") else "--columns"
            raise ColumnError(f"there is no column {column!r}; correct {setting}")
    missing = [field for field in kind.fields if field.required and field.name not in found]
    if settings.session_as_user and "session_id" in found:
        missing = [field for field in missing if field.name != "user_id"]
    if missing:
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
