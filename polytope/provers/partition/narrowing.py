"""Bounds on marginals where the exact sum is out of reach."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.inference import Settings
from messagepassing.sumproduct.bp import bp
from polytope.proof.derivation import Problem
from polytope.proof.rules.locality import LEAST_THRESHOLD, localise
from polytope.proof.rules.marginals import condition, confine
from polytope.proof.rules.splits import join, part
from polytope.proof.verdict import tolerance
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets import bound_sum
from polytope.provers.partition.exact import exact_sum

WALKS = "self-avoiding walks"
FIRST_THRESHOLD = 0.1
DEEPENING = 3.0  # each round of walks divides the threshold by this, and takes about this much longer
INSTANT = 1e-9
PATIENCE, VAGUE = 0.2, 0.5  # after this share of their time, walks that leave this mean width give way
RARE_STATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)  # states this much less likely than the best are left out
LEAST_PART_SECONDS = 0.05


def estimate_marginals(problem: Problem, budget: Budget) -> Floats | None:
    with suppress(OverBudget):
        return bp(problem.graph, Settings(budget=budget)).marginals
    return None


def start_walks(ledger: Ledger, budget: Budget) -> Walks:
    """Deepen the walks until the budget ends, or a small part of it if they say little."""
    walks, patience = Walks(ledger), budget.fraction(PATIENCE)
    with suppress(OverBudget):
        while walks.extend(budget) and not (patience.spent and _widths(ledger).mean() > VAGUE):
            pass
    return walks


def narrow(walks: Walks, budget: Budget) -> None:
    """Go on with the walks, and turn to restricted sums once the gap on ln Z promises more than they do."""
    ledger = walks.ledger

    def sums_promise_more() -> bool:
        # A gap g on each restricted sum leaves a marginal p a width of about 2g·p·(1 − p).
        return (ledger.upper - ledger.lower) / 4 < _widths(ledger).mean()

    with suppress(OverBudget):
        while not sums_promise_more() and walks.extend(budget.fraction(1 / 2)):
            pass
    if sums_promise_more():
        sum_likely_states(ledger, budget.fraction(1 / 2))
        bound_each_state(ledger, budget)
    while walks.extend(budget):
        pass


def open_variables(ledger: Ledger) -> Ints:
    """Those whose marginals are still too wide, the widest first."""
    widths = _widths(ledger) * (ledger.upper > -math.inf)
    return np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > tolerance(0, ledger.gap))]


def _widths(ledger: Ledger) -> Floats:
    layout = ledger.problem.layout
    lows, highs = ledger.interval.marginals or (0.0, np.ones(layout.state_count))
    return np.maximum.reduceat(highs - lows, layout.state_offsets[:-1])


class Walks:
    """Rounds of ever longer walks from the open variables. A call costs `setup`, and `each` for a root."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.threshold, self.waiting = ledger, FIRST_THRESHOLD, open_variables(ledger)
        self.setup, self.each = 0.0, INSTANT

    def extend(self, budget: Budget) -> bool:
        """Take the roots that fit half of the time left, since a cut-off loses all. False if none does."""
        count = int(min(len(self.waiting), (budget.seconds_left - self.setup) / 2 / self.each))
        if count <= 0 or self.threshold < LEAST_THRESHOLD:
            return False
        began, roots, self.waiting = clock(), self.waiting[:count], self.waiting[count:]
        self.ledger.offer(localise(self.ledger.problem.under(budget), roots, self.threshold), WALKS)
        seconds = clock() - began
        self.setup = min(self.setup or seconds, seconds)
        self.each = max((seconds - self.setup) / count, INSTANT)
        if not len(self.waiting):
            step = DEEPENING if seconds > 2 * self.setup else DEEPENING**2
            self.waiting, self.threshold, self.each = (
                open_variables(self.ledger),
                self.threshold / step,
                self.each * step,
            )
        return True


def sum_likely_states(ledger: Ledger, budget: Budget) -> None:
    """Sum exactly over ever more of the states that belief propagation finds likely."""
    problem, layout = ledger.problem.under(budget), ledger.problem.layout
    estimate = estimate_marginals(problem, budget.fraction(1 / 4))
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
