"""Text for a person: results on standard output, and progress on standard error if that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from messagepassing.errors import printable
from polytope.output.serialising import to_json
from polytope.output.wording import interval

if TYPE_CHECKING:
    from polytope.provers.solution import Progress


def show(result: Any, as_json: bool, lines: Iterable[str]) -> None:
    """Print a result as JSON or as lines, in which users' names cannot act as terminal codes."""
    if as_json:
        print(to_json(result))
    else:
        for line in lines:
            print(printable(line))


@contextmanager
def live_bounds() -> Iterator[Callable[[Progress], None]]:
    """Gives a `progress` function for `solve`, which shows both bounds as they improve."""
    with _live_row(counting=False) as update:
        yield lambda now: update(
            description=f"{interval(now.lower, now.upper, 9)}  gap {now.upper - now.lower:.3g}  {now.label}"
        )


@contextmanager
def live_count() -> Iterator[Callable[[str, int], None]]:
    """Gives `advance(description, total)`, which counts one step through a list."""
    with _live_row(counting=True) as update:
        yield lambda description, total: update(advance=1, total=total, description=printable(description))


@contextmanager
def live_rows() -> Iterator[Callable[[int, int], None]]:
    """Gives a `progress` function for `solve_rows`."""
    with _live_row(counting=True) as update:
        yield lambda done, total: update(completed=done, total=total, description="distinct rows")


@contextmanager
def _live_row(counting: bool) -> Iterator[Callable[..., None]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda **_: None
        return
    from rich import progress
    from rich.console import Console

    first = [progress.BarColumn(), progress.MofNCompleteColumn()] if counting else [progress.SpinnerColumn()]
    columns = *first, progress.TimeElapsedColumn(), progress.TextColumn("{task.description}", markup=False)
    display = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    with display:
        yield partial(display.update, display.add_task("", total=None))
