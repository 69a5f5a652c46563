"""The shared arrays of a version, with a journal of changed rows.

The journal gives both the delta that a refresh stores and the undo that lets a server drop what it has
folded in, each at a cost that follows the change and not the catalogue.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from freshrec.pipeline.data.arrays import Array, unique
from freshrec.pipeline.data.lookup import Lookup, lookup_keys

type Piece = dict[str, Array]
"""Part of a checkpoint, small enough to store as one chunk."""

PIECE_BYTES = 16 << 20
_NAME_KINDS = ("names", "keys", "free")


class RowTable:
    """A table with a row for each entry of a vocabulary. Rows that were never written are zero."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.data: Array = np.zeros((16, *shape), dtype)
        self._changed = np.zeros(16, bool)
        self._undo: list[tuple[Array, Array | int]] = []
        self._blank = True

    def reserve(self, size: int) -> None:
        if size > len(self.data):
            # Untouched pages of `np.zeros` take no memory, so spare capacity is free.
            data = np.zeros((2 * size, *self.data.shape[1:]), self.data.dtype)
            if not self._blank:
                data[: len(self.data)] = self.data
            self._changed = np.concatenate([self._changed, np.zeros(2 * size - len(self.data), bool)])
            self.data = data

    def write(self, rows: Array, values: Any) -> None:
        first = rows[~self._changed[rows]]
        if len(first):
            old = self.data[first]
            self._undo.append((first, old if old.any() else 0))
            self._changed[first] = True
        self.load(rows, values)

    def load(self, rows: Array, values: Any) -> None:
        """Write past the journal."""
        self._blank = self._blank and not np.any(values)
        self.data[rows] = values

    def filled(self, size: int) -> Array:
        """Row 0, and the others of the first `size` that are not zero."""
        used = np.zeros(1, bool) if self._blank else self.data[:size].reshape(size, -1).any(1)
        used[0] = True
        return np.flatnonzero(used)

    def image(self, size: int) -> Array:
        """The first `size` rows, and spare ones so that a new name need not copy the table. Empty if all are zero."""
        self.reserve(size := size + size // 16 + 1024)
        return self.data[: 0 if self._blank else size]

    def restore(self, image: Array) -> None:
        """Use an image as the data, without a copy. Nothing may have been written before."""
        if len(image):
            self.data, self._changed, self._blank = image, np.zeros(len(image), bool), False

    def changed(self) -> Array:
        return unique(np.concatenate([np.zeros(0, np.int64), *(rows for rows, _ in self._undo)]))

    def settle(self) -> None:
        for rows, _ in self._undo:
            self._changed[rows] = False
        self._undo.clear()

    def swap(self) -> None:
        """Exchange the changed rows with their settled values. A second call brings the changes back."""
        swapped: list[tuple[Array, Array | int]] = [(rows, self.data[rows]) for rows, _ in self._undo]
        for rows, old in self._undo:
            self.data[rows] = old
        self._undo = swapped

    def revert(self) -> None:
        for rows, old in self._undo:
            self.data[rows] = old
        self.settle()


class Vocabulary:
    """Gives each name a row of its own. Row 0 is padding, and a freed row has the empty name."""

    def __init__(self) -> None:
        self.names = [""]
        self.tables: list[RowTable] = []
        self.lookup = Lookup()
        self._free: set[int] = set()
        self._undo: dict[int, str] = {}
        self._settled = 1

    def __len__(self) -> int:
        return len(self.names)

    def find(self, names: Sequence[str]) -> Array:
        """The row of each name; 0 for an unknown one."""
        return self.lookup.find(names, self._names_of)

    def add(self, names: Sequence[str]) -> Array:
        """The rows of these distinct names. New ones take the lowest free rows, in order."""
        rows = self.find(names)
        new = np.flatnonzero(rows == 0)
        if len(new):
            rows[new] = [*sorted(self._free), *range(len(self), len(self) + len(new))][: len(new)]
            self.rename(rows[new].tolist(), [names[place] for place in new.tolist()])
        return rows

    def free(self, rows: Array) -> None:
        self.rename(rows.tolist(), [""] * len(rows))
        for table in self.tables:
            table.write(rows, 0)

    def rename(self, rows: list[int], names: list[str]) -> None:
        if rows == list(range(len(self), len(self) + len(rows))) and all(names):  # As in most snapshots.
            self.lookup.added.update(zip(names, rows, strict=True))
            self.names += names
        else:
            self._rename_each(rows, names)
        for table in self.tables:
            table.reserve(len(self))

    def _rename_each(self, rows: list[int], names: list[str]) -> None:
        self.names.extend([""] * (max(rows, default=0) + 1 - len(self)))
        for row, name in zip(rows, names, strict=True):
            old = self.names[row]
            if row < self._settled:
                self._undo.setdefault(row, old)
            if self.lookup.added.get(old) == row:
                del self.lookup.added[old]
            self.names[row] = name
            if name:
                self.lookup.added[name] = row
                self._free.discard(row)
            else:
                self._free.add(row)

    def _names_of(self, rows: Array) -> list[str]:
        return list(map(self.names.__getitem__, rows.tolist()))

    def image(self) -> Piece:
        free = np.array(sorted(self._free), np.int64)
        return {"names": to_json_array(self.names), "keys": lookup_keys(self.names), "free": free}

    def restore(self, names: Array, keys: Array, free: Array) -> None:
        """Take the contents of an image. No name may have been added before."""
        self.names, self._free = from_json_array(names), set(free.tolist())
        self.lookup = Lookup.of(keys, self._names_of)
        for table in self.tables:
            table.reserve(len(self))

    def changed(self) -> list[int]:
        return [*sorted(self._undo), *range(self._settled, len(self))]

    def settle(self) -> None:
        self._undo.clear()
        self._settled = len(self)

    def revert(self) -> None:
        rows = self.changed()
        self.rename(rows, [self._undo.get(row, "") for row in rows])
        self._free.difference_update(range(self._settled, len(self)))
        del self.names[self._settled :]
        self.settle()


class Tables:
    """One part of a version: vocabularies, their row tables, and small arrays that are stored whole.

    An entry of `whole` is replaced, never changed in place. Row tables may also use the vocabularies of `shared`.
    """

    def __init__(self, shared: Tables | None = None) -> None:
        self.whole: dict[str, Array] = {}
        self._settled: dict[str, Array] = {}
        self._shared: dict[str, Vocabulary] = shared._vocabularies if shared else {}
        self._vocabularies: dict[str, Vocabulary] = {}
        self._rows: dict[str, tuple[Vocabulary, RowTable]] = {}

    def vocabulary(self, name: str) -> Vocabulary:
        return self._shared[name] if name in self._shared else self._vocabularies.setdefault(name, Vocabulary())

    def rows(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, of: str = "items") -> RowTable:
        table, vocabulary = RowTable(shape, dtype), self.vocabulary(of)
        table.reserve(len(vocabulary))
        vocabulary.tables.append(table)
        self._rows[name] = vocabulary, table
        return table

    def settle(self) -> None:
        """Take the present contents as the version that later changes are counted from."""
        self._settled = dict(self.whole)
        for part in self._journals():
            part.settle()

    def revert(self) -> None:
        """Undo every change since `settle`."""
        self.whole.clear()
        self.whole.update(self._settled)
        for part in self._journals():
            part.revert()

    @contextmanager
    def as_settled(self) -> Iterator[None]:
        """Within the block, the arrays and rows read as they did at `settle`. Nothing may be written there."""
        whole = dict(self.whole)
        self.whole.update(self._settled)
        for _, table in self._rows.values():
            table.swap()
        try:
            yield
        finally:
            self.whole.update(whole)
            for _, table in self._rows.values():
                table.swap()

    def finite(self) -> bool:
        changed = (table.data[table.changed()] for _, table in self._rows.values())
        return all(np.isfinite(array).all() for array in (*self.whole.values(), *changed))

    def snapshot(self) -> Iterator[Piece]:
        """All contents."""
        return self._pieces(lambda names: list(range(1, len(names))), lambda names, table: table.filled(len(names)))

    def delta(self) -> Iterator[Piece]:
        """The whole arrays, and the names and rows that have changed since `settle`."""
        return self._pieces(Vocabulary.changed, lambda _, table: table.changed())

    def delta_keys(self) -> set[str]:
        """The keys that even an empty delta has."""
        return {f"whole/{name}" for name in self.whole} | {f"names/{name}" for name in self._vocabularies}

    def snapshot_keys(self) -> set[str]:
        return self.delta_keys() | {f"{kind}/{name}" for name in self._rows for kind in ("rows", "values")}

    def image_keys(self) -> set[str]:
        names = {f"{kind}/{name}" for name in self._vocabularies for kind in _NAME_KINDS}
        return self.delta_keys() | names | {f"values/{name}" for name in self._rows}

    def fits(self, key: str, array: Array) -> bool:
        """Whether a stored array has the type and, for rows, the width that its place here has."""
        kind, name = key.split("/", 1)
        if kind == "values":
            data = self._rows[name][1].data
            return (array.dtype, array.shape[1:]) == (data.dtype, data.shape[1:])
        return kind != "whole" or array.dtype == self.whole[name].dtype

    def apply(self, piece: Piece) -> None:
        """Take in one piece of a stored checkpoint. Call `settle` after the last."""
        for key in sorted(piece, key=lambda key: not key.startswith("names/")):
            kind, name = key.split("/", 1)
            if kind == "whole":
                self.whole[name] = piece[key]
            elif kind == "names":
                self._vocabularies[name].rename(*from_json_array(piece[key]))
            elif kind == "values":
                self._rows[name][1].load(piece[f"rows/{name}"], piece[key])

    def image(self) -> Piece:
        """All contents as they lie in memory, so that `restore` has next to nothing to do."""
        image = {f"whole/{name}": array for name, array in self.whole.items()}
        for name, vocabulary in self._vocabularies.items():
            image |= {f"{kind}/{name}": array for kind, array in vocabulary.image().items()}
        return image | {f"values/{name}": table.image(len(names)) for name, (names, table) in self._rows.items()}

    def restore(self, image: Piece) -> None:
        """Fill new tables from an image, whose arrays they go on using. Raises ValueError if it is of other tables."""
        if image.keys() != self.image_keys() or not all(self.fits(key, array) for key, array in image.items()):
            raise ValueError("it has other tensors")
        self.whole.update({name: image[f"whole/{name}"].copy() for name in self.whole})
        for name, (_, table) in self._rows.items():
            table.restore(image[f"values/{name}"])
        for name, vocabulary in self._vocabularies.items():
            vocabulary.restore(*(image[f"{kind}/{name}"] for kind in _NAME_KINDS))

    def _journals(self) -> list[RowTable | Vocabulary]:
        return [*(table for _, table in self._rows.values()), *self._vocabularies.values()]

    def _pieces(
        self, named: Callable[[Vocabulary], list[int]], written: Callable[[Vocabulary, RowTable], Array]
    ) -> Iterator[Piece]:
        yield {f"whole/{name}": np.ascontiguousarray(array) for name, array in self.whole.items()}
        for name, vocabulary in self._vocabularies.items():
            numbers = named(vocabulary)
            yield {f"names/{name}": to_json_array((numbers, [vocabulary.names[row] for row in numbers]))}
        for name, (vocabulary, table) in self._rows.items():
            rows, step = written(vocabulary, table), PIECE_BYTES // table.data[0].nbytes
            for start in range(0, len(rows), step):
                part = rows[start : start + step]
                yield {f"rows/{name}": part.astype(np.int32), f"values/{name}": table.data[part]}


class Prefixed:
    """The entries of a `Tables.whole` whose names start alike, so that one class can be stored twice."""

    def __init__(self, whole: dict[str, Array], prefix: str) -> None:
        self._whole, self._prefix = whole, prefix

    def __getitem__(self, name: str) -> Array:
        return self._whole[self._prefix + name]

    def __setitem__(self, name: str, array: Array) -> None:
        self._whole[self._prefix + name] = array

    def update(self, arrays: dict[str, Array]) -> None:
        self._whole |= {self._prefix + name: array for name, array in arrays.items()}


def to_json_array(value: object) -> Array:
    """A value as the bytes of its JSON, because a checkpoint holds only arrays."""
    return np.frombuffer(msgspec.json.encode(value), np.uint8)


def from_json_array(array: Array) -> Any:
    return msgspec.json.decode(np.ascontiguousarray(array).data)
