"""Text for a person: results on standard output, and progress on standard error if that is a terminal."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from messagepassing.errors import printable
from polytope.output.serialising import to_json
from polytope.output.wording import QUANTITIES, SHOWN, infeasibility, interval, listed, rounded, states_text

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.proof.questions import Verdict
    from polytope.provers.solution import Progress

CONSTRAINT_END = 200  # characters shown at each end of a long constraint


def show(result: Any, as_json: bool, lines: Iterable[str]) -> None:
    """Print a result as JSON or as lines, in which users' names cannot act as terminal codes."""
    if as_json:
        print(to_json(result))
    else:
        for line in lines:
            print(printable(line))


def table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Indented, aligned columns."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def time_row(seconds: float, interrupted: bool = False) -> tuple[str, str]:
    return "time", f"{seconds:.2f} s{', interrupted' if interrupted else ''}"


def assignment_text(model: Model, assignment: Sequence[int | None]) -> str:
    chosen = [(variable, state) for variable, state in enumerate(assignment) if state is not None]
    return states_text(model, chosen)


def question_rows(
    model: Model, evidence: Sequence[tuple[int, int]], query: Sequence[int] | None = None
) -> list[tuple[str, str]]:
    """The question that a result answers. Every command shows these rows."""
    rows = [("evidence", states_text(model, evidence) or "none")]
    if query is not None:
        rows.append(("query", listed(map(model.variable_name, query), len(query)) or "no variable"))
    return rows


def _constraint_rows(constraints: Sequence[str]) -> Iterator[tuple[str, str]]:
    for constraint in constraints[:SHOWN]:
        long = len(constraint) > 2 * CONSTRAINT_END
        yield (
            "subject to",
            f"{constraint[:CONSTRAINT_END]} … {constraint[-CONSTRAINT_END:]}" if long else constraint,
        )
    if len(constraints) > SHOWN:
        yield "subject to", f"… ({len(constraints):,} in all; see --json)"


def marginal_lines(model: Model, cells: Callable[[int, int], Sequence[str]]) -> Iterator[str]:
    """A row for each state of the first variables, with the given cells."""
    rows = []
    for variable, count in enumerate(model.cardinalities[:SHOWN]):
        for state in range(min(count, SHOWN)):
            name = model.variable_name(variable) if state == 0 else ""
            rows.append((name, model.state_name(variable, state), *cells(variable, state)))
    yield from table(rows)
    if len(rows) < model.layout.state_count:
        yield f"  … ({len(model.cardinalities):,} variables in all; see --json)"


def verdict_lines(model: Model, verdict: Verdict, *details: tuple[str, str]) -> Iterator[str]:
    """The status and the interval, then the details, then the answer."""
    constraints = getattr(verdict, "constraints", ())
    details = (
        *question_rows(model, verdict.evidence, verdict.query),
        *_constraint_rows(constraints),
        *details,
    )
    if verdict.status == "infeasible":
        under = "under the constraints, " if constraints else ""
        yield f"infeasible: {under}{infeasibility(bool(verdict.evidence))}"
        yield from table(details)
        return
    quantity = QUANTITIES[verdict.task] + (" under the constraints" if constraints else "")
    yield f"{verdict.status}: {quantity} in {interval(verdict.lower, verdict.upper)}"
    rows = [("gap", f"{verdict.upper - verdict.lower:.3g}"), *details]
    if verdict.assignment is not None:
        rows.append(("assignment", assignment_text(model, verdict.assignment) or "no variable"))
    yield from table(rows)
    if (bounds := verdict.marginals) and bounds.lower:
        widths = [float((high - low).max()) for low, high in zip(bounds.lower, bounds.upper, strict=True)]
        yield f"marginals, proved to a width of {rounded(max(widths), +1, 2)} at most:"
        yield from marginal_lines(model, lambda v, s: [interval(bounds.lower[v][s], bounds.upper[v][s], 7)])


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
