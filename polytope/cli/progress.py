"""A progress bar for commands that work through a list."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def live_count() -> Iterator[Callable[[str, int], None]]:
    """Gives `advance(description, total)`, which counts one step on standard error, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda description, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        row = display.add_task("", total=None)
        yield lambda description, total: display.update(
            row, advance=1, total=total, description=repr(description)[1:-1]
        )
