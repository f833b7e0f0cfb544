"""The decorators that compile kernels, and what kernels of several packages share.

No fast-math flag that assumes finite values is set, since −inf is an exact zero. Kernels release the
GIL and run on plain threads. numba's cache notices edits to a kernel's own file only: after editing a
kernel that another file calls, delete that file's `__pycache__`.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.errors import notices
from messagepassing.layout import Layout

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Cache(FunctionCache):
    """numba's cache, less the 0.25 s it spends on importing the whole compiler before a load."""

    def load_overload(self, signature: object, context: object) -> object:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk where a folder is writable."""
    compiled = numba.njit(**OPTIONS)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Function) -> Function:
    """A function that only kernels call. It is inlined, counts no references, and so cannot allocate."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, _nrt=False, **OPTIONS)(function)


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
