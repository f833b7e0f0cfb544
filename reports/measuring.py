"""How the benchmarks measure a call's time, a process's memory and an interval's width."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any

POLYTOPE_COMMAND = [sys.executable, "-c", "from polytope.cli import main; main()"]


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """The seconds on the wall clock, and the result."""
    started = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - started, result


def peak_kilobytes() -> int:
    """Of this process so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def relative_width(lower: float | None, upper: float | None) -> float | None:
    return None if lower is None or upper is None else (upper - lower) / abs(upper)
