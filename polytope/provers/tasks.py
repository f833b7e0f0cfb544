"""Each task's prover, imported on demand and compiled whole on first use."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

from messagepassing.budget import clock
from polytope.provers.ledger import Ledger

Search = Callable[[Ledger], object]  # improves the ledger until it is answered, or its budget is spent
SEARCHES = {"map": "prove_maximum", "pr": "prove_sum", "mar": "prove_sum", "mmap": "prove_mixed"}
PACKAGES = {"map": "map", "pr": "partition", "mar": "partition", "mmap": "marginal_map"}


def prover_for(task: str) -> tuple[Search, float]:
    """The prover, and the seconds of `clock` that went into warming it up."""
    package = import_module(f"polytope.provers.{PACKAGES[task]}")
    cold, began = _marker(PACKAGES[task]), clock()
    if cold.stats.cache_misses:
        # Compile all that the prover can reach now, so that no later run stalls on a kernel.
        cold.stats.cache_misses.clear()
        package.warm_up()
    return getattr(package, SEARCHES[task]), clock() - began


@functools.cache
def _marker(name: str) -> Any:
    """A trivial kernel that stands for a prover's: if it was not in the cache, nor are they."""
    from messagepassing.kernels import kernel

    number = list(PACKAGES.values()).index(name)

    @kernel
    def marker() -> int:
        return number

    marker()
    return marker
