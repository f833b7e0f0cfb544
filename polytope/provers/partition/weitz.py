"""Both sides of ln Z for a weakly coupled binary model, as a chain of marginals (Weitz 2006)."""

import math
from contextlib import suppress

from messagepassing import Budget, OverBudget
from messagepassing.budget import clock
from messagepassing.maxproduct import local_search
from polytope.proof.derivation import Problem
from polytope.proof.rules.ratio_walks import chain_ratios, suits_ratios
from polytope.proof.rules.self_avoiding_walk_tree import LEAST_THRESHOLD
from polytope.provers import tuning
from polytope.provers.ledger import Ledger


def sum_by_walks(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Rounds of ever longer walks, for as long as they gain fast. A round that is cut off is lost."""
    if ledger.closed or not suits_ratios(problem):
        return
    trial = turn.fraction(tuning.CHAIN_TRIAL_SHARE)
    threshold, gap, last_seconds = tuning.FIRST_WALK_THRESHOLD, math.inf, math.inf
    attempt = turn.fraction(1 / 2)
    with suppress(OverBudget):
        # The likelier a state is, the less the log of its probability moves with the odds.
        likely = local_search(problem.graph, problem.layout.best_states(problem.graph.unary), trial)
        while threshold >= LEAST_THRESHOLD and not ledger.closed:
            began = clock()
            bound = chain_ratios(problem.under(attempt), likely, threshold)
            leads = ledger.offer(bound, "self-avoiding walks")
            seconds = clock() - began
            growth = tuning.CHAIN_GROWTH_MARGIN * max(seconds / last_seconds, 1)
            attempt = turn if leads else trial
            has_stalled = bound.upper - bound.lower > (1 - tuning.CHAIN_LEAST_PROGRESS) * gap
            if has_stalled or growth * seconds > attempt.seconds_left:
                return
            gap, last_seconds = bound.upper - bound.lower, seconds
            threshold /= tuning.CHAIN_DEEPENING
