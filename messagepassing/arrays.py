"""Array types, and vectorised operations on ragged arrays (flat values with offsets)."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.uint32]  # unsigned, so that a kernel tests no index for being negative
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Singles = NDArray[np.float32]
Array = TypeVar("Array", bound=np.ndarray)


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def offsets_of(counts: Ints) -> Ints:
    """[2, 3] → [0, 2, 5]."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def owners_of(counts: Ints) -> Ints:
    """[2, 3] → [0, 0, 1, 1, 1]."""
    return np.arange(len(counts)).repeat(counts)


def ranges(starts: Ints | int, counts: Ints) -> Ints:
    """The concatenation of range(start, start + count) over all pairs."""
    offsets = offsets_of(counts)
    values = np.arange(offsets[-1])
    values += (starts - offsets[:-1]).repeat(counts)
    return values


def digits(starts: Ints, counts: Ints, strides: Ints, sizes: Ints) -> Ints:
    """The concatenation of start + (k // stride) % count for k < size, where stride · count divides size."""
    cycles = sizes // (strides * counts)
    values = ranges(starts.repeat(cycles), counts.repeat(cycles))
    return values.repeat(strides.repeat(cycles * counts)) if strides.max(initial=1) > 1 else values


def flattened(parts: Iterable[np.ndarray], dtype: type = np.float64) -> np.ndarray:
    """The parts end to end. There may be none."""
    return np.concatenate([np.zeros(0, dtype), *parts])


def in_runs(items: Ints, costs: np.ndarray, most: int) -> list[Ints]:
    """The items cut into runs that each cost about `most`, so that a caller can poll between them."""
    return np.split(items, np.flatnonzero(np.diff(np.cumsum(costs) // most)) + 1)


def outer_sums(arities: Ints, counts: Ints, terms: Ints) -> Ints:
    """For each row of slots, every sum of one term per slot, with the last slot varying fastest.

    Row r has the next `arities[r]` slots, and slot s has the next `counts[s]` terms. With
    stride × state as terms this enumerates the indices of many tables at once.
    """
    ends = np.cumsum(arities)
    first_terms = offsets_of(counts)
    # Rows are aligned at their ends. Short ones begin with a further slot, whose one term is 0.
    counts = np.append(counts, 1)
    terms = np.append(terms, 0)
    sums = np.zeros(len(arities), np.int64)
    sizes = np.ones(len(arities), np.int64)
    for from_end in range(arities.max(initial=0), 0, -1):
        slots = np.where(arities >= from_end, ends - from_end, -1)
        count, start = counts[slots], first_terms[slots]
        if np.ptp(sizes) == np.ptp(count) == 0:
            term = terms[start[:, None] + np.arange(count[0])]
            sums = (sums.reshape(len(arities), -1, 1) + term[:, None, :]).ravel()
        else:
            repeats = np.repeat(count, sizes)
            sums = np.repeat(sums, repeats) + terms[ranges(np.repeat(start, sizes), repeats)]
        sizes *= count
    return sums
