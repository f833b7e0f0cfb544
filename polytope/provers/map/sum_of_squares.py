"""The doubly non-negative bound, for a dense model that is not binary and pairwise."""

import math

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Floats
from messagepassing.maxproduct.semidefinite_admm import SemidefiniteAdmm
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.rules.squares import MAX_COEFFICIENT, MAX_EXPONENT, add_squares
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.local_relaxation import descend
from polytope.provers.map.reducing import reduce
from polytope.provers.scheduler import overtime


class SumOfSquares:
    """A prover: run ADMM on the semidefinite relaxation, add its multiplier's squares, and pass messages."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger = ledger
        self._problem = problem
        self._admm: SemidefiniteAdmm | None = None

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether the matrix is small enough, and the model made mostly of many pairs."""
        dense = layout.pairs_per_variable >= tuning.LEAST_SEMIDEFINITE_DENSITY
        mostly_pairs = np.count_nonzero(layout.arities == 2) > np.count_nonzero(layout.arities > 2)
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
