"""Column generation: is a point in the convex hull of vertices that only an oracle can list?"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Floats, Ints
from polytope.programs.cutting import add_rows, quiet_highs, run_highs

Oracle = Callable[[Floats], tuple[Any, Floats]]  # direction → the farthest vertex: its name, and itself
ACCURACY = 1e-10
LEAST_BATCH, BATCH_SHARE = 5, 0.25  # vertices added in a round, and as a share of the dimension


class Mixture(NamedTuple):
    """The nearest mixture found. If `direction` is set, the point lies beyond every vertex along it."""

    names: Ints
    weights: Floats
    direction: Floats | None = None


def nearest_mixture(point: Floats, oracle: Oracle, tolerance: float, budget: Budget) -> Mixture:
    """Minimise ‖Σ p_k v_k − point‖₁ over distributions p on known vertices; add those its dual y favours.

    The distance to the hull is at least y·point − max_v y·v. More vertices come from herding (Welling 2009),
    which picks each to make up for how far the sum of the earlier ones falls short of the point.
    """
    count = len(point)
    shortfall = point.copy()
    target = np.append(point, 1.0)
    solver = quiet_highs()
    for option in ("primal_feasibility_tolerance", "dual_feasibility_tolerance"):
        solver.setOptionValue(option, ACCURACY)
    solver.setOptionValue("simplex_strategy", 4)  # primal, since new columns leave the basis feasible
    solver.addVars(2 * count, np.zeros(2 * count), np.full(2 * count, np.inf))
    solver.changeColsCost(2 * count, np.arange(2 * count), np.ones(2 * count))
    slack = sparse.eye_array(count + 1, count)
    add_rows(solver, sparse.hstack([slack, -slack], format="csr"), target, target)
    names: list[Any] = []
    found = [oracle(point)]
    while True:
        for name, vertex in found:
            rows = np.flatnonzero(column := np.append(vertex, 1.0))
            solver.addCol(0.0, 0.0, np.inf, len(rows), rows, column[rows])
            names.append(name)
        if not run_highs(solver, budget):
            raise OverBudget("the time ran out")
        solution = solver.getSolution()
        errors, weights = np.split(np.array(solution.col_value), [2 * count])
        used = np.flatnonzero(weights > 0)
        nearest = Mixture(np.array([names[k] for k in used]), weights[used] / weights[used].sum())
        if errors.max(initial=0) <= tolerance:
            return nearest
        direction = np.array(solution.row_dual[:count])
        best = oracle(direction)
        proved = direction @ (point - best[1])
        if proved > tolerance * np.abs(direction).sum() and proved >= errors.sum() / 2:
            return nearest._replace(direction=direction)
        if proved >= errors.sum() - 10 * ACCURACY:
            return nearest
        found = [best]
        while len(found) < max(LEAST_BATCH, BATCH_SHARE * count) and not budget.spent:
            found.append(oracle(shortfall))
            shortfall += point - found[-1][1]
