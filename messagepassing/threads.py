"""Work on other threads. Kernels release the GIL, so they run side by side."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from messagepassing.budget import Budget

BACKGROUND = "polytope-prover"  # the name of each thread of `in_background`

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_threads(task: Callable[[Item, Budget], Result], items: Iterable[Item], budget: Budget) -> list[Result]:
    """The task's result for each item, in order. If one raises, or on Ctrl-C, the others stop too."""
    shared = budget.within()
    with ThreadPoolExecutor(budget.threads) as pool:
        try:
            return list(pool.map(lambda item: task(item, shared), items))
        finally:
            shared.stop()


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Start work that the caller may leave behind, since a call into a library cannot be interrupted."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=BACKGROUND, daemon=True).start()
    return future


def any_left_behind() -> bool:
    return any(thread.name == BACKGROUND for thread in threading.enumerate())
