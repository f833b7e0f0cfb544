"""Each task's search, imported on demand and compiled whole on first use."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from messagepassing.budget import clock
from polytope.provers.ledger import Ledger

Search = Callable[[Ledger], object]  # improves the ledger until it is answered, or its budget is spent
SEARCHES = {  # task: package, function
    "map": ("map", "prove_maximum"),
    "pr": ("partition", "prove_sum"),
    "mar": ("partition", "prove_sum"),
    "mmap": ("marginal_map", "prove_mixed"),
}


def prover_for(task: str) -> tuple[Search, float]:
    """The search, and the seconds of `clock` that went into warming it up."""
    from messagepassing.kernels import cache_folder, load_numba

    name, function = SEARCHES[task]
    package = import_module(f"polytope.provers.{name}")
    search = getattr(package, function)
    began = clock()
    load_numba()
    if (folder := cache_folder()) and not (folder / name).exists():
        package.warm_up()  # compile all that it can reach now, so that no later run stalls on a kernel
        with suppress(OSError):
            (folder / name).touch()
    return search, clock() - began
