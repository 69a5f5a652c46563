"""What the catalogue says of each item, as TF-IDF terms and as a vector. It is kept up to date item by item."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from freshrec.pipeline.data.arrays import Array, Ragged, distinct, rank_in_run, unique
from freshrec.pipeline.data.catalogue import cached
from freshrec.pipeline.data.kernels import Floats1, Ints2, Longs1, kernel, longs
from freshrec.pipeline.data.schemas import VECTOR
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.signals import terms
from freshrec.pipeline.signals.trend import Trend

FIELDS = frozendict(words=24, tags=12, buckets=terms.BANDS)
"""The most terms that an item has in each field."""
UNUSED = -1
"""The revision of a version that was fitted without content. Its lists stay as they are until the next refresh."""
COMMON = 0.9
"""A term that a larger share of the items has says nothing of them."""
_POSTINGS, _NEWEST = 32, 2048
_ITEMS_AT_ONCE = 50_000
_EVER = np.iinfo(np.int64).max


class Terms(NamedTuple):
    """Sparse vectors. Number i has the terms and weights from `offsets[i]` until `offsets[i + 1]`."""

    offsets: Array
    terms: Array
    weights: Array


class Inverted(NamedTuple):
    """Some items' vectors by term. The places and weights of `terms[i]`, which ascend, start at `offsets[i]`."""

    terms: Array
    offsets: Array
    places: Array
    weights: Array


class _Derived:
    """What follows from the items' terms, and holds while `counts` is the content's own array."""

    def __init__(self, counts: Array, frequency: Array) -> None:
        self.counts, self._frequency, self.used = counts, frequency, np.flatnonzero(counts)
        self.inverted: dict[bytes, Inverted] = {}

    @cached_property
    def rarity(self) -> Array:
        """By term. A term of one item, such as a serial number, matches nothing. One of nearly all matches anything."""
        frequency, count = self._frequency, self.counts.max()
        usable = (frequency > 1) & (frequency <= COMMON * count)
        rarity: Array = np.log(np.float32(count + 1) / np.maximum(frequency, 1, dtype=np.float32)) * usable
        return rarity


