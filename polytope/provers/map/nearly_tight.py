"""Close a large pairwise problem whose local relaxation is loose in only a few places, as in proteins."""

import itertools

from messagepassing import Budget
from messagepassing.maxproduct.cluster_pursuit import pursue_clusters
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import add_factors
from polytope.provers import tuning
from polytope.provers.map.local_relaxation import descend
from polytope.provers.map.reducing import Reduced


def pursue_early(reduced: Reduced, budget: Budget) -> None:
    """Add clusters from rough beliefs, for as long as the gap falls fast.

    Rough beliefs show where the relaxation is loose long before it is solved. The shared problem keeps only
    the first messages, so it stays pairwise.
    """
    ledger, problem = reduced.ledger, reduced.problem
    if problem.layout.entry_count < tuning.LEAST_EARLY_PURSUIT_ENTRIES or not problem.graph.is_pairwise:
        return
    top = factorwise(problem).upper
    problem, beliefs = descend(ledger, problem, budget, tuning.FIRST_PURSUIT_ROUNDS)
    reduced.problem = problem
    ledger.offer(factorwise(problem), "message passing")
    promising = ledger.width < tuning.NEARLY_TIGHT_SHARE * (top - ledger.lower)
    for rounds in itertools.count(tuning.FIRST_PURSUIT_ROUNDS + 1):
        if not promising or beliefs is None or ledger.closed or budget.spent:
            return
        gap, clusters = ledger.width, pursue_clusters(problem.graph, beliefs, budget)
        problem = add_factors(problem, clusters.arities, clusters.scope_variables)
        problem, beliefs = descend(ledger, problem, budget, rounds)
        ledger.offer(factorwise(problem), "message passing with clusters")
        promising = ledger.width < tuning.PURSUIT_STALL_SHARE * gap
