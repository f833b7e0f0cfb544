"""Bounds from the local relaxation: pass messages while that pays, and add clusters or squares."""

import contextlib
import math
from itertools import islice

import numpy as np

from messagepassing import Budget, Layout, OverBudget
from messagepassing.arrays import Floats
from messagepassing.maxproduct.cluster_pursuit import pursue_clusters
from messagepassing.maxproduct.descent import DualDescent
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.semidefinite_admm import SemidefiniteAdmm
from messagepassing.scopes import nested_arcs
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.shifts import BYTES_PER_TERM, add_factors, shift
from polytope.proof.rules.squares import MAX_COEFFICIENT, MAX_EXPONENT, add_squares
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.primal_heuristics import round_dual
from polytope.provers.map.reducing import Incumbent, Reduced, reduce
from polytope.provers.scheduler import overtime


def descend(
    incumbent: Incumbent, problem: Problem, budget: Budget, rounds: int = tuning.PDHG_ROUNDS
) -> tuple[Problem, Floats | None]:
    """The reparameterised problem, and the relaxation's beliefs if PDHG came to run.

    Each method rounds after every step, and ends when its progress is small beside the gap.
    """
    descent = _DescentToCutoff(incumbent, problem, budget)
    for fall in descent.batches(Dual.trws, tuning.TRWS_SWEEPS_PER_ROUNDING):
        round_dual(incumbent, problem, descent.dual)
        if not fall > tuning.TRWS_STALL_SHARE * descent.gap:
            break
    with contextlib.suppress(OverBudget):
        for fall, latest, pdhg in islice(descent.rounds(), rounds):
            round_dual(incumbent, problem, latest)
            stalled = max(fall, abs(latest.value - pdhg.value)) < tuning.PDHG_SETTLED_SHARE * descent.gap
            if stalled and pdhg.infeasibility < tuning.PDHG_SETTLED_INFEASIBILITY:
                break
    dual = descent.dual
    return shift(problem, dual.parents, dual.children, dual.messages), descent.beliefs


def tighten_with_clusters(reduced: Reduced, turn: Budget) -> bool:
    """A prover: solve the relaxation, add the clusters that cut its optimum off, and reduce.

    It overruns its turn rather than choose clusters from unsettled beliefs.
    """
    ledger = reduced.ledger
    budget = overtime(ledger, turn)
    problem, beliefs = descend(ledger, reduced.problem, budget)
    ledger.offer(factorwise(problem), "message passing with clusters")
    if ledger.closed:
        return False
    if beliefs is not None and not budget.spent:
        clusters = pursue_clusters(problem.graph, beliefs, budget)
        problem = add_factors(problem, clusters.arities, clusters.scope_variables)
    reduced.problem = reduce(ledger, problem)
    ledger.offer(factorwise(reduced.problem), "pruning and elimination")
    return reduced.problem.layout.variable_count > 0


class _DescentToCutoff(DualDescent):
    def __init__(self, incumbent: Incumbent, problem: Problem, budget: Budget) -> None:
        super().__init__(Dual(problem.graph, budget, nested_arcs(problem.layout, problem.budget)))
        self._incumbent = incumbent

    @property
    def finished(self) -> bool:
        return super().finished or self._incumbent.closed or self.gap <= 0

    @property
    def gap(self) -> float:
        return min(self.dual.value - self._incumbent.cutoff, self.dual.spread + 1)


class SumOfSquares:
    """A prover: run ADMM on the semidefinite relaxation, add its multiplier's squares, and pass messages."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger = ledger
        self._problem = problem
        self._admm: SemidefiniteAdmm | None = None

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether the matrix is small enough, and the model made mostly of many pairs."""
        pairs = np.count_nonzero(layout.arities == 2)
        dense = pairs >= tuning.LEAST_SEMIDEFINITE_DENSITY * layout.variable_count
        mostly_pairs = pairs > np.count_nonzero(layout.arities > 2)
        return bool(dense and mostly_pairs) and layout.state_count <= tuning.MOST_SEMIDEFINITE_STATES

    def __call__(self, turn: Budget) -> bool:
        ledger = self._ledger
        turn.require_memory(BYTES_PER_TERM * 2 * self._problem.layout.state_count**2)
        if self._admm is None:
            self._problem = reduce(ledger, self._problem)
            if not self._problem.layout.variable_count:
                ledger.offer(factorwise(self._problem), "pruning and elimination")
                return False
            self._admm = SemidefiniteAdmm(self._problem.graph)
        self._admm.advance(overtime(ledger, turn), until=tuning.LEAST_ADMM_ITERATIONS)
        self._admm.advance(turn.fraction(tuning.ADMM_TURN_SHARE))
        squared = _with_squares(self._problem, self._admm.forms)
        squared, _ = descend(ledger, squared, overtime(ledger, turn), tuning.PDHG_ROUNDS_AFTER_SQUARES)
        ledger.offer(factorwise(squared), "the semidefinite relaxation")
        return not self._admm.finished


def _with_squares(problem: Problem, forms: Floats) -> Problem:
    """Add the squares of the forms, rounded to whole multiples of a power of two."""
    exponent = math.frexp(np.abs(forms).max(initial=0.0))[1] - tuning.SQUARE_COEFFICIENT_BITS
    exponent = int(np.clip(exponent, -MAX_EXPONENT // 2, MAX_EXPONENT // 2))
    scaled = np.ldexp(forms, -exponent).clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
    coefficients = np.rint(scaled).astype(np.int64)
    squared = add_squares(problem, coefficients[coefficients.any(axis=1)].ravel(), 2 * exponent)
    problem.budget.require()
    return compact(squared)
