"""The cutting-plane loop over cycle inequalities, and a warm-started simplex method to run it on."""

from collections.abc import Callable
from dataclasses import replace

import highspy
import numpy as np
from scipy import sparse

from messagepassing import Budget
from messagepassing.arrays import Bools, Floats
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, ProjectionGraph, violated_cycles
from messagepassing.cycles.inequalities import CutPool
from polytope.programs.solutions import ProgramSolution, Termination

VIOLATION = 1e-6
SolveWith = Callable[[CutPool], ProgramSolution]


def cutting_planes(
    solve_with: SolveWith, projection: ProjectionGraph, cuts: CutPool, tolerance: float, budget: Budget
) -> ProgramSolution:
    """Solve, append the inequalities that the optimum violates, and repeat until there are none."""
    best = ProgramSolution(Termination.UNFINISHED, rounds=0)
    while not budget.spent:
        solution = solve_with(cuts)
        if solution.beliefs is None:
            return solution if solution.finished else replace(best, status=solution.status)
        best = replace(solution, rounds=best.rounds + 1)
        cut = projection.cut_probabilities(solution.beliefs)
        cuts = cuts.plus(violated_cycles(projection.network, cut, tolerance, budget=budget))
        if len(cuts) == len(best.cuts) and not budget.spent:
            return best
    return replace(best, status=Termination.UNFINISHED)


def simplex_cycles(consistency: Consistency, costs: Floats, support: Bools, budget: Budget) -> Cycles:
    """Inequalities enough for max costs · b over the cycle polytope, or those found in the time.

    highspy keeps its basis between rounds, where cvxpy would start each from nothing.
    """
    projection = ProjectionGraph(consistency.layout)
    highs = quiet_highs()
    highs.addVars(len(costs), np.zeros(len(costs)), np.where(support, np.inf, 0.0))
    highs.changeColsCost(len(costs), np.arange(len(costs)), -costs)
    add_rows(highs, consistency.matrix, consistency.right_side, consistency.right_side)
    first_cut = highs.getNumRow()

    def solve_with(cuts: CutPool) -> ProgramSolution:
        if len(added := cuts.cycles[np.arange(highs.getNumRow() - first_cut, len(cuts))]):
            rows, least = projection.rows(added)
            add_rows(highs, rows, least, np.full(len(least), np.inf))
        if not run_highs(highs, budget):
            return ProgramSolution(Termination.UNFINISHED)
        beliefs = np.array(highs.getSolution().col_value)
        return ProgramSolution(Termination.OPTIMAL, -highs.getObjectiveValue(), beliefs, cuts=cuts)

    return cutting_planes(solve_with, projection, CutPool(), VIOLATION, budget).cycles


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
