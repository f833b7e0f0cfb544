"""The linear program of a packing problem, whose couplings only forbid, with clique inequalities as cuts.

max Σ_s θ_s b_s  over b ≥ 0,  with Σ b_s = 1 over each variable,  Σ b_s ≤ 1 over each clique,
and Σ b_s ≤ k − 1 over the k states of each zero in a wider table.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.costs.cliques import heavy_cliques
from messagepassing.cubes import states_at
from messagepassing.tables import finite
from polytope.programs.cutting import add_rows, quiet_highs, run_highs

VIOLATION = 1e-5
LARGEST_COST = 1e4  # HiGHS's tolerances are absolute, so this makes them a small share of the costs
IDLE_SOLVES = 10  # after which a cut that has had no multiplier is dropped
CLIQUE = -1


class PackingOptimum(NamedTuple):
    value: float  # less the constant and the couplings' maxima
    beliefs: Floats
    lengths: Ints  # of the inequalities that have a multiplier
    states: Ints
    multipliers: Floats
    factors: Ints  # the table of each that is a wider zero, or CLIQUE


class PackingProgram:
    """It keeps its cuts and its basis from one solve to the next."""

    def __init__(self, graph: FactorGraph, conflicts: tuple[Ints, Ints]) -> None:
        layout, count = graph.layout, graph.layout.state_count
        self._excludes = layout.state_variables[:, None] == layout.state_variables
        self._excludes[conflicts] = self._excludes[conflicts[::-1]] = True
        np.fill_diagonal(self._excludes, False)
        self._zero_factors, self._zeros = _wider_zeros(graph)
        costs = finite(graph.unary)
        self._scale = (np.abs(costs).max() or 1.0) / LARGEST_COST
        self._highs = quiet_highs()
        self._highs.setOptionValue("presolve", "off")
        self._highs.addVars(count, np.zeros(count), np.ones(count))
        self._highs.changeColsCost(count, np.arange(count), -costs / self._scale)
        self._first_cut = layout.variable_count
        ones = np.ones(layout.variable_count)
        self._highs.addRows(
            len(ones), ones, ones, count, layout.state_offsets, np.arange(count), np.ones(count)
        )
        self._cuts = sparse.csr_array((0, count))
        self._factors = self._idle = np.zeros(0, np.int64)
        self._seeds = itertools.count()

    def solve(self, live: Bools, enough: float, stall: float, budget: Budget) -> PackingOptimum | None:
        """Cut until the value is at most `enough`, or falls by less than `stall` of the way there.

        A whole solution is cut off for as long as it has a zero. None means that HiGHS found no optimum
        in the time, as when there is none.
        """
        count = len(live)
        self._highs.changeColsBounds(count, np.arange(count), np.zeros(count), live.astype(float))
        values: list[float] = []
        optimum = None
        while run_highs(self._highs, budget):
            optimum = self._optimum()
            values.append(optimum.value)
            whole = np.all(np.minimum(optimum.beliefs, 1 - optimum.beliefs) < VIOLATION)
            stalled = len(values) > 3 and values[-4] - values[-1] < stall * (values[-1] - enough)
            if optimum.value <= enough or (stalled and not whole) or not self._cut(optimum.beliefs):
                break
        return optimum

    def _optimum(self) -> PackingOptimum:
        solution = self._highs.getSolution()
        multipliers = -self._scale * np.array(solution.row_dual)[self._first_cut :]
        used = np.flatnonzero(multipliers > 0)
        self._idle += 1
        self._idle[used] = 0
        rows = self._cuts[used]
        value, beliefs = -self._scale * self._highs.getObjectiveValue(), np.array(solution.col_value)
        return PackingOptimum(
            value, beliefs, np.diff(rows.indptr), rows.indices, multipliers[used], self._factors[used]
        )

    def _cut(self, beliefs: Floats) -> bool:
        """Add the violated inequalities that are found, and say whether there were any."""
        cliques = heavy_cliques(self._excludes, beliefs, 1 + VIOLATION, next(self._seeds))
        capacities = np.diff(self._zeros.indptr) - 1.0
        broken = np.flatnonzero(self._zeros @ beliefs > capacities + VIOLATION)
        if not len(cliques) + len(broken):
            return False
        self._drop_idle(beliefs)
        rows = sparse.vstack([sparse.csr_array(cliques, dtype=float), self._zeros[broken]], format="csr")
        upper = np.append(np.ones(len(cliques)), capacities[broken])
        add_rows(self._highs, rows, np.full(len(upper), -np.inf), upper)
        self._cuts = sparse.vstack([self._cuts, rows], format="csr")
        self._factors = np.concatenate(
            [self._factors, np.full(len(cliques), CLIQUE), self._zero_factors[broken]]
        )
        self._idle = np.append(self._idle, np.zeros(len(upper), np.int64))
        return True

    def _drop_idle(self, beliefs: Floats) -> None:
        capacities = np.where(self._factors == CLIQUE, 1, np.diff(self._cuts.indptr) - 1)
        dropped = (self._idle > IDLE_SOLVES) & (self._cuts @ beliefs < capacities - VIOLATION)
        self._highs.deleteRows(np.count_nonzero(dropped), self._first_cut + np.flatnonzero(dropped))
        kept = np.flatnonzero(~dropped)
        self._cuts, self._factors, self._idle = self._cuts[kept], self._factors[kept], self._idle[kept]


def _wider_zeros(graph: FactorGraph) -> tuple[Ints, sparse.csr_array]:
    """The table of each zero on three variables or more, and a row with its flat states."""
    layout = graph.layout
    entries = np.flatnonzero((graph.theta == -np.inf) & (layout.arities > 2)[layout.entry_factors])
    states, arities = states_at(layout, entries)
    shape = len(entries), layout.state_count
    rows = sparse.csr_array((np.ones(len(states)), states, offsets_of(arities)), shape=shape)
    return layout.entry_factors[entries], rows
