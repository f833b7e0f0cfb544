"""What Python and NumPy allocate while a block runs."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def traced():
    """Its `peak`, in bytes, is set when the block ends."""
    allocated = SimpleNamespace()
    tracemalloc.start()
    try:
        yield allocated
        allocated.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
