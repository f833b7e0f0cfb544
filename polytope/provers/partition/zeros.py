"""When a sum goes to the search with components and caching, and for how long."""

import math
from contextlib import suppress

from messagepassing import Budget, OverBudget
from messagepassing.elimination import elimination_order
from messagepassing.speeds import speeds
from polytope.proof.derivation import Problem
from polytope.provers import mini_buckets, tuning
from polytope.provers.counting import Counting, Halt, is_logical, suits
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import ExactSum


def count_logical(ledger: Ledger) -> Problem:
    """Search a wide logical model before any other method. Returns its simplest form."""
    if not is_logical(ledger.problem) or _is_narrow(ledger):
        return ledger.problem
    problem = _count(ledger, ledger.problem, ledger.budget.fraction(tuning.LOGICAL_COUNTING_SHARE))
    if ledger.wants_marginals and not ledger.wanted.all():
        return ledger.problem  # in the simpler form, a wanted variable may have given way to one that is not
    return problem.under(ledger.budget)


def count_weighted(ledger: Ledger, problem: Problem, turn: Budget) -> None:
    """Try the search on any other model with many zeros, once contraction has proved out of reach."""
    if not suits(problem) or is_logical(problem):
        return
    share = turn.fraction(tuning.WEIGHTED_COUNTING_SHARE)
    smaller = _count(ledger, problem, share)
    if not ledger.answered and smaller.layout.state_count < problem.layout.state_count:
        ExactSum(smaller, ledger.wants_marginals, turn).offer(ledger, turn)


def _is_narrow(ledger: Ledger) -> bool:
    share = ledger.budget.fraction(tuning.COUNTING_ORDER_SHARE)
    order = elimination_order(
        ledger.problem.layout, tries=1, budget=share, widest=tuning.NARROW_FORMULA_WIDTH
    )
    return speeds().entry * order.total < tuning.BRIEF_COUNTING_SECONDS


def _count(ledger: Ledger, problem: Problem, share: Budget) -> Problem:
    """Each stage has a brief turn, and then as long as a contraction leaves it. Returns the simplest form."""
    counting, brief = Counting(ledger, problem), tuning.BRIEF_COUNTING_SECONDS
    with suppress(OverBudget):
        if counting.reduce(share.within(brief)) is Halt.PAUSED:
            rest = share.fraction(tuning.BACKBONE_SHARE).within(_seconds_to_spare(ledger, counting.problem))
            if counting.reduce(rest) is Halt.PAUSED:
                return counting.problem
        if counting.elimination_seconds < tuning.LEAST_COUNTING_SECONDS:
            return counting.problem
        if counting.search(share.within(min(brief, counting.elimination_seconds))) is Halt.PAUSED:
            spare = _seconds_to_spare(ledger, counting.problem)
            if spare == math.inf:
                _search_at_length(ledger, counting, share)
            elif counting.search(share.within(spare)) is Halt.PAUSED:
                return counting.problem
        counting.offer_part(share)
    return counting.problem


def _search_at_length(ledger: Ledger, counting: Counting, share: Budget) -> None:
    """A search that does not end soon may leave no time, so a rough bound is made before it goes on."""
    if counting.search(share.fraction(tuning.UNGUARDED_COUNTING_SHARE)) is Halt.PAUSED:
        rough = ledger.budget.fraction(tuning.ROUGH_BOUND_SHARE).within(tuning.BRIEF_ROUGH_BOUND_SECONDS)
        mini_buckets.bound_sum(ledger, counting.problem.under(ledger.budget), rough, quick=True)
        if not ledger.answered:
            counting.search(share)


def _seconds_to_spare(ledger: Ledger, problem: Problem) -> float:
    """A share of the time that contraction needs, or infinity if that is out of reach."""
    plan = ExactSum(problem, ledger.wants_marginals, ledger.budget.fraction(tuning.SUM_PRESOLVE_SHARE))
    plan.planner.search(ledger.budget, tuning.BRIEF_COUNTING_SECONDS)
    if plan.planner.tree is None or not plan.is_within(ledger.budget):
        return math.inf
    return tuning.RIVAL_COUNTING_SHARE * plan.planner.tree.seconds
