"""The catalogue in memory, with cached masks of the items that meet a condition."""

from collections.abc import Callable, Sequence
from functools import cached_property
from io import BytesIO
from itertools import count, pairwise

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.attributes import ATTRIBUTE_DTYPES, FLAG_WORDS, AttributeType
from freshrec.pipeline.data.conditions import Condition, Params, item_columns, named_params
from freshrec.pipeline.data.lookup import Lookup, lookup_keys
from freshrec.pipeline.data.schemas import ITEM_SCHEMA, VECTOR
from freshrec.pipeline.data.tables import Piece, Vocabulary, from_json_array, to_json_array
from freshrec.pipeline.errors import FreshrecError

_MASKS_KEPT = 64
_MOST_PIECES = 64
_STANDARD_TYPES: dict[str, AttributeType] = {
    "item_id": "text",
    "title": "text",
    "categories": "list",
    "domain": "text",
    "available_from": "time",
    "available_until": "time",
}


class Catalogue:
    """What is known of items apart from their events. Entry 0 stands for every item that is not listed.

    `items` has the standard columns, then the attributes by name, then `vector` if any item has one.
    If the catalogue is `whole`, an item that is not listed is never shown.
    """

    def __init__(self, items: pl.DataFrame | None = None, revision: int = 0, *, whole: bool = False) -> None:
        self.items = pl.DataFrame(schema=ITEM_SCHEMA) if items is None else items
        self.revision, self.whole = revision, whole
        self._matches: dict[object, tuple[pl.Expr, Array]] = {}
        self._showable: dict[object, Array] = {}

    def updated(self, changed: pl.DataFrame, revision: int, *, whole: bool = False) -> Catalogue:
        """A copy in which every item keeps its entry. This one is not touched, so it can serve meanwhile."""
        entries, size = self.entries(changed["item_id"].to_list()), len(self.items)
        new = changed["item_id"].filter(entries == 0).to_list()
        entries[entries == 0] = size + 1 + np.arange(len(new))
        source = np.arange(size + len(new))
        source[entries - 1] = size + np.arange(len(changed))
        items = _take(_stacked(self.items, changed), source)
        empty = [column.name for column in items if column.null_count() == len(items)]
        other = Catalogue(items.drop(name for name in empty if name not in ITEM_SCHEMA), revision, whole=whole)
        other._entries = self._entries.copy() if new else self._entries
        other._entries.added.update(zip(new, count(size + 1)))
        if other.items.schema != self.items.schema:
            return other
        # Matching text is slow for a large catalogue, so only the changed rows are matched again.
        changed = other.items[entries - 1] if changed.schema != other.items.schema else changed
        for key, (condition, mask) in list(self._matches.items()):
            mask = np.pad(mask, (0, len(new)))
            mask[entries] = _holds(changed, condition)
            other._matches[key] = condition, mask
        return other

    def image(self) -> Piece:
        """Arrays from which `from_image` makes this catalogue again."""
        self.items.rechunk().write_ipc(items := BytesIO(), record_batch_size=max(1, len(self.items)))
        return {
            "items": np.frombuffer(items.getbuffer(), np.uint8),
            "keys": lookup_keys(self.items["item_id"].to_list(), 1),
            "state": to_json_array((self.revision, self.whole)),
        }

    @classmethod
    def from_image(cls, image: Piece) -> Catalogue:
        revision, whole = from_json_array(image["state"])
        catalogue = cls(pl.read_ipc(image["items"].tobytes()), revision, whole=whole)
        catalogue._entries = Lookup.of(image["keys"], catalogue._ids_of)
        return catalogue

    @cached_property
    def attributes(self) -> dict[str, AttributeType]:
        """The type of each column but the standard ones and `vector`."""
        types = {dtype: name for name, dtype in ATTRIBUTE_DTYPES.items()}
        return {name: types[self.items.schema[name]] for name in _attribute_names(self.items)}

    @property
    def types(self) -> dict[str, AttributeType]:
        """The type of each column that a request may name."""
        return _STANDARD_TYPES | self.attributes

    def column(self, name: str) -> tuple[pl.Expr, AttributeType]:
        """A column that a request may name, in any letter case and with any separators, and its type."""
        types = self.types
        if (found := ({"category": "categories"} | {_plain(one): one for one in types}).get(_plain(name))) is None:
            raise FreshrecError(f"The catalogue has no column {name!r}. It has {', '.join(types)}.")
        return pl.nth(self.items.columns.index(found)).cast(ATTRIBUTE_DTYPES[types[found]]), types[found]

    def values(self, name: str, entries: Array) -> pl.Series:
        """A column's values for these entries; null for entry 0."""
        expression = self.column(name)[0]
        return self.items.select(expression.gather(pl.Series(entries - 1).replace(-1, None))).to_series()

    def condition(self, text: str, params: Params, item: str | None) -> Condition:
        """The condition with its values. `item` is the one that `item.` stands for."""
        params = named_params(text, params)
        if item is None:
            return Condition(text, params, None)
        own = {name: self.values(name, self.entries([item])).to_list()[0] for name in item_columns(text)}
        return Condition(text, params, frozendict({n: tuple(v) if isinstance(v, list) else v for n, v in own.items()}))

    def meeting(self, condition: Condition) -> Array:
        """By entry, whether the condition is true. For an item that is not listed, every column is null."""
        try:
            return self._matching(condition, lambda: condition.expression(self.column))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            cause = str(error).partition("\n")[0][:200]
            raise FreshrecError(f"Cannot apply the condition {condition.text[:200]!r}: {cause}.") from None

    def has_cached(self, condition: Condition) -> bool:
        return condition in self._matches

    def lacking(self, column: str, values: list[object]) -> Array:
        """By entry, whether the item has none of these values in the column."""
        expression, kind = self.column(column)
        given = pl.Series(values, dtype=pl.String if kind == "list" else ATTRIBUTE_DTYPES[kind]).implode()
        has = expression.list.eval(pl.element().is_in(given)).list.any() if kind == "list" else expression.is_in(given)
        return np.concatenate([[True], ~_holds(self.items, has)])

    def entries(self, ids: Sequence[str]) -> Array:
        return self._entries.find(ids, self._ids_of)

    def line_up(self, vocabulary: Vocabulary) -> Array:
        """The entry of each row. Where both came from images, pairing their hashes is far quicker than `entries`."""
        names = vocabulary.names
        if (entries := self._entries.guess(vocabulary.lookup, len(names))) is None:
            return self.entries(names)
        wrong = (self.items["item_id"].gather(entries - 1) != pl.Series(names, dtype=pl.String)).arg_true().to_list()
        entries[wrong] = self.entries([names[row] for row in wrong])
        return entries

    def titles(self, ids: list[str]) -> list[str | None]:
        titles = self.items["title"]
        return [titles[entry - 1] if entry else None for entry in self.entries(ids).tolist()]

    @cached_property
    def category(self) -> Array:
        """By entry, a number for the item's first category; 0 for none."""
        return self.categories_among(np.arange(len(self.items) + 1))

    def categories_among(self, entries: Array) -> Array:
        """Category numbers for these entries. They can be compared only with others from the same call."""
        numbers, listed = np.zeros(entries.shape, np.int64), entries > 0
        first = self.items["categories"].gather(entries[listed] - 1).list.first()
        numbers[listed] = first.rank("dense").fill_null(0).to_numpy()
        return numbers

    @cached_property
    def has_domain(self) -> Array:
        return np.append(False, self.items["domain"].is_not_null().to_numpy())

    def in_domain(self, domain: str) -> Array:
        return self._matching(("domain", domain), lambda: pl.col("domain") == domain)

    def in_category(self, category: str) -> Array:
        def condition() -> pl.Expr:
            named = pl.element().str.to_lowercase() == category.lower()
            return pl.col("categories").list.eval(named).list.any()

        return self._matching(("category", category.lower()), condition)

    def period(self, moment: int) -> int:
        """A number that is the same for two moments if no item comes or goes between them."""
        return int(np.searchsorted(self._changes, moment, side="right"))

    def showable(self, categories: tuple[str, ...], period: int) -> Array:
        """By entry: not hidden, in stock, available in that period, and in one of the categories if any are given."""

        def make() -> Array:
            if categories:
                wanted: Array = np.logical_or.reduce([self.in_category(name) for name in categories])
                wanted &= self.showable((), period)
                return wanted
            moment = self._changes[period - 1] if period else np.iinfo(np.int64).min
            begun, ended = pl.col("available_from") <= moment, pl.col("available_until") <= moment
            shown = ~pl.col("hidden") & begun.fill_null(True) & ~ended.fill_null(False)
            if stock := next((name for name in self.attributes if _plain(name) == "instock"), None):
                # The column is text if any of its values is no flag and no number.
                word = pl.col(stock).cast(pl.String) if self.attributes[stock] != "list" else pl.col(stock).list.first()
                left = word.str.to_lowercase().replace(FLAG_WORDS).cast(pl.Float64, strict=False)
                shown &= (left > 0).fill_null(True)
            return np.append(not self.whole, _holds(self.items, shown))

        return cached(self._showable, (categories, period), make)

    def _matching(self, key: object, condition: Callable[[], pl.Expr]) -> Array:
        def make() -> tuple[pl.Expr, Array]:
            expression = condition()
            return expression, np.concatenate([_holds(rows, expression) for rows in (self.items.clear(1), self.items)])

        return cached(self._matches, key, make)[1]

    @cached_property
    def _changes(self) -> Array:
        """The moments at which some item comes or goes."""
        return pl.concat([self.items["available_from"], self.items["available_until"]]).drop_nulls().sort().to_numpy()

    @cached_property
    def _entries(self) -> Lookup:
        return Lookup(added=dict(zip(self.items["item_id"].to_list(), count(1))))

    def _ids_of(self, entries: Array) -> list[str]:
        return self.items["item_id"].gather(entries - 1).to_list()


