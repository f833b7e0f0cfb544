"""Bounds for dense pairwise models from the doubly non-negative relaxation, by ADMM.

With z = (indicator of each state, 1), relax Y = z zᵀ to a positive semidefinite matrix with entries in [0, 1]
that is 0 at impossible pairs and sums right over each variable (Oliveira, Wolkowicz and Xu 2018).
The multiplier of Y ⪰ 0 is a sum of squares. Added to θ, it makes the local relaxation as tight as this one.
"""

import math

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.rules.squares import MAX_COEFFICIENT, MAX_EXPONENT, add_squares, pair_states
from polytope.provers.ledger import Ledger
from polytope.provers.map.descending import descend
from polytope.provers.map.reducing import reduce
from polytope.provers.scheduler import overtime

PENALTY = 0.25  # ADMM's, over the size of the costs
CORNER = 0.35  # the weight of the constant coordinate, over the root of the number of variables
STEP = 0.9  # of each half of the multiplier's update
COEFFICIENT_BITS = 14
CONVERGED = 2e-3  # the size of a step of ADMM
LEAST_ITERATIONS, MOST_ITERATIONS = 40, 2000  # the former before the multiplier is worth checking
ITERATING_SHARE = 0.75  # of a turn
MOST_STATES, LEAST_DENSITY = 2000, 4  # the latter in pairs for each variable


class Semidefinite:
    """Tables of three or more variables are left to the local relaxation."""

    def __init__(self, graph: FactorGraph) -> None:
        layout, states = graph.layout, graph.layout.state_count
        self._scales = np.append(np.ones(states), max(1.0, CORNER * math.sqrt(layout.variable_count)))
        sums = np.vstack(
            [np.eye(layout.variable_count)[layout.state_variables], -np.ones(layout.variable_count)]
        )
        self._normals = np.linalg.qr(sums / self._scales[:, None])[0]

        costs, scales = _cost_matrix(graph), np.outer(self._scales, self._scales)
        self._ceilings = np.isfinite(costs) * scales
        costs = np.nan_to_num(costs, neginf=0.0) / scales
        size = np.linalg.norm(self._tangent(costs)) / math.sqrt(layout.variable_count)
        self._penalty = float(PENALTY * max(size, -1e-3 * costs.min(), 1e-30))
        self._costs = costs / self._penalty
        uniform = np.append(1 / layout.cardinalities[layout.state_variables], 1.0)
        self._moments = np.outer(uniform, uniform) * self._ceilings
        self._multipliers = np.zeros_like(self._moments)
        self._forms = np.zeros((states + 1, 0))
        self.iterations, self.residual = 0, math.inf

    @property
    def finished(self) -> bool:
        return self.residual <= CONVERGED or self.iterations >= MOST_ITERATIONS

    def advance(self, iterations: int, budget: Budget) -> None:
        for _ in range(iterations):
            if self.finished or budget.spent:
                return
            values, vectors = np.linalg.eigh(self._tangent(self._moments + self._multipliers))
            roots = vectors * np.sqrt(np.abs(values))
            self._forms, positive = roots[:, values < 0], roots[:, values > 0]
            cone, before = positive @ positive.T, self._moments
            self._multipliers += STEP * (before - cone)
            self._moments = np.clip(cone + self._costs - self._multipliers, 0, self._ceilings)
            self._moments[-1, -1] = self._ceilings[-1, -1]
            self._multipliers += STEP * (self._moments - cone)
            apart = np.linalg.norm(self._moments - cone)
            moved = np.linalg.norm(self._moments - before)
            self.residual = float(apart + moved)
            self.iterations += 1

    def with_squares(self, problem: Problem) -> Problem:
        """The problem of this graph, with the current multiplier added."""
        forms = self._forms.T * self._scales * math.sqrt(self._penalty)
        exponent = math.frexp(np.abs(forms).max(initial=0.0))[1] - COEFFICIENT_BITS
        exponent = int(np.clip(exponent, -MAX_EXPONENT // 2, MAX_EXPONENT // 2))
        scaled = np.ldexp(forms, -exponent).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
        coefficients = np.rint(scaled).astype(np.int64)
        return compact(add_squares(problem, coefficients[coefficients.any(axis=1)].ravel(), 2 * exponent))

    def _tangent(self, matrix: Floats) -> Floats:
        """P M P, where P projects onto the vectors z that sum right."""
        across = matrix @ self._normals
        half = (across - self._normals @ (self._normals.T @ across) / 2) @ self._normals.T
        return matrix - half - half.T


def _cost_matrix(graph: FactorGraph) -> Floats:
    """θ(x) = zᵀ C z + a constant, with −inf at impossible pairs."""
    layout, states = graph.layout, graph.layout.state_count
    theta, pairs = -slacks(layout, graph.theta), np.flatnonzero(layout.arities == 2)
    costs = np.zeros((states + 1, states + 1))
    np.add.at(costs, pair_states(layout, pairs), theta[layout.entries_of(pairs)] / 2)
    costs += costs.T
    costs[:-1, :-1][layout.state_variables[:, None] == layout.state_variables] = -np.inf
    np.fill_diagonal(costs[:-1], theta[:states])
    return costs


def suits_semidefinite(layout: Layout) -> bool:
    """Whether the matrix is small enough, and the model made mostly of many pairs."""
    pairs = np.count_nonzero(layout.arities == 2)
    dense = pairs >= LEAST_DENSITY * layout.variable_count and pairs > np.count_nonzero(layout.arities > 2)
    return bool(dense) and layout.state_count <= MOST_STATES


class Squaring:
    """A prover: iterate, add the multiplier's squares to the problem, and pass messages on the result."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger, self._problem = ledger, problem
        self._relaxation: Semidefinite | None = None

    def __call__(self, budget: Budget) -> bool:
        ledger = self._ledger
        budget.require_memory(BYTES_PER_TERM * 2 * self._problem.layout.state_count**2)
        if self._relaxation is None:
            self._problem = reduce(ledger, self._problem)
            if not self._problem.layout.variable_count:
                ledger.offer(factorwise(self._problem), "pruning and elimination")
                return False
            self._relaxation = Semidefinite(self._problem.graph)
        relaxation = self._relaxation
        relaxation.advance(LEAST_ITERATIONS - relaxation.iterations, overtime(ledger, budget))
        relaxation.advance(MOST_ITERATIONS, budget.fraction(ITERATING_SHARE))
        squared = relaxation.with_squares(self._problem)
        squared = descend(ledger, squared, overtime(ledger, budget), rounds=2)[0]
        ledger.offer(factorwise(squared), "the semidefinite relaxation")
        return not relaxation.finished
