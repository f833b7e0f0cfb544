"""The time, memory and threads that a computation may use."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, field, replace

DEFAULT_MEMORY = 4 * 10**9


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


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf  # on `clock`
    memory: int = DEFAULT_MEMORY  # bytes
    threads: int = 1
    stops: tuple[threading.Event, ...] = field(default_factory=lambda: (threading.Event(),))

    def within(self, seconds: float = math.inf, *, memory: int | None = None, threads: int = 0) -> Budget:
        """A part of this budget. It stops when this one does, and can be stopped alone."""
        return replace(
            self,
            deadline=min(self.deadline, clock() + seconds),
            memory=self.memory if memory is None else min(memory, self.memory),
            threads=threads or self.threads,
            stops=(*self.stops, threading.Event()),
        )

    def stop(self) -> None:
        self.stops[-1].set()

    @property
    def seconds_left(self) -> float:
        return 0.0 if any(stop.is_set() for stop in self.stops) else max(0.0, self.deadline - clock())

    @property
    def spent(self) -> bool:
        return self.seconds_left == 0

    def require(self, size: float = 0) -> None:
        """Raise OverBudget unless there is time left, and room for `size` bytes."""
        if self.spent:
            raise OverBudget("the time ran out")
        if size > self.memory:
            raise OverBudget(f"it needs {size / 1e6:,.3f} MB, over the limit of {self.memory / 1e6:,.3f} MB")
