"""The time, memory and threads that a computation may use."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from messagepassing.errors import InputError

STEPS_PER_CALL = 5_000_000
DEFAULT_MEMORY = 4 * 10**9
BYTES_PER_ENTRY = 100  # the working copies of a model's own tables
FREE_ENTRIES = 10**6  # the copies of so few take less than Python and its libraries, and are not counted
MAX_THREADS = 1024


class OverBudget(Exception):
    """The time ran out, the run was stopped, or the work would not fit in memory."""


class Clock:
    """Monotonic seconds that stand still while kernels compile, which no time limit covers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = 0.0
        self._lost = 0.0

    def __call__(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else time.monotonic()) - self._lost

    def pause(self) -> None:
        with self._lock:
            if not self._pauses:
                self._paused_at = time.monotonic()
            self._pauses += 1

    def resume(self) -> None:
        with self._lock:
            self._pauses -= 1
            if not self._pauses:
                self._lost += time.monotonic() - self._paused_at


clock = Clock()


def bytes_in(size: str) -> int:
    """A size such as 4GB, 512 MiB or 1e9."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?", size.strip().lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"memory must be a size above 0, such as 4GB or 512MiB, not {size!r}")
    return math.ceil(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def available_cores() -> int:
    """The cores that this process may run on, which `taskset` or a cluster's scheduler may restrict."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf  # on `clock`
    memory: int = DEFAULT_MEMORY  # bytes
    threads: int = 1
    stops: tuple[threading.Event, ...] = field(default_factory=lambda: (threading.Event(),))
    shortage: threading.Event = field(default_factory=threading.Event)  # set once any part is refused memory

    @staticmethod
    def of(
        time_limit: float = math.inf, memory: int | str | None = None, threads: int | None = None
    ) -> "Budget":
        """A budget from a user's options, starting now. By default it has every available core."""
        if not time_limit > 0:
            raise InputError(f"the time limit must be above 0 seconds, not {time_limit}")
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads must be between 1 and {MAX_THREADS}, not {threads}")
        size = DEFAULT_MEMORY if memory is None else bytes_in(str(memory))
        return Budget(clock() + time_limit, size, threads or available_cores())

    def within(self, seconds: float = math.inf, *, memory: int | None = None, threads: int = 0) -> "Budget":
        """A part of this budget. It stops when this one does, and can be stopped alone."""
        return replace(
            self,
            deadline=min(self.deadline, clock() + seconds),
            memory=self.memory if memory is None else min(memory, self.memory),
            threads=threads or self.threads,
            stops=(*self.stops, threading.Event()),
        )

    def fraction(self, share: float) -> "Budget":
        """A part of this budget with a share of the time that is left."""
        return self.within(share * self.seconds_left)

    def stop(self) -> None:
        self.stops[-1].set()

    def given_up(self) -> OverBudget:
        """Stop, since the time left is too short to be of use, and return the error to raise."""
        self.stop()
        return OverBudget("the time ran out")

    @property
    def seconds_left(self) -> float:
        return 0.0 if any(map(threading.Event.is_set, self.stops)) else max(0.0, self.deadline - clock())

    @property
    def spent(self) -> bool:
        return self.seconds_left == 0

    def require(self, size: float = 0) -> None:
        """Raise OverBudget unless there is time left, and room for `size` bytes."""
        if self.spent:
            raise OverBudget("the time ran out")
        self.require_memory(size)

    def require_tables(self, entries: int) -> None:
        """Refuse a model whose working copies would not fit, before any is made."""
        size = BYTES_PER_ENTRY * entries
        if entries > FREE_ENTRIES and size > self.memory:
            need = f"{size / 1e6:,.0f} MB to work on, over the memory limit of {self.memory / 1e6:,.0f} MB"
            raise InputError(f"the model's tables have {entries:,} entries, which need {need}")

    def require_memory(self, size: float) -> None:
        """Raise OverBudget unless there is room for `size` bytes, whether or not there is time left."""
        if size > self.memory:
            self.shortage.set()
            raise OverBudget(f"it needs {size / 1e6:,.3f} MB, over the limit of {self.memory / 1e6:,.3f} MB")


def polled_calls(sweeps: int, steps_each: int, budget: Budget) -> Iterator[range]:
    """The sweeps of each call in turn. There is no further call once the budget is spent."""
    most = 1 + STEPS_PER_CALL // (1 + steps_each)
    for first in range(0, sweeps, most):
        yield range(first, min(first + most, sweeps))
        if budget.spent:
            return
