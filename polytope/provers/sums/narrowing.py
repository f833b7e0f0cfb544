"""Bounds on marginals where the exact sum is out of reach."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from messagepassing import sumproduct
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.inference import Settings
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.locality import LEAST_THRESHOLD, localise
from polytope.proof.rules.marginals import condition, confine
from polytope.proof.rules.splits import join, meet, part
from polytope.proof.verdict import tolerance
from polytope.provers import buckets
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import tidy
from polytope.provers.sums.exact import exact_sum, fraction

FIRST_THRESHOLD, DEEPENING = (
    1e-2,
    3.0,
)  # each round of walks divides the threshold, and takes about as much longer
MOST_GROUPS = 12  # a long round takes its roots in groups, so that the time limit loses only one of them
WALK_SHARE = 0.4  # of the time, after which restricted sums may take over
RARE_STATES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)  # estimated probabilities below which states are left out
LEAST_PART_SECONDS = 0.05


def estimate_marginals(problem: Problem, budget: Budget) -> Floats | None:
    with suppress(OverBudget):
        return sumproduct.bp(problem.graph, Settings(budget=budget)).marginals
    return None


def narrow_enough(ledger: Ledger) -> bool:
    if ledger.upper == -math.inf:
        return True
    lows, highs = ledger.interval.marginals or (0.0, 1.0)
    return ledger.closed and bool(np.all(highs - lows <= tolerance(0, ledger.gap)))


def narrow(ledger: Ledger, problem: Problem, budget: Budget) -> None:
    """Deepen the walks. If the gap on ln Z turns out to promise more than they do, use restricted sums."""
    marginals = Narrowing(ledger, problem)
    with suppress(OverBudget):
        marginals.walk(fraction(budget, WALK_SHARE))
    if ledger.upper - ledger.lower < 4 * marginals.widths.mean():
        with suppress(OverBudget):
            marginals.confine(fraction(budget, 1 / 2))
        marginals.condition(budget)
    marginals.walk(budget)


class Narrowing:
    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self.ledger, self.problem = ledger, problem
        self.best = meet(problem)
        self.threshold, self.round_seconds = FIRST_THRESHOLD, 0.0

    @property
    def widths(self) -> Floats:
        """The widest interval of each variable."""
        layout = self.problem.layout
        lows, highs = self.best.interval.marginals or (0.0, np.ones(layout.state_count))
        return np.maximum.reduceat(highs - lows, layout.state_offsets[:-1])

    def open_variables(self) -> Ints:
        """Those whose intervals are still too wide, the widest first."""
        widths = self.widths
        return np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > tolerance(0, self.ledger.gap))]

    def offer(self, bound: Bound, label: str) -> None:
        self.best = meet(self.problem, self.best, bound)
        self.ledger.offer(bound, label)

    def walk(self, budget: Budget) -> None:
        while self.threshold >= LEAST_THRESHOLD and len(roots := self.open_variables()):
            budget.require()
            began, share = clock(), DEEPENING * self.round_seconds / max(budget.seconds_left, 1e-9)
            for group in np.array_split(roots, int(min(1 + MOST_GROUPS * share, MOST_GROUPS, len(roots)))):
                self.offer(localise(self.problem.under(budget), group, self.threshold), "self-avoiding walks")
            self.threshold, self.round_seconds = self.threshold / DEEPENING, clock() - began

    def confine(self, budget: Budget) -> None:
        """Sum exactly over ever more of the states that belief propagation finds likely."""
        problem, layout = self.problem.under(budget), self.problem.layout
        estimate = estimate_marginals(problem, fraction(budget, 1 / 4))
        if estimate is None:
            return
        tops = np.maximum.reduceat(estimate, layout.state_offsets[:-1])[layout.state_variables]
        for rare in RARE_STATES:
            bound = exact_sum(confine(problem, self.ledger.best(), estimate >= rare * tops), marginals=True)
            if bound is None:
                return
            self.offer(bound, "a sum over the likely states")

    def condition(self, budget: Budget) -> None:
        """For each variable in turn, bound the sum that each of its states leaves."""
        variables, cardinalities = self.open_variables(), self.problem.layout.cardinalities
        seconds = max(budget.seconds_left / max(1, cardinalities[variables].sum()), LEAST_PART_SECONDS)
        for variable in variables:
            split = condition(self.problem.under(budget), variable)
            ledgers = [Ledger(part(split, state), self.ledger.gap) for state in range(split.junction.count)]
            for ledger in ledgers:
                budget.require()
                buckets.bound_sum(ledger, tidy(ledger.problem), budget.within(seconds))
            self.offer(join(*(ledger.best() for ledger in ledgers)), "restricted sums")
