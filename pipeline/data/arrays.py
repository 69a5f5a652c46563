"""Ragged rows, stable hashing and grouping: the array operations that the core is batched with."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges [start, start + length), one after another."""
    ends = np.cumsum(lengths)
    positions: Array = np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1] if len(ends) else 0)
    return positions


def rank_in_run(keys: Array) -> Array:
    """0, 1, 2, ... within each run of equal keys."""
    positions = np.arange(len(keys))
    opens = np.ones(len(keys), bool)
    opens[1:] = keys[1:] != keys[:-1]
    rank: Array = positions - np.maximum.accumulate(np.where(opens, positions, 0))
    return rank


def unique(values: Array) -> Array:
    """`np.unique` by sorting. numpy's own hashes, which takes ten times as long on a million integers."""
    ordered = np.sort(values, axis=None)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def representatives(keys: Array, bound: int) -> Array:
    """For each key in [0, bound), the position of one entry with that key. Linear time, with no sort."""
    scratch = np.empty(bound, np.int32)
    scratch[keys] = np.arange(len(keys), dtype=np.int32)
    return scratch.take(keys)


def distinct(keys: Array, bound: int) -> tuple[Array, Array]:
    """Like `np.unique(keys, return_inverse=True)` for keys in [0, bound), in linear time and no set order."""
    flat = keys.ravel()
    chosen = representatives(flat, bound)
    is_chosen = chosen == np.arange(len(flat), dtype=np.int32)
    return flat[is_chosen], (np.cumsum(is_chosen) - 1).take(chosen).reshape(keys.shape)


def top(scores: Array, n: int) -> Array:
    """The places of the `n` largest scores along the last axis, in no set order."""
    if n >= scores.shape[-1]:
        return np.broadcast_to(np.arange(scores.shape[-1]), scores.shape)
    return np.argpartition(-scores, n, axis=-1)[..., :n]


def descending(scores: Array) -> Array:
    """32-bit integers that ascend as the scores descend, to be packed into one sort key with others."""
    bits = scores.astype(np.float32).view(np.int32).astype(np.int64)
    keys: Array = np.where(bits < 0, bits & 0x7FFFFFFF, -bits)
    return keys


def member(items: Array, sets: Array) -> Array:
    """Whether each of `items` [Q, n] is in the same row of `sets` [Q, m]."""
    rows = np.arange(len(items), dtype=np.int64)[:, None] << 32
    keys, wanted = (np.sort(sets, 1) + rows).ravel(), items + rows
    found: Array = keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted
    return found


def look_up(numbers: dict[str, int], names: Sequence[str]) -> Array:
    """0 for a name that has no number."""
    return np.fromiter(map(numbers.get, names, repeat(0)), np.int64, len(names))


def hash_text(texts: Iterable[str]) -> Array:
    """The same in every process and release, unlike `hash`."""
    return np.fromiter((zlib.crc32(text.encode()) for text in texts), np.uint64)


def draw(*keys: Array | int) -> Array:
    """A number in [0, 1) that depends on the keys alone (the SplitMix64 finaliser), for stable samples."""
    state: Array = np.zeros(1, np.uint64)
    for key in keys:
        state = state + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return (state >> np.uint64(11)) / float(1 << 53)


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    values: Array

    @classmethod
    def from_lengths(cls, lengths: Array, values: Array) -> Self:
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values)

    @classmethod
    def from_owners(cls, owners: Array, values: Array, rows: int) -> Self:
        """`owners` ascends, and gives the row of each value."""
        return cls.from_lengths(np.bincount(owners, minlength=rows), values)

    @classmethod
    def from_blobs(cls, blobs: Sequence[bytes], dtype: np.dtype[Any]) -> Self:
        lengths = np.fromiter(map(len, blobs), np.int64, len(blobs)) // dtype.itemsize
        return cls.from_lengths(lengths, np.frombuffer(bytearray().join(blobs), dtype))

    def to_blobs(self) -> list[bytes]:
        data = self.values.tobytes()
        return [data[a:b] for a, b in pairwise((self.offsets * self.values.dtype.itemsize).tolist())]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths)

    def take(self, rows: Array) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return self.from_lengths(lengths, self.values.take(spans(starts, lengths)))

    def where(self, keep: Array) -> Self:
        return self.from_owners(self.owners[keep], self.values.compress(keep), len(self))

    def followed_by(self, other: Ragged) -> Self:
        return self.from_lengths(
            np.concatenate([self.lengths, other.lengths]), concatenate([self.values, other.values])
        )

    def replaced(self, rows: Array, other: Ragged) -> Self:
        """A copy in which `rows` are the rows of `other`."""
        source = np.arange(len(self))
        source[rows] = len(self) + np.arange(len(rows))
        return self.followed_by(other).take(source)

    def padded(self, rows: Array, least: int = 0) -> tuple[Array, Array]:
        """These rows as a matrix at least `least` wide, zero past each row's end, and the mask of real values."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        mask = np.arange(max(least, lengths.max(initial=0))) < lengths[:, None]
        matrix = np.zeros(mask.shape, self.values.dtype)
        np.put(matrix, np.flatnonzero(mask), self.values.take(spans(starts, lengths)))
        return matrix, mask


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    """`np.concatenate` as raw bytes: numpy copies records field by field, many times slower."""
    dtype = parts[0].dtype
    return np.concatenate([part.view(f"V{dtype.itemsize}") for part in parts], axis).view(dtype)
