"""Bounds on marginals where the exact sum is out of reach."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from messagepassing import sumproduct
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.inference import Settings
from polytope.proof.derivation import Problem
from polytope.proof.rules.locality import LEAST_THRESHOLD, localise
from polytope.proof.rules.marginals import condition, confine
from polytope.proof.rules.splits import join, part
from polytope.proof.verdict import tolerance
from polytope.provers.buckets import bound_sum
from polytope.provers.ledger import Ledger
from polytope.provers.sums.exact import exact_sum, fraction

FIRST_THRESHOLD = 0.1
DEEPENING = 3.0  # each round of walks divides the threshold by this, and takes about this much longer
WALK_SHARE = 0.4  # of the time, after which restricted sums may take over
RARE_STATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)  # states this much less likely than the best are left out
LEAST_PART_SECONDS = 0.05


def estimate_marginals(problem: Problem, budget: Budget) -> Floats | None:
    with suppress(OverBudget):
        return sumproduct.bp(problem.graph, Settings(budget=budget)).marginals
    return None


def narrow(ledger: Ledger, budget: Budget) -> None:
    """Deepen the walks. If the gap on ln Z turns out to promise more than they do, use restricted sums."""
    walks = Walks(ledger)
    with suppress(OverBudget):
        walks.deepen(fraction(budget, WALK_SHARE))
    # A gap g on each restricted sum leaves a marginal p a width of about 2g·p·(1 − p).
    if (ledger.upper - ledger.lower) / 4 < _widths(ledger).mean():
        sum_likely_states(ledger, fraction(budget, 1 / 2))
        bound_each_state(ledger, budget)
    walks.deepen(budget)


def open_variables(ledger: Ledger) -> Ints:
    """Those whose marginals are still too wide, the widest first."""
    widths = _widths(ledger) * (ledger.upper > -math.inf)
    return np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > tolerance(0, ledger.gap))]


def _widths(ledger: Ledger) -> Floats:
    layout = ledger.problem.layout
    lows, highs = ledger.interval.marginals or (0.0, np.ones(layout.state_count))
    return np.maximum.reduceat(highs - lows, layout.state_offsets[:-1])


class Walks:
    """Rounds of ever longer walks from the open variables. It can be stopped and resumed."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.threshold = ledger, FIRST_THRESHOLD
        self.waiting, self.seconds_each = open_variables(ledger), 1e-9

    def deepen(self, budget: Budget) -> None:
        while len(self.waiting) and self.threshold >= LEAST_THRESHOLD:
            # Roots that the deadline cuts off are lost together, so take what fits half of the time left.
            count = int(min(len(self.waiting), budget.seconds_left / 2 / self.seconds_each))
            if not count:
                return
            began, bound = (
                clock(),
                localise(self.ledger.problem.under(budget), self.waiting[:count], self.threshold),
            )
            self.ledger.offer(bound, "self-avoiding walks")
            self.waiting, self.seconds_each = self.waiting[count:], max(clock() - began, 1e-6) / count
            if not len(self.waiting):
                self.waiting, self.threshold = open_variables(self.ledger), self.threshold / DEEPENING
                self.seconds_each *= DEEPENING


def sum_likely_states(ledger: Ledger, budget: Budget) -> None:
    """Sum exactly over ever more of the states that belief propagation finds likely."""
    problem, layout = ledger.problem.under(budget), ledger.problem.layout
    estimate = estimate_marginals(problem, fraction(budget, 1 / 4))
    if estimate is None:
        return
    tops = np.maximum.reduceat(estimate, layout.state_offsets[:-1])[layout.state_variables]
    for rare in RARE_STATES:
        bound = exact_sum(confine(problem, ledger.best(), estimate >= rare * tops), marginals=True)
        if bound is None:
            return
        ledger.offer(bound, "a sum over the likely states")


def bound_each_state(ledger: Ledger, budget: Budget) -> None:
    """For each open variable in turn, bound the sum that each of its states leaves."""
    variables, problem = open_variables(ledger), ledger.problem.under(budget)
    states = max(1, problem.layout.cardinalities[variables].sum())
    seconds = max(budget.seconds_left / states, LEAST_PART_SECONDS)
    for variable in variables:
        split = condition(problem, variable)
        parts = [Ledger(part(split, state), ledger.gap) for state in range(split.junction.count)]
        for each in parts:
            budget.require()
            bound_sum(each, each.problem, budget.within(seconds))
        ledger.offer(join(*(each.best() for each in parts)), "restricted sums")
