"""Loops that numba compiles, for the steps of ranking where many small array calls would cost more than the sums.

A kernel is compiled when its module is imported, for the types in its annotations, so no request waits for that.
The machine code is kept on disk until the kernel's own file or this one changes. So a kernel may use helpers and
constants of those two files, and units of time, but nothing else. It checks no index.
"""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from inspect import get_annotations
from pathlib import Path
from typing import Annotated, Any, cast

import numba
import numpy as np

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.data.timelines import EVENT

_EVENT = EVENT[["time", "item", "weight"]]  # numba cannot read a record that has a half-precision field.


def _array(dtype: Any, dimensions: int, layout: str = "C", *, readonly: bool = True) -> Any:
    return numba.types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, layout, readonly, aligned=True)


# The number is that of the axes. All are contiguous, and only `Out` may be written to.
type Floats1 = Annotated[Array, _array(np.float32, 1)]
type Floats2 = Annotated[Array, _array(np.float32, 2)]
type Floats3 = Annotated[Array, _array(np.float32, 3)]
type Doubles1 = Annotated[Array, _array(np.float64, 1)]
type Ints1 = Annotated[Array, _array(np.int32, 1)]
type Ints2 = Annotated[Array, _array(np.int32, 2)]
type Longs1 = Annotated[Array, _array(np.int64, 1)]
type Longs2 = Annotated[Array, _array(np.int64, 2)]
type Flags1 = Annotated[Array, _array(bool, 1)]
type Flags2 = Annotated[Array, _array(bool, 2)]
type Flags3 = Annotated[Array, _array(bool, 3)]
type Events2 = Annotated[Array, _array(_EVENT, 2)]
type Out2 = Annotated[Array, _array(np.float32, 2, readonly=False)]
type Out3 = Annotated[Array, _array(np.float32, 3, readonly=False)]

_SCALARS = {int: numba.int64, float: numba.float32, bool: numba.boolean}
# Sums may be reordered, so that they use vector instructions. Infinity and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_USUAL_DIMENSION = 64
_ROWS_AT_ONCE = 56
"""So many stay in the processor's nearest cache."""
_DIGEST = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]

log = logging.getLogger(__name__)


def kernel[F: Callable[..., Any]](function: F) -> F:
    annotations = (one for name, one in get_annotations(function).items() if name != "return")
    types = tuple(_SCALARS.get(one) or one.__value__.__metadata__[0] for one in annotations)
    function.__qualname__ += f"-{_DIGEST}"  # numba names the file of the machine code after this.
    try:
        compiled = numba.njit([types], cache=True, **_OPTIONS)(function)
    except RuntimeError, OSError:  # No folder can be written to, or the disk is full.
        compiled = numba.njit([types], **_OPTIONS)(function)
    if compiled.stats.cache_misses:
        _announce()
    return cast(F, compiled)


