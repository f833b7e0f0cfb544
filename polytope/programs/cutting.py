"""The cutting-plane loop over cycle inequalities, and a warm-started simplex method to run it on."""

from collections.abc import Callable
from dataclasses import replace

import highspy
import numpy as np
from scipy import sparse

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, ProjectionGraph, violated_cycles
from messagepassing.cycles.pool import CutPool
from polytope.programs.solutions import ProgramSolution, Termination

VIOLATION = 1e-6
LEAST_FALL = 1e-9  # relative


def cutting_planes(
    solve_with: Callable[[CutPool], ProgramSolution],
    projection: ProjectionGraph,
    cuts: CutPool,
    tolerance: float,
    budget: Budget,
    *,
    drop_slack: bool = False,
) -> ProgramSolution:
    """Solve, add the inequalities that the optimum violates, and repeat until there are none.

    Slack ones are dropped only after the optimum fell, so the rounds cannot repeat.
    """
    best, last_value = ProgramSolution(Termination.UNFINISHED, rounds=0), np.inf
    while not budget.spent:
        solution = solve_with(cuts)
        if solution.beliefs is None or solution.value is None:
            return solution if solution.finished else replace(best, status=solution.status)
        best, cuts = replace(solution, rounds=best.rounds + 1), solution.cuts
        cut = projection.cut_probabilities(solution.beliefs)
        found = violated_cycles(projection.network, cut, tolerance, budget=budget).without(cuts.cycles)
        if not (len(found) or budget.spent):
            return best
        if drop_slack and solution.value < last_value - LEAST_FALL * (1 + abs(solution.value)):
            cuts = cuts[cuts.cycles.slacks(cut) <= tolerance]
        cuts, last_value = cuts.plus(found), solution.value
    return replace(best, status=Termination.UNFINISHED)


class WarmSimplex:
    """max costs · b on highspy, which keeps its basis between rounds. cvxpy would start each from nothing."""

    def __init__(self, consistency: Consistency, costs: Floats, support: Bools, budget: Budget) -> None:
        self.projection, self.budget = ProjectionGraph(consistency.layout), budget
        self.highs = quiet_highs()
        self.highs.addVars(len(costs), np.zeros(len(costs)), np.where(support, np.inf, 0.0))
        self.highs.changeColsCost(len(costs), np.arange(len(costs)), -costs)
        add_rows(self.highs, consistency.matrix, consistency.right_side, consistency.right_side)
        self.cycles = Cycles.joined()  # the last rows

    def binding_cycles(self) -> Cycles:
        """The inequalities that the optimum over the cycle polytope needs, or the latest if time runs out."""
        cutting_planes(self._solve_with, self.projection, CutPool(), VIOLATION, self.budget, drop_slack=True)
        return self.cycles

    def _solve_with(self, cuts: CutPool) -> ProgramSolution:
        dropped = np.flatnonzero(~np.isin(self.cycles.keys, cuts.cycles.keys))
        self.highs.deleteRows(len(dropped), self.highs.getNumRow() - len(self.cycles) + dropped)
        if len(added := cuts.cycles.without(self.cycles)):
            rows, least = self.projection.rows(added)
            add_rows(self.highs, rows, least, np.full(len(least), np.inf))
        self.cycles = cuts.cycles
        if not run_highs(self.highs, self.budget):
            return ProgramSolution(Termination.UNFINISHED)
        beliefs = np.array(self.highs.getSolution().col_value)
        return ProgramSolution(Termination.OPTIMAL, -self.highs.getObjectiveValue(), beliefs, cuts=cuts)


def quiet_highs() -> highspy.Highs:
    solver = highspy.Highs()
    solver.silent()
    return solver


def add_rows(solver: highspy.Highs, rows: sparse.csr_array, lower: Floats, upper: Floats) -> None:
    solver.addRows(len(lower), lower, upper, rows.nnz, rows.indptr, rows.indices, rows.data)


def run_highs(solver: highspy.Highs, budget: Budget) -> bool:
    """Whether it reached the optimum. HiGHS counts its time limit over all its runs."""
    solver.setOptionValue("time_limit", solver.getRunTime() + budget.seconds_left)
    solver.run()
    return solver.getModelStatus() == highspy.HighsModelStatus.kOptimal and not budget.spent
