"""The decorators that compile kernels, where they are kept, and what kernels of several packages share.

No fast-math flag that assumes finite values is set, since −inf is an exact zero. Kernels release the
GIL and run on plain threads. They are kept in a folder named after the content of this package: numba's
own cache notices edits to a kernel's file only, so a kernel would outlive a fix to what it calls.
"""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import platformdirs
from numba.core import event

from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.errors import notices
from messagepassing.layout import Layout

Function = TypeVar("Function", bound=Callable[..., Any])
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
PACKAGE = Path(__file__).parent
KEY_LENGTH = 20
STALE_SECONDS = 30 * 24 * 3600  # the folders of other versions go once they have been unused for so long
_changing_settings = threading.Lock()


@functools.cache
def cache_folder() -> Path | None:
    """In the first place that can be written, so that a read-only installation has one too."""
    for root in _roots():
        with suppress(OSError):
            folder = root / _content_key()
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()  # which also marks the folder as used
            for other in root.glob("[0-9a-f]" * KEY_LENGTH):
                if other.stat().st_mtime < time.time() - STALE_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)
            return folder
    return None


def _roots() -> Iterator[Path]:
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "polytope-kernels")
    yield platformdirs.user_cache_path("polytope") / "kernels"
    with suppress(OSError, AttributeError):  # Windows has no getuid
        # Loading a kernel runs its code, so a folder in a shared place must be this user's alone.
        private = Path(tempfile.gettempdir(), f"polytope-kernels-{os.getuid()}")
        private.mkdir(mode=0o700, exist_ok=True)
        status = private.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield private


def _content_key() -> str:
    digest = hashlib.sha256(f"{PACKAGE} {sys.version} {numba.__version__}".encode())
    for source in sorted(PACKAGE.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:KEY_LENGTH]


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
