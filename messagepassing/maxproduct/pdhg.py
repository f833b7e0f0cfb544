"""A matrix-free primal-dual iteration that converges to the relaxation's optimum.

It is PDHG (Chambolle and Pock 2011) with diagonal steps, reflection and restarted Halpern averaging
(Lu and Yang 2024), on  max θ·b  over b ≥ 0 that is consistent along the arcs and sums to 1 at each variable.
An entry with no belief and a clearly negative reduced cost cannot move, so each round leaves those out.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, ranges
from messagepassing.graph import FactorGraph
from messagepassing.kernels import kernel
from messagepassing.maxproduct.arcs import Indices
from messagepassing.maxproduct.dual import STEPS_PER_CALL, Dual
from messagepassing.tables import maxima, slacks, spreads

BYTES_PER_STEP = 100
FIRST_SHARE = 0.15  # of the entries, in the first round
FIRST_WEIGHT = 0.3  # the ratio of dual to primal steps, over the typical spread of a variable's table
FIRST_ITERATIONS, GROWTH, MOST_ITERATIONS = 30, 1.35, 3000  # of a round
POLISHING_SWEEPS = 8
REACH = 0.8  # entries take part whose reduced cost is within so many of the last round's largest moves


class Columns(NamedTuple):
    """Column j has the coefficients `signs[offsets[j] : offsets[j + 1]]`, in those `rows`."""

    offsets: Indices
    rows: Indices
    signs: Floats


class Side(NamedTuple):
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
        self.dual, self._matrix = dual, _constraints(dual)
        slack = slacks(layout, dual.tables)
        best = slack <= 1e-9
        self.beliefs = best / np.bincount(layout.entry_factors, best)[layout.entry_factors]
        # The normalising duals, moved into the costs: each table's largest entry starts at 0.
        self._levels = np.repeat(maxima(layout, dual.tables), layout.sizes)
        positive = slack[~best & (slack < dual.spread)]
        self._reach = float(np.quantile(positive, FIRST_SHARE)) if len(positive) else 1.0
        self._weight = FIRST_WEIGHT * _typical_spread(dual.graph)
        self._round = float(FIRST_ITERATIONS)
        self.iterations, self.infeasibility = 0, np.inf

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
        dual, layout, places = self.dual, self.dual.graph.layout, len(self.dual.messages)
        costs = dual.tables - self._levels
        entries = np.flatnonzero((costs >= -self._reach) | (self.beliefs > 0))
        columns, rows, row_counts = _part_of(self._matrix, entries, places, layout.variable_count)
        counts = np.diff(columns.offsets).astype(np.int64)
        primal = _side(costs[entries], 1 / (self._weight * counts), self.beliefs[entries])
        duals = _side((rows >= places).astype(float), self._weight / row_counts, np.zeros(len(rows)))
        most = 1 + STEPS_PER_CALL // (1 + len(columns.rows))
        for first in range(0, iterations, most):
            _iterate(columns, primal, duals, np.zeros(len(rows)), first, min(first + most, iterations))
            if dual.budget.spent:
                break

        self.iterations += iterations
        self.beliefs[entries] = primal.result
        moves = np.bincount(rows, duals.result, places + layout.variable_count)
        dual.move_to(dual.messages + moves[:places])
        self._levels[: layout.state_count] += moves[places:][layout.state_variables]
        terms = columns.signs * np.repeat(primal.result, counts)
        totals = np.bincount(columns.rows.view(np.int64), terms, len(rows))
        self.infeasibility = float(np.abs(totals - duals.constants).max(initial=0.0))
        self._reach = max(REACH * float(np.abs(moves).max(initial=0.0)), self._reach / 2)
        travelled = (
            counts @ (primal.result - primal.anchor) ** 2,
            row_counts @ (duals.result / self._weight) ** 2,
        )
        self._balance(*map(float, travelled))

    def _balance(self, primal_square: float, dual_square: float) -> None:
        """Move the weight half way to where both sides travel as far (Applegate et al. 2021)."""
        if primal_square > 1e-20 and dual_square > 0:
            self._weight *= (dual_square / primal_square) ** 0.25


def _constraints(dual: Dual) -> Columns:
    """A column for each entry. The rows are the places of the messages, and then the variables."""
    layout, places = dual.graph.layout, len(dual.messages)
    above, below, beneath = layout.arc_entries(dual.parents, dual.children)
    entries = np.concatenate([above, below, np.arange(layout.state_count)])
    rows = np.concatenate([beneath, np.arange(places), places + layout.state_variables])
    signs = np.repeat([1.0, -1.0, 1.0], [len(above), places, layout.state_count])
    order, offsets = np.argsort(entries, kind="stable"), offsets_of(np.bincount(entries))
    return Columns(offsets.view(np.uint64), rows[order].view(np.uint64), signs[order])


def _part_of(matrix: Columns, entries: Ints, places: int, variables: int) -> tuple[Columns, Ints, Ints]:
    """Some columns, over the rows that they touch and every variable's; those rows, and their lengths."""
    offsets = matrix.offsets.view(np.int64)
    counts = offsets[entries + 1] - offsets[entries]
    cells = ranges(offsets[entries], counts)
    rows = matrix.rows.view(np.int64)[cells]
    lengths = np.bincount(rows, minlength=places + variables)
    lengths[places:] = np.maximum(lengths[places:], 1)
    renumbered = (np.cumsum(lengths > 0) - 1)[rows]
    part = Columns(offsets_of(counts).view(np.uint64), renumbered.view(np.uint64), matrix.signs[cells])
    return part, np.flatnonzero(lengths), lengths[lengths > 0]


def _typical_spread(graph: FactorGraph) -> float:
    spread = spreads(graph.layout, graph.theta)
    for part in (spread[: graph.layout.variable_count], spread):
        if part.any():
            return float(np.median(part[part > 0]))
    return 1.0


def _side(constants: Floats, steps: Floats, start: Floats) -> Side:
    return Side(constants, steps, start, start.copy(), start.copy())


@kernel
def _iterate(columns: Columns, primal: Side, duals: Side, products: Floats, first: int, end: int) -> None:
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
            duals.point[row] = (1 - pull) * (duals.point[row] + 2 * step)
            products[row] = 0.0
