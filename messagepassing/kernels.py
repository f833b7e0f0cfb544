"""The decorators that compile kernels, and what kernels of several packages share.

No fast-math flag that assumes finite values is set, since −inf is an exact zero. Kernels release the
GIL and run on plain threads.
"""

import functools
import shutil
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core import event

from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.errors import notices
from messagepassing.kernel_cache import cache_folder
from messagepassing.layout import Layout

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_changing_settings = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk. A full disk or a damaged cache costs only time."""
    uncached = numba.njit(**OPTIONS)(function)
    folder = cache_folder()
    if folder is None:
        return uncached
    with _changing_settings:  # numba reads the folder here, and other code's kernels must not follow it
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        cached = numba.njit(cache=True, **OPTIONS)(function)
        numba.config.CACHE_DIR = usual

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not uncached.overloads:
            try:
                return cached(*arguments)
            except Exception:  # a damaged file can raise anything; a fault of the kernel's own comes again
                shutil.rmtree(folder, ignore_errors=True)
        return uncached(*arguments)

    return cast(Function, call)


def subroutine(function: Function) -> Function:
    """A function that only kernels call. It is inlined, counts no references, and so cannot allocate."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **OPTIONS)(function)


@kernel
def load_numba() -> None:
    """The first call of any kernel takes a quarter of a second, which this lets a caller spend early."""


class Structure(NamedTuple):
    """A `Layout` as one kernel argument."""

    cardinalities: Ints
    state_offsets: Ints
    scope_offsets: Ints
    scope_variables: Ints
    strides: Ints
    table_offsets: Ints
    slot_factors: Ints
    incidence_offsets: Ints
    incident_slots: Ints


def structure_of(layout: Layout) -> Structure:
    return Structure(
        layout.cardinalities,
        layout.state_offsets,
        layout.scope_offsets,
        layout.scope_variables,
        layout.strides,
        layout.table_offsets,
        layout.slot_factors,
        *layout.incidence,
    )


@subroutine
def find_root(parents: Ints, node: int) -> int:
    """Union–find's search, which halves the path on its way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


class _Compilation(event.Listener):
    """Stops the clock while numba compiles, and says once that it does."""

    announced = False

    def on_start(self, _: object) -> None:
        clock.pause()
        if not self.announced:
            self.announced = True
            notices.info("Compiling kernels. This happens once.")

    def on_end(self, _: object) -> None:
        clock.resume()


event.register("numba:compile", _Compilation())
