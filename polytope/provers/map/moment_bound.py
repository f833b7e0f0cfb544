"""The semidefinite bound on a dense model that is not binary and pairwise."""

from collections.abc import Callable

import numpy as np

from messagepassing import Budget, Layout
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.reducing import reduce
from polytope.provers.scheduler import overtime


class MomentBound:
    """A prover: run ADMM on the relaxation `sdp`, and have its multipliers checked."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger = ledger
        self._problem = problem
        self._take_turn: Callable[[Budget], bool] | None = None

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether the matrix is small enough, and the model made mostly of many pairs."""
        pairs = np.count_nonzero(layout.arities == 2)
        dense = pairs >= tuning.LEAST_SEMIDEFINITE_DENSITY * layout.variable_count
        mostly_pairs = pairs > np.count_nonzero(layout.arities > 2)
        return bool(dense and mostly_pairs) and layout.state_count <= tuning.MOST_SEMIDEFINITE_STATES

    def __call__(self, turn: Budget) -> bool:
        if self._take_turn is None:
            problem = reduce(self._ledger, self._problem)
            self._ledger.offer(factorwise(problem), "pruning and elimination")
            if self._ledger.closed or not problem.layout.variable_count:
                return False
            self._take_turn = _admm(self._ledger, problem, overtime(self._ledger, turn))
        return self._take_turn(turn)


def _admm(ledger: Ledger, problem: Problem, budget: Budget) -> Callable[[Budget], bool]:
    """These modules load SciPy, which most runs do without."""
    from messagepassing.moments.admm import MomentAdmm
    from messagepassing.moments.indices import MomentIndices
    from messagepassing.moments.points import paired_regions
    from polytope.programs.bounds import bound_from_moments

    indices = MomentIndices(problem.layout)
    regions = paired_regions(problem.graph, indices)
    admm = MomentAdmm(regions, indices, budget)

    def take_turn(turn: Budget) -> bool:
        iterating = turn.fraction(tuning.ADMM_TURN_SHARE)
        while admm.advance(iterating) and not admm.finished:
            pass
        if admm.iterations >= tuning.LEAST_ADMM_ITERATIONS or admm.finished:
            ledger.offer(bound_from_moments(problem, regions, admm.duals), "the semidefinite relaxation")
        return not admm.finished

    return take_turn
