"""Cutting planes on warm-started HiGHS, to learn which cycle inequalities a linear program needs.

cvxpy passes HiGHS no basis, so each of its rounds would start from nothing.
"""

import highspy
import numpy as np
from scipy import sparse

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, ProjectionGraph, violated_cycles

VIOLATION = 1e-6
LEAST_FALL = 1e-9  # relative; rows are dropped only after the optimum fell, so the rounds cannot repeat


def binding_cycles(consistency: Consistency, costs: Floats, support: Bools, budget: Budget) -> Cycles:
    """The inequalities that bind max costs·b over the cycle polytope, or the latest if time runs out."""
    solver, projection = quiet_highs(), ProjectionGraph(consistency.layout)
    solver.addVars(len(costs), np.zeros(len(costs)), np.where(support, np.inf, 0.0))
    solver.changeColsCost(len(costs), np.arange(len(costs)), -costs)
    add_rows(solver, consistency.matrix, consistency.right_side, consistency.right_side)
    cycles, value = Cycles.joined(), np.inf
    while run_highs(solver, budget):
        cut = projection.cut_probabilities(np.array(solver.getSolution().col_value))
        found = violated_cycles(projection.network, cut, VIOLATION, budget=budget).without(cycles)
        before, value = value, -solver.getObjectiveValue()
        if value < before - LEAST_FALL * (1 + abs(value)):
            idle = cycles.slacks(cut) > VIOLATION
            solver.deleteRows(idle.sum(), len(consistency.right_side) + np.flatnonzero(idle))
            cycles = cycles[~idle]
        if not len(found):
            break
        rows, least = projection.rows(found)
        add_rows(solver, rows, least, np.full(len(least), np.inf))
        cycles = Cycles.joined(cycles, found)
    return cycles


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
