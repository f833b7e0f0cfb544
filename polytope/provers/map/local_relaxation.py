"""Bounds from the local relaxation: pass messages while that pays, and add clusters."""

import contextlib
from itertools import islice

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Floats
from messagepassing.maxproduct.cluster_pursuit import pursue_clusters
from messagepassing.maxproduct.descent import DualDescent
from messagepassing.maxproduct.dual import Dual
from messagepassing.scopes import nested_arcs
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import add_factors, shift
from polytope.provers import tuning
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
    """A prover: add the clusters that cut the last relaxation's optimum off, solve the new one, and reduce.

    It overruns its turn rather than choose clusters from unsettled beliefs. In this order a turn shows what
    its clusters gain, by which the scheduler judges it.
    """
    ledger, problem = reduced.ledger, reduced.problem
    budget = overtime(ledger, turn)
    if reduced.relaxation:
        (relaxed, settled), reduced.relaxation = reduced.relaxation, None
        clusters = pursue_clusters(relaxed.graph, settled, budget)
        problem = reduce(ledger, add_factors(relaxed, clusters.arities, clusters.scope_variables))
    if problem.layout.variable_count:
        problem, beliefs = descend(ledger, problem, budget)
        ledger.offer(factorwise(problem), "message passing with clusters")
        if ledger.closed:
            return False
        if beliefs is not None and not budget.spent:
            reduced.relaxation = problem, beliefs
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
