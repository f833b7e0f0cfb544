"""A matrix-free primal-dual iteration that converges to the relaxation's optimum.

It is PDHG (Chambolle and Pock 2011) with diagonal steps, reflection and restarted Halpern averaging
(Lu and Yang 2024), on  max θ·b  over b ≥ 0 that is consistent along the arcs and sums to 1 at each variable.
An entry with no belief and a clearly negative reduced cost cannot move, so each round leaves those out.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, offsets_of, ranges
from messagepassing.graph import FactorGraph
from messagepassing.kernels import kernel
from messagepassing.maxproduct.arcs import Indices
from messagepassing.maxproduct.dual import STEPS_PER_CALL, Dual
from messagepassing.maxproduct.tables import maxima, slacks, spreads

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
        dual.budget.require(BYTES_PER_STEP * dual.steps)
        self.dual, places = dual, len(dual.messages)
        columns = [
            layout.entries_of(dual.parents),
            layout.entries_of(dual.children),
            np.arange(layout.state_count),
        ]
        rows = [
            layout.projection(dual.parents, dual.children),
            np.arange(places),
            places + layout.state_variables,
        ]
        entries = np.concatenate(columns)
        order = np.argsort(entries, kind="stable")
        self._counts = np.bincount(entries, minlength=layout.entry_count)
        self._starts = offsets_of(self._counts)
        self._rows = np.concatenate(rows)[order]
        self._signs = np.repeat([1.0, -1.0, 1.0], [len(part) for part in rows])[order]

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
        graph, used = self.dual.reparameterised(), self.beliefs > 0
        layout = graph.layout
        tops = maxima(layout, graph.theta)
        return (
            graph.constant
            + tops.sum()
            + (graph.theta - tops[layout.entry_factors])[used] @ self.beliefs[used]
        )

    def advance(self, most: float = np.inf) -> Dual:
        """Run one round, longer than the last, and return a copy of the dual that TRW-S has polished."""
        self._run(int(min(self._round, most)))
        self._round = min(GROWTH * self._round, MOST_ITERATIONS)
        polished = self.dual.copy()
        polished.trws(POLISHING_SWEEPS)
        return polished

    def _run(self, iterations: int) -> None:
        self.iterations += iterations
        dual, layout = self.dual, self.dual.graph.layout
        costs = dual.tables - self._levels
        entries = np.flatnonzero((costs >= -self._reach) | (self.beliefs > 0))
        counts = self._counts[entries]
        cells = ranges(self._starts[entries], counts)
        row_counts = np.bincount(self._rows[cells], minlength=len(dual.messages) + layout.variable_count)
        row_counts[len(dual.messages) :] = np.maximum(row_counts[len(dual.messages) :], 1)
        rows, renumbered = np.flatnonzero(row_counts), np.cumsum(row_counts > 0) - 1
        columns = Columns(
            offsets_of(counts).view(np.uint64),
            renumbered[self._rows[cells]].view(np.uint64),
            self._signs[cells],
        )
        primal = _side(costs[entries], 1 / (self._weight * counts), self.beliefs[entries])
        duals = _side(
            (rows >= len(dual.messages)) * 1.0, self._weight / row_counts[rows], np.zeros(len(rows))
        )
        products, most = np.zeros(len(rows)), 1 + 3 * STEPS_PER_CALL // (1 + len(cells))
        for first in range(0, iterations, most):
            _iterate(columns, primal, duals, products, first, min(first + most, iterations))
            if dual.budget.spent:
                break

        self.beliefs[entries] = primal.result
        moves = np.zeros(len(row_counts))
        moves[rows] = duals.result
        dual.move_to(dual.messages + moves[: len(dual.messages)])
        self._levels[: layout.state_count] += moves[len(dual.messages) :][layout.state_variables]
        totals = np.bincount(
            columns.rows.view(np.int64), columns.signs * np.repeat(primal.result, counts), len(rows)
        )
        self.infeasibility = float(np.abs(totals - duals.constants).max(initial=0.0))
        self._reach = max(REACH * float(np.abs(moves).max(initial=0.0)), self._reach / 2)
        primal_distance = np.sqrt(counts @ (primal.result - primal.anchor) ** 2)
        dual_distance = np.sqrt(row_counts @ moves**2)
        if primal_distance > 1e-10 and dual_distance > 0:
            self._weight = float(np.sqrt(self._weight * dual_distance / primal_distance))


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
