"""Marginals of a Bayesian network from the ancestors of the evidence and of the variables in question."""

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.barren import barren_slots
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.barren import drop_barren
from polytope.proof.rules.splits import meet
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import exact_sum

ANCESTORS = "exact sums over ancestors"


def sum_ancestors(ledger: Ledger, turn: Budget) -> None:
    """Sum exactly over the ancestors of groups of open variables, from the roots down, while that is quick.

    A group doubles after a sum that succeeds, and halves after one that does not.
    """
    problem = ledger.problem
    all_barren = _barren(problem, np.zeros(problem.layout.variable_count, bool))
    if not len(all_barren):
        return
    waiting = np.argsort(_ancestries(problem, all_barren), kind="stable")
    size, failures = 1, 0
    known: list[Bound] = []
    while failures < tuning.ANCESTOR_FAILURES and not turn.spent:
        waiting = waiting[np.isin(waiting, ledger.open_variables)]
        if not len(waiting):
            return
        kept = np.zeros(problem.layout.variable_count, bool)
        kept[waiting[:size]] = True
        attempt = problem.under(turn.fraction(tuning.ANCESTOR_SUM_SHARE))
        bound = exact_sum(drop_barren(attempt, _barren(problem, kept)), marginals=True)
        if bound is not None:
            known = [meet(problem, bound, *known)]  # one bound, so that the ledger lifts no list
            ledger.offer(known[0], ANCESTORS)
            waiting, size = waiting[size:], min(2 * size, len(waiting))
            failures = 0
        elif size > 1:
            size //= 2
        else:
            waiting, failures = waiting[1:], failures + 1


def _barren(problem: Problem, kept: Bools) -> Ints:
    return barren_slots(problem.graph, kept, tuning.BARREN_SPREADS[0])


def _ancestries(problem: Problem, slots: Ints) -> Floats:
    """The log of each variable's number of ancestors, with one counted for each path to it."""
    layout = problem.layout
    logs = np.zeros(layout.variable_count)
    for slot in slots[::-1]:
        family = layout.scope(layout.slot_factors[slot])
        logs[layout.scope_variables[slot]] = np.logaddexp.reduce(logs[family])
    return logs
