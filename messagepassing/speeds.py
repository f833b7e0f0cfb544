"""How fast this machine is. Costs elsewhere are counts of these operations, so no timing is written down."""

import functools
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

REPEATS = 5  # the quickest counts, since a cold cache or a busy neighbour can only slow one down
CALLS = 200
ENTRIES = 2**15
SIDE = 64  # of the matrices: too small for BLAS to start threads
# On Windows a thread's CPU time moves in ticks of 16 ms, longer than all the measurements together.
_TIMER = time.thread_time if hasattr(time, "CLOCK_THREAD_CPUTIME_ID") else time.perf_counter


class Speeds(NamedTuple):
    """The seconds that one operation takes on one core."""

    call: float  # a NumPy call on a tiny array, or a few lines of Python
    entry: float  # an entry fetched through an index, and added to another
    exponential: float  # the exponential of an entry, and its logarithm
    product: float  # a·b + c, within a matrix product


@functools.cache
def speeds() -> Speeds:
    """Measured on first use, in about 10 ms."""
    values = np.linspace(1, 2, ENTRIES)
    results = np.zeros(ENTRIES)
    places = np.arange(ENTRIES).reshape(SIDE, -1).T.ravel()
    matrix = values[: SIDE**2].reshape(SIDE, SIDE)
    tiny = values[:4]
    gathering = _seconds(lambda: np.add(values.take(places, out=results, mode="clip"), values, results))
    return Speeds(
        call=_seconds(lambda: tiny.reshape(2, 2).sum(axis=0), CALLS),
        entry=gathering / ENTRIES,
        exponential=_seconds(lambda: np.log(np.exp(values, results), results)) / ENTRIES,
        product=_seconds(lambda: matrix @ matrix, 8) / SIDE**3,
    )


def _seconds(operation: Callable[[], object], count: int = 1) -> float:
    return min(timeit.repeat(operation, timer=_TIMER, repeat=REPEATS, number=count)) / count