class Content:
    """False while no item has a term."""

    def __init__(self, tables: Tables, trend: Trend) -> None:
        self._trend = trend
        self.items, self.terms, self._whole = tables.vocabulary("items"), tables.vocabulary("terms"), tables.whole
        self._fields = {name: tables.rows(f"content.{name}", (width,), np.int32) for name, width in FIELDS.items()}
        self._vectors = tables.rows("content.vectors", (terms.VECTOR_WIDTH,), np.float16)
        self._offered = tables.rows("content.offered", (2,), np.int64)  # From and until when; zeros if never.
        self._listed = tables.rows("content.listed", (), np.int64)  # Since when an undated item is known to be there.
        self._frequency = tables.rows("content.frequency", (), np.int32, of="terms")
        self.postings = tables.rows("content.postings", (_POSTINGS,), np.int32, of="terms")
        """For each term, the items that were given it last. Some may have lost it since."""
        self._derived: _Derived | None = None
        self._whole |= {
            "content.revision": np.zeros(1, np.int64),
            "content.newest": np.zeros(0, np.int64),
            "content.counts": np.zeros(len(FIELDS), np.int64),  # The items that have terms in each field.
            "content.widths": np.zeros(len(FIELDS), np.int64),  # The most terms that any has had.
            "content.vector_sum": np.zeros(terms.VECTOR_WIDTH),
        }

    def __bool__(self) -> bool:
        return len(self._current().used) > 0

    @property
    def revision(self) -> int:
        """The catalogue's revision that it has reached."""
        return int(self._whole["content.revision"][0])

    @property
    def fields(self) -> list[str]:
        """Those in which some item has a term."""
        return [name for name, count in zip(FIELDS, self._whole["content.counts"].tolist(), strict=True) if count]

    def offered(self, items: Array, moment: int) -> Array:
        """Whether each item is in the catalogue, not hidden, and available at that moment."""
        span = self._offered.data.take(items, 0)
        offered: Array = (span[..., 0] <= moment) & (moment < span[..., 1])
        return offered

    def offered_from(self) -> Array:
        """By row, the start of the item's availability: negative if it has no date, and 0 if it is never on offer."""
        return self._offered.data[: len(self.items), 0]

    def listed_since(self) -> Array:
        """By row, when a refresh took in an item with no first date; 0 if none has."""
        return self._listed.data[: len(self.items)]

    def rarest_categories(self, items: Array) -> Array:
        """The term of each item's rarest category, of those that it shares with some items but not all; 0 for none."""
        tags, prefix = self._fields["tags"].data.take(items, 0), terms.category_tag("")
        used, place = distinct(tags, len(self.terms))
        frequency, is_category = self._frequency.data[used], [self.terms.names[one].startswith(prefix) for one in used]
        usable = (
            np.array(is_category, bool) & (frequency > 1) & (frequency <= COMMON * self._whole["content.counts"].max())
        )
        best = np.arange(len(items)), np.where(usable, frequency, np.inf)[place].argmin(1)
        rarest: Array = tags[best] * usable[place[best]]
        return rarest

    def with_tag(self, term: int) -> Array:
        """By row, whether the item has this tag. None has term 0."""
        tags = self._fields["tags"].data[: len(self.items)]
        found = np.zeros(len(tags), bool)
        if term:
            found[np.flatnonzero(tags == term) // tags.shape[1]] = True
        return found

    def offered_until(self, items: Array) -> Array:
        """The end of each item's availability; 0 if it is hidden, or not in the catalogue."""
        until: Array = self._offered.data[items, 1]
        return until

    def was_offered(self, items: Array, moment: int) -> Array:
        """`offered` for a past moment. An item without a first date counts only from when it was taken in."""
        offered: Array = self.offered(items, moment) & (self._listed.data.take(items) <= moment)
        return offered

    @property
    def newest(self) -> Array:
        """The items that were last put on offer while no one had liked them."""
        return self._whole["content.newest"]

    def describes(self, items: Array) -> Array:
        """Whether each item has a term that it shares with another."""
        return np.diff(self.weighted(items.ravel()).offsets).reshape(*items.shape, len(self.fields)).any(-1)

    def shares(self, names: list[str]) -> Array:
        """The share of the items that have each of these terms."""
        shares: Array = self._frequency.data[self.terms.find(names)] / max(self._whole["content.counts"].max(), 1)
        return shares

    def weighted(self, items: Array) -> Terms:
        """A vector for each item and each of `fields`: its TF-IDF there, which has length 1."""
        derived, (words, tags, buckets) = self._current(), self._fields.values()
        return Terms(*_weighted(longs(items), words.data, tags.data, buckets.data, derived.used, derived.rarity))

    def inverted(self, items: Array) -> Inverted:
        """`weighted` by term, for items that are compared again and again."""

        def make() -> Inverted:
            found = self.weighted(items)
            places = np.repeat(np.arange(len(items), dtype=np.int32), np.diff(found.offsets[:: len(self.fields)]))
            order = np.sort(found.terms.astype(np.int64) << 32 | np.arange(len(places))) & 0xFFFFFFFF
            starts = np.flatnonzero(np.diff(ordered := found.terms[order], prepend=0))
            return Inverted(ordered[starts], np.append(starts, len(order)), places[order], found.weights[order])

        return cached(self._current().inverted, items.tobytes(), make)

    def _current(self) -> _Derived:
        counts = self._whole["content.counts"]  # Each change of a term replaces it.
        if self._derived is None or self._derived.counts is not counts:
            self._derived = _Derived(counts, self._frequency.data[: len(self.terms)])
        return self._derived

    def vectors(self, items: Array) -> Array:
        """[..., VECTOR_WIDTH], centred and of length 1; zeros for an item without a vector."""
        given = self._fields["buckets"].data[items, :1] > 0
        return terms.normalised((self._vectors.data.take(items, 0).astype(np.float32) - self._mean()) * given)

    def describe(self, changed: pl.DataFrame, revision: int, moment: int = 0) -> Array:
        """Take in these distinct catalogue items as of an event time, and return their rows, which may be new."""
        rows = [self._describe(part, moment) for part in changed.iter_slices(_ITEMS_AT_ONCE)]
        self._whole["content.revision"] = np.array([revision])
        return np.concatenate([np.zeros(0, np.int64), *rows])

    def forget(self, rows: Array) -> None:
        """Call this before the rows of items are freed."""
        self._whole["content.newest"] = self.newest[~np.isin(self.newest, rows)]
        self._set_vectors(rows, np.zeros((len(rows), terms.VECTOR_WIDTH), np.float32))
        for field, width in FIELDS.items():
            self._set_terms(field, rows, np.zeros((len(rows), width), np.int32))

    def _describe(self, items: pl.DataFrame, moment: int) -> Array:
        rows = self.items.add(items["item_id"].to_list())
        span = pl.col("available_from").fill_null(-_EVER), pl.col("available_until").fill_null(_EVER)
        offered = items.select(span).to_numpy() * ~items["hidden"].to_numpy()[:, None]
        differs = (offered != self._offered.data[rows]).any(1)
        self._offered.write(rows[differs], offered[differs])
        self._listed.write(rows[differs], moment * (offered[differs, 0] == -_EVER))
        newest = np.concatenate([self.newest[~np.isin(self.newest, rows[differs])], rows[differs]])
        waiting = ~self._trend.known(newest) & (self.offered_until(newest) > self._trend.clock)
        self._whole["content.newest"] = newest[waiting][-_NEWEST:]
        self._set_terms("words", rows, self._numbered(terms.words(items), FIELDS["words"]))
        self._set_terms("tags", rows, self._numbered(terms.tags(items), FIELDS["tags"]))
        if VECTOR in items or "buckets" in self.fields:
            self._set_vectors(
                rows, terms.unit_vectors(items.get_column(VECTOR, default=items["title"].clear(len(rows))))
            )
        return rows

    def _set_vectors(self, rows: Array, vectors: Array) -> None:
        new, old = vectors.astype(np.float16), self._vectors.data[rows]
        differs = (new != old).any(1)
        rows, new, old = rows[differs], new[differs], old[differs]
        self._vectors.write(rows, new)
        self._whole["content.vector_sum"] = self._whole["content.vector_sum"] + (new.astype(float) - old).sum(0)
        given, numbers = new.any(1), np.zeros((len(rows), terms.BANDS), np.int32)
        if given.any():
            centred = new[given] - self._mean(int(given.sum() - old.any(1).sum()))
            numbers[given] = self._numbered(terms.buckets(centred), terms.BANDS)
        self._set_terms("buckets", rows, numbers)

    def _mean(self, added: int = 0) -> Array:
        """Embeddings often share a large part, which says nothing of any item. The mean of only a few is held back."""
        mean: Array = self._whole["content.vector_sum"] / (self._whole["content.counts"][-1] + added + 1)
        return mean.astype(np.float32)

    def _numbered(self, lists: pl.Series, width: int) -> Array:
        """[n, width]: the rows of each item's first distinct terms."""
        lists = lists.list.unique(maintain_order=True).list.head(width)
        flat = lists.filter(lists.list.len() > 0).explode().cast(pl.String)
        names = flat.unique(maintain_order=True)
        numbers = flat.replace_strict(names, pl.Series(self.terms.add(names.to_list())), return_dtype=pl.Int32)
        ragged = Ragged.from_lengths(lists.list.len().to_numpy(), numbers.cast(pl.Int32).to_numpy())
        return ragged.padded(np.arange(len(lists)), width)[0]

    def _set_terms(self, field: str, rows: Array, new: Array) -> None:
        table, here = self._fields[field], np.array(list(FIELDS)) == field
        differs = (new != table.data[rows]).any(1)
        if not differs.any():
            return
        rows, new, old = rows[differs], new[differs], table.data[rows[differs]]
        table.write(rows, new)
        touched = unique(np.concatenate([old[old > 0], new[new > 0]])).astype(np.int64)
        added, lost = (np.bincount(np.searchsorted(touched, one[one > 0]), None, len(touched)) for one in (new, old))
        self._frequency.write(touched, self._frequency.data[touched] + added - lost)
        self._whole |= {
            "content.counts": self._whole["content.counts"] + here * (new.any(1).sum() - old.any(1).sum()),
            "content.widths": np.maximum(self._whole["content.widths"], here * new.any(0).sum()),
        }
        self._post(np.repeat(rows, (new > 0).sum(1)), new[new > 0])

    def _post(self, items: Array, numbers: Array) -> None:
        """Put each item at the front of its term's postings, unless it is there already."""
        order = len(numbers) - 1 - np.argsort(numbers[::-1], kind="stable")
        order = order[rank_in_run(numbers[order]) < _POSTINGS]
        order = order[(self.postings.data[numbers[order]] != items[order, None]).all(1)]
        posted, lengths = np.unique(numbers[order].astype(np.int64), return_counts=True)
        new = Ragged.from_lengths(lengths, items[order]).padded(np.arange(len(posted)), _POSTINGS)[0]
        places = np.arange(_POSTINGS)
        source = np.where(places < lengths[:, None], places, _POSTINGS + places - lengths[:, None])
        self.postings.write(posted, np.take_along_axis(np.hstack([new, self.postings.data[posted]]), source, 1))


@kernel
def _weighted(
    items: Longs1, words: Ints2, tags: Ints2, buckets: Ints2, used: Longs1, rarity: Floats1
) -> tuple[Array, Array, Array]:
    fields, most = (words, tags, buckets), words.shape[1] + tags.shape[1] + buckets.shape[1]
    offsets, count = np.zeros(len(items) * len(used) + 1, np.int64), 0
    terms, weights = np.empty(len(items) * most, np.int32), np.empty(len(items) * most, np.float32)
    for n in range(len(items)):
        for place in range(len(used)):
            first, squares = count, np.float32(0)
            for term in fields[used[place]][items[n]]:
                if not term:
                    break
                terms[count], weights[count] = term, rarity[term]
                squares += rarity[term] ** 2
                count += rarity[term] > 0
            for own in range(first, count):
                weights[own] /= np.sqrt(squares)
            offsets[n * len(used) + place + 1] = count
    return offsets, terms[:count], weights[:count]
