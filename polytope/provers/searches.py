"""The search for each kind of question. It is imported, and its kernels compiled, only when it is needed."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from importlib import import_module

from messagepassing.budget import clock
from messagepassing.loading import collector_paused

Search = Callable[..., object]  # improves the ledger it is given, until that is answered or out of time
SEARCHES = {  # task: package, function
    "map": ("map", "prove_maximum"),
    "pr": ("partition", "prove_sum"),
    "mar": ("partition", "prove_sum"),
    "mmap": ("marginal_map", "prove_mixed"),
    "decoding": ("decoding", "prove_likeliest_word"),  # MAP of a code
    "field": ("fields", "prove_field"),  # any task but mmap, on a large pairwise model with shared tables
    "top": ("ranking", "prove_ranking"),
    "factor_marginals": ("partition", "prove_factor_marginals"),
}


def precompile() -> None:
    """Compile every kernel that `solve` can need, so that no later run waits for the compiler."""
    for task in SEARCHES:
        prover_for(task)


def is_compiled(task: str) -> bool:
    from messagepassing.kernels import cache_folder

    folder = cache_folder()
    return folder is not None and (folder / SEARCHES[task][0]).exists()


def prover_for(task: str) -> tuple[Search, float]:
    """The search, and the seconds of `clock` that went into warming it up."""
    name, function = SEARCHES[task]
    with nullcontext() if f"polytope.provers.{name}" in sys.modules else collector_paused():
        from messagepassing.kernels import cache_folder, load_numba

        package = import_module(f"polytope.provers.{name}")
        began = clock()
        load_numba()
    search = getattr(package, function)
    if (folder := cache_folder()) and not is_compiled(task):
        package.warm_up()  # compile all that it can reach now, so that no later run stalls on a kernel
        with suppress(OSError):
            (folder / name).touch()
    return search, clock() - began
