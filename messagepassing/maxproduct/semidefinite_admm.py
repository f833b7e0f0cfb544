"""ADMM for the doubly non-negative relaxation of a pairwise model (Oliveira, Wolkowicz and Xu 2018).

With z = (indicator of each state, 1), relax Y = z zᵀ to a positive semidefinite matrix with entries in [0, 1]
that is 0 at impossible pairs and sums right over each variable. The multiplier of Y ⪰ 0 is a sum of squares.
Added to θ, it makes the local relaxation as tight as this one.
"""

import math

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats
from messagepassing.budget import clock
from messagepassing.tables import slacks

PENALTY = 0.25  # ADMM's, over the size of the costs
CORNER = 0.35  # the weight of the constant coordinate, over the root of the number of variables
STEP = 0.9  # of each half of the multiplier's update
CONVERGED = 2e-3  # the size of a step
MOST_ITERATIONS = 2000


class SemidefiniteAdmm:
    """Tables of three or more variables are left out."""

    def __init__(self, graph: FactorGraph) -> None:
        layout = graph.layout
        count = layout.variable_count
        self._scales = np.append(np.ones(layout.state_count), max(1.0, CORNER * math.sqrt(count)))
        sums = np.vstack([np.eye(count)[layout.state_variables], -np.ones(count)])
        self._normals = np.linalg.qr(sums / self._scales[:, None])[0]

        costs = _cost_matrix(graph)
        scales = np.outer(self._scales, self._scales)
        self._ceilings = np.isfinite(costs) * scales
        costs = np.nan_to_num(costs, neginf=0.0) / scales
        size = np.linalg.norm(self._tangent(costs)) / math.sqrt(count)
        self._penalty = float(PENALTY * max(size, -1e-3 * costs.min(), 1e-30))
        self._costs = costs / self._penalty
        uniform = np.append(1 / layout.cardinalities[layout.state_variables], 1.0)
        self._moments = np.outer(uniform, uniform) * self._ceilings
        self._multipliers = np.zeros_like(self._moments)
        self.forms = np.zeros((0, len(uniform)))  # a row c for each square (c·z)² of the multiplier
        self._seconds_each = 0.0
        self.iterations = 0
        self.finished = False

    def advance(self, budget: Budget, until: int = MOST_ITERATIONS) -> None:
        """An eigendecomposition cannot be interrupted, so none is begun that would pass the deadline."""
        while self.iterations < until and not self.finished and budget.seconds_left > self._seconds_each:
            started = clock()
            step = self._iterate()
            self._seconds_each = clock() - started
            self.iterations += 1
            self.finished = step <= CONVERGED or self.iterations >= MOST_ITERATIONS

    def _iterate(self) -> float:
        """Project onto the cone and then onto the box, and return the size of the step."""
        values, vectors = np.linalg.eigh(self._tangent(self._moments + self._multipliers))
        roots = vectors * np.sqrt(np.abs(values))
        negative, positive = roots[:, values < 0], roots[:, values > 0]
        self.forms = negative.T * self._scales * math.sqrt(self._penalty)
        cone = positive @ positive.T
        before = self._moments
        self._multipliers += STEP * (before - cone)
        self._moments = np.clip(cone + self._costs - self._multipliers, 0, self._ceilings)
        self._moments[-1, -1] = self._ceilings[-1, -1]
        self._multipliers += STEP * (self._moments - cone)
        return float(np.linalg.norm(self._moments - cone) + np.linalg.norm(self._moments - before))

    def _tangent(self, matrix: Floats) -> Floats:
        """P M P, where P projects onto the vectors z that sum right."""
        across = matrix @ self._normals
        half = (across - self._normals @ (self._normals.T @ across) / 2) @ self._normals.T
        return matrix - half - half.T


def _cost_matrix(graph: FactorGraph) -> Floats:
    """θ(x) = zᵀ C z + a constant, with −inf at impossible pairs."""
    layout, states = graph.layout, graph.layout.state_count
    theta = -slacks(layout, graph.theta)
    pairs = np.flatnonzero(layout.arities == 2)
    firsts, seconds = layout.only(pairs).scope_variables.reshape(-1, 2).T
    rows = layout.entries_of(firsts)[layout.projection(pairs, firsts)]
    columns = layout.entries_of(seconds)[layout.projection(pairs, seconds)]
    costs = np.zeros((states + 1, states + 1))
    np.add.at(costs, (rows, columns), theta[layout.entries_of(pairs)] / 2)
    costs += costs.T
    costs[:-1, :-1][layout.state_variables[:, None] == layout.state_variables] = -np.inf
    np.fill_diagonal(costs[:-1], theta[:states])
    return costs
