"""Finding a name's number in a sorted array of hashes. Unlike a dict, it can be mapped from a file as it is."""

import operator
import zlib
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from freshrec.pipeline.data.arrays import Array, look_up

type NamesOf = Callable[[Array], list[str]]
"""Gives the names that these numbers have now."""

_NUMBER = np.uint64(0xFFFFFFFF)
_EMPTY = np.zeros(0, np.uint64)


class Lookup:
    """The numbers of names: those in `keys`, which never changes, and those that were `added` since."""

    def __init__(self, keys: Array = _EMPTY, added: dict[str, int] | None = None) -> None:
        self._keys, self.added = keys, added or {}

    @classmethod
    def of(cls, keys: Array, names_of: NamesOf) -> Lookup:
        """From what `lookup_keys` made. A search finds only the first name of each hash, so the others are added."""
        later = _numbers(keys[1:][(keys[1:] ^ keys[:-1]) <= _NUMBER])
        return cls(keys, dict(zip(names_of(later), later.tolist(), strict=True)))

    def copy(self) -> Lookup:
        return Lookup(self._keys, self.added.copy())

    def find(self, names: Sequence[str], names_of: NamesOf) -> Array:
        """0 for an unknown name. A number whose name has changed is not found by its old one."""
        numbers = look_up(self.added, names)
        if not len(self._keys) or numbers.all():
            return numbers
        found = self._first_from(_hashes(names))
        same = np.fromiter(map(operator.eq, names_of(found), names, strict=True), bool, len(names))
        if "" in names:  # It would match a number that has been freed.
            same &= np.fromiter(map(bool, names), bool, len(names))
        return np.where(same, found, numbers)

    def guess(self, other: Lookup, size: int) -> Array | None:
        """For each of the other's `size` numbers, one of these that probably has its name. None without keys."""
        if not (len(self._keys) and len(other._keys)):
            return None
        guesses = np.full(size, _numbers(self._keys[:1])[0])
        guesses[_numbers(other._keys)] = self._first_from(other._keys & ~_NUMBER)
        return guesses

    def _first_from(self, hashes: Array) -> Array:
        """The number of the first key with each hash, or of any other key if there is none."""
        return _numbers(self._keys.take(self._keys.searchsorted(hashes), mode="clip"))


def lookup_keys(names: Sequence[str], first: int = 0) -> Array:
    """Each name's hash and number in one integer, sorted. The names are numbered from `first`; empty ones get none."""
    numbers = np.fromiter(compress(range(first, first + len(names)), names), np.uint64)
    return np.sort(_hashes(list(filter(None, names))) | numbers)


def _hashes(names: Sequence[str]) -> Array:
    """In the upper 32 bits. A caller's text need not be Unicode."""
    hashes = (zlib.crc32(name.encode(errors="replace")) << 32 for name in names)
    return np.fromiter(hashes, np.uint64, len(names))


def _numbers(keys: Array) -> Array:
    return (keys & _NUMBER).astype(np.int64)
