"""PDHG (Chambolle and Pock 2011), a primal-dual iteration that converges to the relaxation's optimum.

It has diagonal steps (Pock and Chambolle 2011), reflection and restarted Halpern averaging (Lu and Yang
2024), and solves max θ·b  over the b ≥ 0 of `Consistency`. A round costs time linear in the non-zeros of that
matrix. An entry with no belief and a clearly negative reduced cost cannot move, so each round leaves those
out.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget, polled_calls
from messagepassing.consistency import Consistency
from messagepassing.kernels import kernel
from messagepassing.maxproduct.arcs import WideIndices
from messagepassing.maxproduct.dual import Dual
from messagepassing.tables import maxima, slacks, spreads

BYTES_PER_STEP = 100
FIRST_SHARE = 0.15  # of the entries, in the first round
FIRST_WEIGHT = 0.3  # the ratio of dual to primal steps, over the median spread of a table
FIRST_ITERATIONS, GROWTH, MOST_ITERATIONS = 30, 1.35, 3000  # of a round
POLISHING_SWEEPS = 8
REACH = 0.8  # entries take part whose reduced cost is within so many of the last round's largest moves


class Columns(NamedTuple):
    """Column j has the coefficients `signs[offsets[j] : offsets[j + 1]]`, in those `rows`."""

    offsets: WideIndices
    rows: WideIndices
    signs: Floats


class StandardForm(NamedTuple):
    """max costs · x  subject to  A x = right_side and x ≥ 0. The steps suit coefficients of ±1."""

    costs: Floats
    columns: Columns
    right_side: Floats
    row_lengths: Ints  # the number of coefficients in each row, and at least 1


class RoundResult(NamedTuple):
    point: Floats
    duals: Floats
    infeasibility: float
    weight: float  # for the next round
    iterations: int


class Iterates(NamedTuple):
    """The primal or the dual variables of one round."""

    constants: Floats  # the costs, or the right side
    steps: Floats
    anchor: Floats
    point: Floats
    result: Floats  # the last plain step from `point`


class PrimalDual:
    """Moves the messages of a `Dual`, whose value need not fall in every round. `beliefs` is the primal."""

    def __init__(self, dual: Dual) -> None:
        layout = dual.graph.layout
        dual.budget.require_memory(BYTES_PER_STEP * dual.steps)
        self.dual = dual
        self._rows, self._signs, self._column_lengths = _by_columns(dual)
        slack = slacks(layout, dual.tables)
        best = slack <= 1e-9
        self.beliefs = best / np.repeat(
            np.add.reduceat(best, layout.table_offsets[:-1], dtype=float), layout.sizes
        )
        # The normalising duals, moved into the costs: each table's largest entry starts at 0.
        self._levels = np.repeat(maxima(layout, dual.tables), layout.sizes)
        positive = slack[~best & (slack < dual.spread)]
        self._reach = float(np.quantile(positive, FIRST_SHARE)) if len(positive) else 1.0
        spread = spreads(layout, dual.graph.theta)
        self._weight = FIRST_WEIGHT * (float(np.median(spread[spread > 0])) if spread.any() else 1.0)
        self._round = float(FIRST_ITERATIONS)
        self.iterations = 0
        self.infeasibility = np.inf

    @property
    def value(self) -> float:
        """θ·b, which is the relaxation's optimum at convergence."""
        used = self.beliefs > 0
        slack = slacks(self.dual.graph.layout, self.dual.tables)
        return self.dual.value - float(slack[used] @ self.beliefs[used])

    def advance(self, most: float = np.inf) -> Dual:
        """Run one round, longer than the last, and return a copy of the dual that TRW-S has polished."""
        self._run(int(min(self._round, most)))
        self._round = min(GROWTH * self._round, MOST_ITERATIONS)
        polished = self.dual.copy()
        polished.trws(POLISHING_SWEEPS)
        return polished

    def _run(self, iterations: int) -> None:
        dual, layout = self.dual, self.dual.graph.layout
        places = len(dual.messages)  # the rows of the arcs; a row for each variable follows
        costs = dual.tables - self._levels
        active = (costs >= -self._reach) | (self.beliefs > 0)
        columns, rows, row_lengths = self._submatrix(active)
        program = StandardForm(costs[active], columns, (rows >= places).astype(float), row_lengths)
        result = pdhg_round(program, self.beliefs[active], self._weight, iterations, dual.budget)
        self.beliefs[active], self._weight = result.point, result.weight
        self.iterations += result.iterations
        self.infeasibility = result.infeasibility
        moves = np.bincount(rows, result.duals, places + layout.variable_count).astype(np.float64)
        dual.move(moves[:places])
        self._levels[: layout.state_count] += moves[places:][layout.state_variables]
        self._reach = max(REACH * float(np.abs(moves).max(initial=0.0)), self._reach / 2)

    def _submatrix(self, active: Bools) -> tuple[Columns, Ints, Ints]:
        """The active columns, on the rows that they touch and every variable's; those rows; their lengths."""
        places = len(self.dual.messages)
        cells = np.repeat(active, self._column_lengths)
        rows = self._rows[cells]
        lengths = np.bincount(rows, minlength=places + self.dual.graph.layout.variable_count)
        lengths[places:] = np.maximum(lengths[places:], 1)
        renumbered = (np.cumsum(lengths > 0) - 1)[rows]
        offsets = offsets_of(self._column_lengths[active])
        columns = Columns(
            offsets.view(np.uint64), renumbered.view(np.uint64), self._signs[cells].astype(np.float64)
        )
        return columns, np.flatnonzero(lengths), lengths[lengths > 0]


