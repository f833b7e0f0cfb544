"""Results as text for a person."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from messagepassing.errors import printable
from polytope.output.wording import QUANTITIES, infeasibility, interval

if TYPE_CHECKING:
    from messagepassing.model import Model
    from polytope.proof.verdict import Verdict


SHOWN = 20  # variables listed before the rest is left to --json


def show(result: Any, as_json: bool, lines: Callable[[], Iterable[str]]) -> None:
    """Print a result as JSON or as lines, in which users' names cannot act as terminal codes."""
    if as_json:
        from polytope.output.serialising import to_json

        print(to_json(result))
    else:
        for line in lines():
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
    words = (f"{model.variable_name(v)}={model.state_name(v, state)}" for v, state in chosen)
    return _listed(words, len(chosen))


def question_rows(
    model: Model, evidence: Sequence[tuple[int, int]], query: Sequence[int] | None = None
) -> list[tuple[str, str]]:
    """The question that a result answers. Every command shows these rows."""
    observed = dict(evidence)
    states = [observed.get(variable) for variable in range(len(model.cardinalities))]
    rows = [("evidence", assignment_text(model, states) or "none")]
    if query is not None:
        rows.append(("query", _listed(map(model.variable_name, query), len(query)) or "no variable"))
    return rows


def _listed(words: Iterable[str], count: int) -> str:
    return " ".join(islice(words, SHOWN)) + (f" … ({count:,} in all; see --json)" if count > SHOWN else "")


def marginal_lines(model: Model, cells: Callable[[int, int], Sequence[str]]) -> Iterator[str]:
    """A row for each state of the first variables, with the given cells."""
    rows = [
        (
            model.variable_name(variable) * (state == 0),
            model.state_name(variable, state),
            *cells(variable, state),
        )
        for variable, count in enumerate(model.cardinalities[:SHOWN])
        for state in range(min(count, SHOWN))
    ]
    yield from table(rows)
    if len(rows) < model.layout.state_count:
        yield f"  … ({len(model.cardinalities):,} variables in all; see --json)"


def verdict_lines(model: Model, verdict: Verdict, *details: tuple[str, str]) -> Iterator[str]:
    """The status and the interval, then the details, then the answer."""
    details = (*question_rows(model, verdict.evidence, verdict.query), *details)
    if verdict.status == "infeasible":
        yield f"infeasible: {infeasibility(bool(verdict.evidence))}"
        yield from table(details)
        return
    yield f"{verdict.status}: {QUANTITIES[verdict.task]} in {interval(verdict.lower, verdict.upper)}"
    rows = [("gap", f"{verdict.upper - verdict.lower:.3g}"), *details]
    if verdict.assignment is not None:
        rows.append(("assignment", assignment_text(model, verdict.assignment)))
    yield from table(rows)
    if (bounds := verdict.marginals) and bounds.lower:
        widths = [float((high - low).max()) for low, high in zip(bounds.lower, bounds.upper, strict=True)]
        yield f"marginals, proved to a width of {max(widths):.2g} at most:"
        yield from marginal_lines(model, lambda v, s: [interval(bounds.lower[v][s], bounds.upper[v][s], 7)])
