"""Import large libraries sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Loading numba makes many objects and no garbage, and searching them takes a fifth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if not gc.get_freeze_count():  # this moves the new objects to the oldest generation, unsearched
                gc.freeze()
                gc.unfreeze()
            gc.enable()
