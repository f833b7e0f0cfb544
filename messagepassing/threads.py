"""Work on other threads. Kernels release the GIL, so they run side by side."""

import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import lru_cache
from typing import Any, TypeVar

from messagepassing.budget import Budget, OverBudget

BACKGROUND = "polytope-prover"  # the name of each thread of `in_background`
POLL_SECONDS = 0.05

Item = TypeVar("Item")
Result = TypeVar("Result")


def on_threads(task: Callable[[Item, Budget], Result], items: Iterable[Item], budget: Budget) -> list[Result]:
    """The task's result for each item, in order. If one raises, or on Ctrl-C, the others stop too.

    Each has the caller's `np.errstate`, as it would on one thread.
    """
    shared = budget.within()
    if budget.threads == 1:
        return [task(item, shared) for item in items]
    with ThreadPoolExecutor(budget.threads) as pool:
        try:
            futures = [pool.submit(copy_context().run, task, item, shared) for item in items]
            before_the_stop, _ = wait(futures, return_when=FIRST_EXCEPTION)
        finally:
            shared.stop()
    for future in futures:  # callers let OverBudget pass, so it must not hide another thread's fault
        with suppress(OverBudget):
            future.result()
    for future in before_the_stop:  # the cause, since the others only ran out of time
        future.result()
    return [future.result() for future in futures]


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


def finishes(future: Future, given_up: Callable[[], bool]) -> bool:
    """Wait until the future, which may be Dask's, is done or `given_up()`. Returns whether it is done."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not (done.is_set() or given_up()):
        done.wait(POLL_SECONDS)
    return done.is_set()


def any_left_behind() -> bool:
    return any(thread.name == BACKGROUND for thread in threading.enumerate())


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> Any:
    """Finding the loaded libraries takes 2 ms, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _OneBlasThread:
    """Holds BLAS at one thread while any caller is inside. Its setting belongs to the whole process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limits = _thread_pools(len(sys.modules)).limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limits.restore_original_limits()


one_blas_thread = _OneBlasThread()
