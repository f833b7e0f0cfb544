"""Results as text, with names. A command, `print` and a notebook all show the same lines."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, Any

from messagepassing.errors import printable

if TYPE_CHECKING:
    from messagepassing.model import Model

Row = tuple[str, str]
SHOWN = 20  # variables listed before the rest is left to --json
SHOWN_ITEMS = 12  # of a field that holds a list
VERDICT_FIELDS = ("finding", "verdict", "status", "stop")


class Displayed:
    """Inherit this to have `print` and a notebook show a result's `lines`."""

    def lines(self) -> Iterator[str]:
        """Unless a result words them itself: its verdict, then the fields that JSON has."""
        verdicts = [getattr(self, name) for name in VERDICT_FIELDS if hasattr(self, name)]
        yield ": ".join([type(self).__name__, *map(str, verdicts[:1])])
        yield from table((name.replace("_", " "), _text(value)) for name, value in _public_fields(self))

    def __str__(self) -> str:
        return "\n".join(map(printable, self.lines()))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Indented, aligned columns."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def listed(words: Iterable[str], count: int) -> str:
    return " ".join(islice(words, SHOWN)) + (f" … ({count:,} in all; see --json)" if count > SHOWN else "")


def states_text(model: Model, pairs: Collection[tuple[int, int]]) -> str:
    words = (f"{model.variable_name(v)}={model.state_name(v, state)}" for v, state in pairs)
    return listed(words, len(pairs))


def assignment_text(model: Model, assignment: Sequence[int | None]) -> str:
    chosen = [(variable, state) for variable, state in enumerate(assignment) if state is not None]
    return states_text(model, chosen)


def vectors_text(model: Model, vectors: Mapping[int, Any]) -> str:
    """A number for each state of some variables, as `--likelihood` takes them."""
    words = (f"{model.variable_name(v)}={','.join(map(in_full, numbers))}" for v, numbers in vectors.items())
    return listed(words, len(vectors))


def in_full(number: float) -> str:
    """A number that is part of a question, so that it reads back as the same double."""
    return repr(float(number) + 0.0).removesuffix(".0")


def time_row(seconds: float, interrupted: bool = False) -> Row:
    return "time", f"{seconds:.2f} s{', interrupted' if interrupted else ''}"


def question_rows(
    model: Model, evidence: Sequence[tuple[int, int]], query: Sequence[int] | None = None
) -> list[Row]:
    """The question that a result answers. Every command shows these rows."""
    from messagepassing.likelihoods import likelihood_of  # it loads the readers, which load this module

    rows = [("evidence", states_text(model, evidence) or "none")]
    if likelihood := likelihood_of(model):
        rows.append(("likelihood", vectors_text(model, likelihood)))
    if query is not None:
        rows.append(("query", listed(map(model.variable_name, query), len(query)) or "no variable"))
    return rows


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


def named_states(model: Model, assignment: Sequence[int | None] | None) -> dict[Any, Any] | None:
    """The variables that have a state, and their states. Where the model has no names, indices stand in."""
    if assignment is None:
        return None
    variables, states = model.variable_names, model.state_names
    return {
        variables[variable] if variables else variable: states[variable][state] if states else state
        for variable, state in enumerate(assignment)
        if state is not None
    }


def _public_fields(result: Any) -> list[tuple[str, Any]]:
    public = (field.name for field in fields(result) if field.repr and field.metadata.get("json", True))
    return [(name, getattr(result, name)) for name in public if getattr(result, name) is not None]


def _text(value: Any) -> str:
    if is_dataclass(value):
        value = dict(_public_fields(value))
    if isinstance(value, Mapping):
        return f"({_first((f'{name}: {_text(item)}' for name, item in value.items()), len(value))})"
    if getattr(value, "ndim", 0) or (isinstance(value, Sequence) and not isinstance(value, str)):
        return f"[{_first(map(_text, value), len(value))}]"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _first(words: Iterable[str], count: int) -> str:
    rest = [f"… {count - SHOWN_ITEMS:,} more"] if count > SHOWN_ITEMS else []
    return ", ".join([*islice(words, SHOWN_ITEMS), *rest])
