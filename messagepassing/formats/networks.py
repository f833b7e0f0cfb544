"""Whether a model is a Bayesian network, with each factor the table of its last variable."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of
from messagepassing.model import Model
from messagepassing.validation import first_where

ROW_SUM_TOLERANCE = 0.02  # published networks print as few as two digits


def directed_cycle(scopes: Iterable[Sequence[int]]) -> list[int]:
    """The variables along a cycle of parents, or none."""
    try:
        TopologicalSorter({scope[-1]: scope[:-1] for scope in scopes}).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def row_sums(model: Model) -> tuple[Ints, Floats]:
    """The first entry of each row, and its sum. Every factor must have a variable."""
    layout = model.layout
    widths = layout.cardinalities[layout.scope_variables[layout.scope_offsets[1:] - 1]]
    starts = offsets_of(np.repeat(widths, layout.sizes // widths))[:-1]
    with np.errstate(over="ignore"):
        return starts, np.add.reduceat(model.entries, starts)


def why_not_bayesian(model: Model) -> str | None:
    """The first reason, or None for a Bayesian network."""
    layout = model.layout
    if model.is_log:
        return "it holds logs"
    if (factor := first_where(layout.arities == 0)) is not None:
        return f"factor {factor} is a constant"
    children = layout.scope_variables[layout.scope_offsets[1:] - 1]
    tables = np.bincount(children, minlength=layout.variable_count)
    if (variable := first_where(tables != 1)) is not None:
        return f"variable {model.variable_name(variable)} comes last in {tables[variable]} scopes, not in one"
    starts, sums = row_sums(model)
    if (row := first_where(np.abs(sums - 1) > ROW_SUM_TOLERANCE)) is not None:
        return f"a row of factor {layout.entry_factors[starts[row]]} sums to {sums[row]:g}"
    if cycle := directed_cycle(layout.scopes()):
        return f"it has the cycle {' → '.join(map(model.variable_name, cycle))}"
    return None