def _by_columns(dual: Dual) -> tuple[np.ndarray, np.ndarray, Ints]:
    """The rows and the signs of the non-zeros, column after column, and each column's length."""
    rows, columns, signs = Consistency(dual.graph.layout, dual.parents, dual.children).nonzeros()
    lengths = np.bincount(columns)
    order = np.argsort(columns, kind="stable")
    return rows[order], signs[order], lengths


def pdhg_round(
    program: StandardForm, start: Floats, weight: float, iterations: int, budget: Budget
) -> RoundResult:
    """Iterate from `start` and duals of 0. `weight` is the ratio of dual to primal steps."""
    costs, columns, right_side, row_lengths = program
    lengths, done = np.diff(columns.offsets).astype(np.int64), 0
    primal = _starting_at(start, costs, 1 / (weight * lengths))
    duals = _starting_at(np.zeros(len(right_side)), right_side, weight / row_lengths)
    for call in polled_calls(iterations, len(columns.rows), budget):
        _iterate(columns, primal, duals, np.zeros(len(right_side)), call.start, call.stop)
        done += len(call)
    terms = columns.signs * np.repeat(primal.result, lengths)
    totals = np.bincount(columns.rows.view(np.int64), terms, len(right_side))
    infeasibility = float(np.abs(totals - right_side).max(initial=0.0))

    # Move the weight half way to where both sides travel as far (Applegate et al. 2021).
    primal_square = float(lengths @ (primal.result - start) ** 2)
    dual_square = float(row_lengths @ (duals.result / weight) ** 2)
    if primal_square > 1e-20 and dual_square > 0:
        weight *= (dual_square / primal_square) ** 0.25
    return RoundResult(primal.result, duals.result, infeasibility, weight, done)


def _starting_at(start: Floats, constants: Floats, steps: Floats) -> Iterates:
    return Iterates(constants, steps, start, start.copy(), start.copy())


@kernel
def _iterate(
    columns: Columns, primal: Iterates, duals: Iterates, products: Floats, first: int, end: int
) -> None:
    """z ← k/(k+1) · (2 T(z) − z) + 1/(k+1) · anchor, where T is one step of PDHG."""
    offsets, rows, signs = columns
    for iteration in range(first, end):
        pull = 1 / (iteration + 2)
        for column in range(len(primal.point)):
            cost, point = primal.constants[column], primal.point[column]
            for cell in range(offsets[column], offsets[column + 1]):
                cost -= signs[cell] * duals.point[rows[cell]]
            result = point + primal.steps[column] * cost
            result = result if result > 0 else 0.0
            reflected = 2 * result - point
            for cell in range(offsets[column], offsets[column + 1]):
                products[rows[cell]] += signs[cell] * reflected
            primal.result[column] = result
            primal.point[column] = reflected + pull * (primal.anchor[column] - reflected)
        for row in range(len(products)):
            step = duals.steps[row] * (products[row] - duals.constants[row])
            duals.result[row] = duals.point[row] + step
            duals.point[row] = (1 - pull) * (duals.point[row] + 2 * step)  # its anchor is 0
            products[row] = 0.0