def cached[Key, Value](cache: dict[Key, Value], key: Key, make: Callable[[], Value]) -> Value:
    """The cached value, made if it is missing. Requests choose the keys, so the least recently used are dropped."""
    value = cache.pop(key) if key in cache else make()
    if len(cache) >= _MASKS_KEPT:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


def _attribute_names(items: pl.DataFrame) -> list[str]:
    return sorted(set(items.columns) - {*ITEM_SCHEMA, VECTOR})


def _stacked(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The rows of both, with the columns of both in the new rows' types."""
    if old.schema == new.schema:
        return pl.concat([old, new])
    retyped = [name for name in _attribute_names(new) if old.schema.get(name, new.schema[name]) != new.schema[name]]
    old = old.with_columns(_converted(old[name], new.schema[name]) for name in retyped)
    both = pl.concat([old, new], how="diagonal")
    return both.select(*ITEM_SCHEMA, *_attribute_names(both), *([VECTOR] if VECTOR in both else []))


def _converted(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Anything can become text or a list. No more is needed: `read_items` gives a retyped attribute's items again."""
    text = values.list.join("|") if values.dtype == pl.List else values.cast(pl.String)
    if dtype == pl.List:
        return text.str.split("|")
    return text if dtype == pl.String else text.clear(len(text)).cast(dtype)


def _take(frame: pl.DataFrame, rows: Array) -> pl.DataFrame:
    """These rows of the frame. Long runs are sliced without a copy, unless that would leave too many chunks."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    if not 0 < len(starts) <= _MOST_PIECES - frame.n_chunks():
        return frame[rows].rechunk()
    runs = pairwise([*starts.tolist(), len(rows)])
    return pl.concat(frame.slice(int(rows[start]), end - start) for start, end in runs)


def _holds(items: pl.DataFrame, condition: pl.Expr) -> Array:
    """As a new column, because a condition that names none would not give a value for each row."""
    return items.with_columns(condition.fill_null(False).alias("")).get_column("").to_numpy()


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