def helper[F: Callable[..., Any]](function: F) -> F:
    """A function for kernels to call. It becomes part of each."""
    return cast(F, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


@cache
def _announce() -> None:
    log.info("Compiling the ranking for this processor. It is done once after an install, in about half a minute.")


def floats(values: Array) -> Array:
    """As a kernel takes them. This and the next three copy only if they must."""
    return np.ascontiguousarray(values, np.float32)


def ints(values: Array) -> Array:
    return np.ascontiguousarray(values, np.int32)


def longs(values: Array) -> Array:
    return np.ascontiguousarray(values, np.int64)


def records(events: Array) -> Array:
    return np.ascontiguousarray(events).view(_EVENT)


@helper
def empty_set(count: int) -> Array:
    """A hash table with room for so many numbers. 0 marks a free slot, so it is always found in the table."""
    size = 16
    while size < 3 * count:
        size *= 2
    return np.zeros(size, np.int32)


@helper
def slot_of(table: Array, number: int) -> int:
    """The slot of a hash table that has this number, or else the free one where it belongs."""
    last = len(table) - 1
    slot = (number * 2654435761 >> 15) & last
    while (table[slot] != number) & (table[slot] != 0):
        slot = (slot + 1) & last
    return slot


@helper
def fill_set(table: Array, numbers: Array) -> int:
    """Make a hash table hold just these numbers, and count those that are not 0."""
    for slot in range(len(table)):
        table[slot] = 0
    count = 0
    for number in numbers:
        slot = slot_of(table, number)
        count += table[slot] != number
        table[slot] = number
    return count


@helper
def dot(a: Array, b: Array) -> Any:
    total = np.float32(0)
    for n in range(len(a)):
        total += a[n] * b[n]
    return total


@helper
def add_scaled(total: Array, weight: Any, vector: Array) -> None:
    for n in range(len(total)):
        total[n] += weight * vector[n]


@helper
def add_unit(total: Array, vector: Array) -> None:
    """Add the vector at length 1. Zeros add nothing."""
    add_scaled(total, np.float32(1) / max(np.sqrt(dot(vector, vector)), np.float32(1e-12)), vector)


@helper
def _dot_rows(vectors: Array, table: Array, rows: Array, out: Array, length: int) -> None:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        for k in range(len(vectors)):
            vector, found = vectors[k], out[k, start:]
            for n in range(len(some) * (dot(vector, vector) != 0)):
                row, total = np.uint64(some[n]), np.float32(0)
                for i in range(length):
                    total += vector[i] * table[row, i]
                found[n] = total


@helper
def dot_rows(vectors: Array, table: Array, rows: Array, out: Array) -> None:
    """Write each of the vectors' [K, d] dot products with these rows into `out` [K, rows]. Zero vectors are skipped."""
    if table.shape[1] == _USUAL_DIMENSION:  # A loop of known length is unrolled.
        _dot_rows(vectors, table, rows, out, _USUAL_DIMENSION)
    else:
        _dot_rows(vectors, table, rows, out, table.shape[1])


@numba.njit(no_cpython_wrapper=True, **_OPTIONS)  # type: ignore[untyped-decorator]
def best_places(scores: Array, count: int) -> Array:
    """The ascending places of the `count` largest float32 scores. Of equal ones, the first are taken.

    It finds the bar by bisection, because counting the scores above a bar has no branch to mispredict.
    """
    bits, keys = scores.view(np.int32), np.empty(len(scores), np.int32)
    least, most = np.int32(2**31 - 1), np.int32(-(2**31))
    for n in range(len(keys)):
        key = np.int32(bits[n] ^ (bits[n] >> 31 & 0x7FFFFFFF))  # These integers are in the order of the floats.
        keys[n], least, most = key, min(least, key), max(most, key)
    low, high, above = int(least), int(most), len(keys)
    while above > count and low < high:
        bar, found = np.int32((low + high + 1) >> 1), np.int32(0)
        for n in range(len(keys)):
            found = np.int32(found + (keys[n] >= bar))
        if found >= count:
            low, above = int(bar), int(found)
        else:
            high = int(bar) - 1
    places, taken = np.empty(above + 1, np.int64), 0
    for n in range(len(keys)):
        places[np.uint64(taken)] = n
        taken += keys[n] >= low
    if above <= count:
        return places[:above]
    ties, taken = count, 0
    for n in range(above):
        ties -= keys[places[n]] > low
    for n in range(above):
        if keys[places[n]] > low or ties > 0:
            ties -= keys[places[n]] == low
            places[taken] = places[n]
            taken += 1
    return places[:count]


@kernel
def among(items: Longs2, sets: Ints2) -> Array:
    """[Q, n]: whether each of `items` is 0, or in the same row of `sets` [Q, m]."""
    table, found = empty_set(sets.shape[1]), np.empty(items.shape, np.bool_)
    for q in range(len(items)):
        fill_set(table, sets[q])
        for n in range(items.shape[1]):
            found[q, n] = table[slot_of(table, items[q, n])] == items[q, n]
    return found


@kernel
def fading(included: Flags2, decays: Floats1) -> Array:
    """[Q, decays, L]: weights that add up to 1 over the included places [Q, L], and fall by a factor at each place."""
    weights = np.zeros((len(included), len(decays), included.shape[1]), np.float32)
    for q in range(len(included)):
        for m in range(len(decays)):
            weight, total = np.float32(1), np.float32(0)
            for n in range(included.shape[1]):
                weights[q, m, n] = weight * included[q, n]
                total += weights[q, m, n]
                weight *= decays[m]
            for n in range(included.shape[1]):
                weights[q, m, n] /= max(total, np.float32(1e-30))
    return weights
