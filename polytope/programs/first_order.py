"""A linear program over beliefs, solved by PDHG without cvxpy, in memory linear in its non-zeros.

Each cycle inequality in the pool is an equation with a surplus: rows @ b − surplus = least.
"""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from messagepassing import Budget, FactorGraph, Layout
from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, ProjectionGraph, nearby_cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.maxproduct import pdhg
from messagepassing.penalties import HARMFUL, SLACK_RATIO
from messagepassing.tables import maxima, slacks, spreads
from polytope.programs.solutions import Named, ProgramSolution, Termination

TOLERANCE = 1e-9  # on the largest violation, and on the gap relative to the value
CUTTING_ITERATIONS = 200  # of a round that adds inequalities
FIRST_VIOLATION = 0.1  # of those that are added; it falls as they run out
MAX_IDLE_ROUNDS = 5
FEW = 0.02  # of the pool


class FirstOrderSolver:
    """max constant + ⟨θ, b⟩ over `consistency`, on the graph's layout, with or without cycle inequalities."""

    def __init__(self, graph: FactorGraph, consistency: Consistency, cycles: bool, budget: Budget) -> None:
        layout = graph.layout
        budget.require_memory(pdhg.BYTES_PER_STEP * layout.sizes[consistency.parents].sum(dtype=float))
        self.layout, self.consistency = layout, consistency
        self.projection = ProjectionGraph(layout) if cycles else None
        if self.projection:
            self.projection.require_room(budget)
        self.theta = np.where(consistency.support(graph.theta > -np.inf), graph.theta, -np.inf)
        self.constant = graph.constant
        self.scale = _typical_spread(layout, self.theta)
        lowest = maxima(layout, self.theta) - spreads(layout, self.theta)
        self.least = self.constant + float(lowest.sum())  # that any point is worth
        self.cuts, self.surplus = CutPool(), np.zeros(0)
        self._rows, self._right = sparse.csr_array((0, layout.entry_count)), np.zeros(0)
        self._violation = FIRST_VIOLATION

    def solve(
        self, budget: Budget, messages: Floats | None = None, attained: float = -math.inf
    ) -> ProgramSolution:
        """From any `messages`, until the optimum is reached or a value that some point has `attained`.

        The duals and the cuts are the best so far, and the beliefs the latest.
        """
        if self.least == -math.inf:
            return ProgramSolution(Termination.INFEASIBLE, -math.inf)
        self._start(messages)
        best, best_duals, best_cuts = self._dual_value(), self.duals, self.cuts
        length, status = float(pdhg.FIRST_ITERATIONS), Termination.UNFINISHED
        while not budget.spent:
            error = self._round(int(length), budget)
            if (bound := self._dual_value()) <= best:
                best, best_duals, best_cuts = bound, self.duals, self.cuts
            if best < self.least - TOLERANCE * abs(self.least) - self.scale:
                return ProgramSolution(Termination.INFEASIBLE, -math.inf)
            allowed = TOLERANCE * max(abs(best), min(self.scale, 1.0))
            cutting = self._separate(error, budget)
            settled = not cutting and error <= TOLERANCE and abs(best - self._value()) <= allowed
            if best - attained <= allowed or (settled and not budget.spent):
                status = Termination.OPTIMAL
                break
            length = min(pdhg.GROWTH * length, CUTTING_ITERATIONS if cutting else pdhg.MOST_ITERATIONS)
        duals = Named([best_duals], ["consistency"])
        cuts = best_cuts.priced(best_cuts.multipliers.clip(0)).plus(self.cuts.cycles)
        return ProgramSolution(status, best, self.beliefs, duals, cuts)

    def _start(self, messages: Floats | None) -> None:
        self.duals = np.zeros(len(self.consistency.right_side))
        if messages is not None:
            self.duals[: len(messages)] = messages
        tables = self.theta - self.duals @ self.consistency.matrix
        self._levels = np.repeat(maxima(self.layout, tables), self.layout.sizes)
        slack = slacks(self.layout, tables)
        best = slack <= TOLERANCE * self.scale
        self.beliefs = best / np.bincount(self.layout.entry_factors, best)[self.layout.entry_factors]
        positive = slack[~best & (slack < SLACK_RATIO * self.scale)]
        self._reach = float(np.quantile(positive, pdhg.FIRST_SHARE)) if len(positive) else self.scale
        self._weight = pdhg.FIRST_WEIGHT * self.scale

    @cached_property
    def _matrix(self) -> sparse.csc_array:
        """Built when a round needs it, since the time may run out before."""
        surpluses = sparse.eye_array(len(self.cuts))
        empty = sparse.csr_array((len(self.duals), len(self.cuts)))
        blocks = [[self.consistency.matrix, empty], [-self._rows, surpluses]]
        return sparse.block_array(blocks, format="csc")

    def _round(self, iterations: int, budget: Budget) -> float:
        """Returns the largest violation. Columns that cannot move are left out, as in `PrimalDual`."""
        duals = np.append(self.duals, self.cuts.multipliers)
        costs = np.append(self.theta - self._levels, np.zeros(len(self.cuts))) - duals @ self._matrix
        point = np.append(self.beliefs, self.surplus)
        active = (costs >= -self._reach) | (point > 0)
        matrix = self._matrix[:, active]
        columns = pdhg.Columns(matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint64), matrix.data)
        lengths = np.bincount(matrix.indices, matrix.data**2, len(duals)).astype(np.int64).clip(1)
        right_side = np.append(self.consistency.right_side, -self._right)
        program = pdhg.StandardForm(costs[active], columns, right_side, lengths)
        result = pdhg.pdhg_round(program, point[active], self._weight, iterations, budget)
        point[active], self._weight = result.point, result.weight
        self.beliefs, self.surplus = np.split(point, [len(self.beliefs)])
        self.duals, multipliers = np.split(duals + result.duals, [len(self.duals)])
        idle_rounds = np.where(self.surplus > 0, self.cuts.idle_rounds + 1, 0)
        self.cuts = CutPool(self.cuts.cycles, multipliers, idle_rounds)
        self._reach = max(pdhg.REACH * float(np.abs(result.duals).max(initial=0)), self._reach / 2)
        return result.infeasibility

    def _separate(self, error: float, budget: Budget) -> bool:
        """Whether it added inequalities. Those that are violated by no more than the pool's own can wait."""
        if not self.projection:
            return False
        network, cut = self.projection.network, self.projection.cut_probabilities(self.beliefs)
        found, least = Cycles.joined(), max(2 * error, TOLERANCE)
        while not budget.spent:
            violation = max(self._violation, least)
            for reach in (NEARBY, UNLIMITED):
                if len(found) <= FEW * len(self.cuts):
                    more = nearby_cycles(network, cut, violation, reach, budget=budget)
                    found = Cycles.joined(found, more).without(self.cuts.cycles)
            if len(found) or violation == least:
                break
            self._violation /= 10
        if not len(found):
            return False
        deepest_first = np.argsort(found.slacks(cut) / np.sqrt(found.lengths))
        found = found[deepest_first[: self.layout.factor_count + self.layout.state_count]]
        kept = np.flatnonzero(self.cuts.idle_rounds <= MAX_IDLE_ROUNDS)
        rows, right = self.projection.rows(found)
        self.cuts = self.cuts[kept].extended(found)
        self.surplus = np.append(self.surplus[kept], np.zeros(len(found)))
        self._rows = sparse.vstack([self._rows[kept], rows], format="csr")
        self._right = np.append(self._right[kept], right)
        del self._matrix
        return True

    def _value(self) -> float:
        used = self.beliefs > 0
        return self.constant + float(self.theta[used] @ self.beliefs[used])

    def _dual_value(self) -> float:
        multipliers, agreement = self.cuts.multipliers.clip(0), self.consistency.agreement
        tables = self.theta - self.duals[: agreement.shape[0]] @ agreement + multipliers @ self._rows
        return self.constant + float(maxima(self.layout, tables).sum() - multipliers @ self._right)


def _typical_spread(layout: Layout, theta: Floats) -> float:
    """The median spread of a table, without the penalties unless there is nothing else."""
    for tables in (np.where(slacks(layout, theta) < HARMFUL, theta, -np.inf), theta):
        if (spread := spreads(layout, tables)).any():
            return float(np.median(spread[spread > 0]))
    return 1.0
