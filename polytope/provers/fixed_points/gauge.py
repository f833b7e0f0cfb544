"""Redundant constraints, which leave directions in which the messages move and no belief does."""

import math

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Ints
from polytope.proof.rules.message_equations import MessageEquations

Row = dict[int, int]


def redundancies(equations: MessageEquations, budget: Budget) -> tuple[Ints, Ints, Ints]:
    """(rows, columns, values): a basis of the combinations of constraints that cancel.

    This is Gaussian elimination in whole numbers. A row carries the combination that made it in further
    columns. Outer entries go first, since each occurs only in its own region's rows.
    """
    constraints, energy = equations.constraints(), equations.energy
    is_inner = np.append(energy.is_inner[energy.layout.entry_factors], True)
    columns = constraints.columns + len(is_inner) * is_inner[constraints.columns]
    width = 2 * len(is_inner)
    rows: list[Row] = [{width + number: 1} for number in range(constraints.height)]
    values = constraints.values.middle.astype(np.int64)
    for number, column, value in zip(
        constraints.rows.tolist(), columns.tolist(), values.tolist(), strict=True
    ):
        rows[number][column] = value

    pivots: dict[int, Row] = {}
    found: list[Row] = []
    for row in reversed(rows):  # the regions' totals first
        budget.require()
        while (leading := min(row)) in pivots:
            row = _eliminated(row, pivots[leading], leading)
        if leading < width:
            pivots[leading] = row
        else:
            found.append(row)
    terms = [(number, key - width, value) for number, row in enumerate(found) for key, value in row.items()]
    numbers, keys, coefficients = np.array(terms, np.int64).reshape(-1, 3).T
    return numbers, keys, coefficients


def _eliminated(row: Row, pivot: Row, column: int) -> Row:
    """The least whole combination of two rows that has nothing in this column."""
    combined = {key: value * pivot[column] for key, value in row.items()}
    for key, value in pivot.items():
        combined[key] = combined.get(key, 0) - value * row[column]
    divisor = math.gcd(*combined.values())
    return {key: value // divisor for key, value in combined.items() if value}
