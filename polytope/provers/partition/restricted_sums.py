"""Bounds on marginals from sums over restricted models, and their turns with the walks."""

from contextlib import suppress
from functools import partial

import numpy as np

from messagepassing.budget import Budget, OverBudget
from messagepassing.inference import Beliefs, Settings
from polytope.proof.derivation import Problem
from polytope.proof.rules.marginals import condition, confine
from polytope.proof.rules.splits import join, part
from polytope.proof.verdict import tolerance
from polytope.provers import mini_buckets, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import exact_sum
from polytope.provers.partition.walk_rounds import SelfAvoidingWalks
from polytope.provers.scheduler import Policy, Scheduler


def estimate(problem: Problem, budget: Budget) -> Beliefs | None:
    """Belief propagation's ln Z and marginals."""
    from messagepassing.sumproduct.bp import bp

    with suppress(OverBudget):
        return bp(problem.graph, Settings(budget=budget))
    return None


def narrow(walks: SelfAvoidingWalks, turn: Budget) -> bool:
    """A prover: walks while they promise more, then restricted sums, then walks again."""
    ledger = walks.ledger
    before = ledger.marginal_widths.sum()

    def promising_walks(share: Budget) -> bool:
        # A gap g on each restricted sum leaves a marginal p a width of about 2g·p·(1 − p).
        return ledger.width / 4 >= ledger.marginal_widths.mean() and walks(share.fraction(1 / 2))

    sums = [partial(sum_likely_states, ledger), partial(bound_each_state, ledger)]
    for stage in ([promising_walks], sums, [walks]):
        Scheduler(ledger, [(prover, 1.0) for prover in stage], Policy.IN_ORDER)(turn)
    return ledger.marginal_widths.sum() < before


def sum_likely_states(ledger: Ledger, turn: Budget) -> bool:
    """A prover for one turn: exact sums over ever more of the states that belief propagation finds likely."""
    problem, layout = ledger.problem.under(turn), ledger.problem.layout
    beliefs = estimate(problem, turn.fraction(1 / 4))
    if beliefs is None or beliefs.marginals is None:
        return False
    tops = np.maximum.reduceat(beliefs.marginals, layout.state_offsets[:-1])[layout.state_variables]
    for odds in tuning.RARE_STATE_ODDS:
        bound = exact_sum(confine(problem, ledger.best(), beliefs.marginals >= odds * tops), marginals=True)
        if bound is None:
            break
        ledger.offer(bound, "a sum over the likely states")
    return False


def bound_each_state(ledger: Ledger, turn: Budget) -> bool:
    """A prover for one turn: for each open variable, bounds on the sum that each of its states leaves."""
    problem, variables = ledger.problem.under(turn), ledger.open_variables
    states = max(1, problem.layout.cardinalities[variables].sum())
    seconds = max(turn.seconds_left / states, tuning.LEAST_RESTRICTED_SUM_SECONDS)
    gap = tolerance(0, ledger.gap)
    for variable in variables:
        split = condition(problem, variable)
        parts = [Ledger(part(split, state), gap) for state in range(split.junction.count)]
        for each in parts:
            turn.require()
            mini_buckets.bound_sum(each, each.problem, turn.within(seconds))
        ledger.offer(join(*(each.best() for each in parts)), "restricted sums")
    return False
