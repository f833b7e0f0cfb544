"""Exact sums: reduce the problem, plan its contraction, and have the checker compute it."""

import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.elimination import elimination_order
from messagepassing.speeds import speeds
from messagepassing.tables import maxima, minima
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.marginals import carry_back, sum_out
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import eliminate, flatten
from polytope.proof.rules.shifts import probe
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.contraction import (
    Planner,
    follow,
    seconds_for_sums,
    segment_for,
    workers_speed_up,
)
from polytope.provers.presolve import cheap, independent, presolve, tidy

EXACT = "exact summation"


def exact_sum(problem: Problem, *, marginals: bool = False, budget: Budget | None = None) -> Bound | None:
    """ln Z to within rounding, as a bound that lifts to the problem; None if the budget is too small."""
    budget = budget or problem.budget
    return ExactSum(problem, marginals, budget).run(budget)


class ExactSum:
    """Ever smaller forms of a problem, and the best contraction tree found so far for the last."""

    def __init__(self, problem: Problem, marginals: bool, budget: Budget, *, as_given: bool = False) -> None:
        """`as_given` leaves the problem untidied, so that the marginals of all its entries come back."""
        self.marginals = marginals
        self.stages = [problem.under(budget)]
        with suppress(OverBudget):
            if not as_given:
                self.stages = [tidy(self.problem) if marginals else presolve(self.problem)]
            if marginals:
                self._sum_out(neighbours=2)
            layout = self.stages[-1].layout
            if layout.factor_count > tuning.LONG_MODEL_FACTORS:
                sweep = elimination_order(layout, budget=budget, widest=0)
                if sweep.log_largest <= tuning.THIN_MODEL_WIDTH:
                    self._sum_out(neighbours=tuning.THIN_MODEL_WIDTH)
        self.planner = Planner(self.stages[-1].graph, marginals)

    @property
    def problem(self) -> Problem:
        """The smallest form from which all that is asked for lifts by itself."""
        return self.stages[0]

    @property
    def seconds(self) -> float:
        """That the sum is predicted to take; infinite until it is planned."""
        return self.planner.tree.seconds if self.planner.tree else math.inf

    def is_within(self, budget: Budget) -> bool:
        """Whether the sum is planned, and takes at most half of the time."""
        return self.seconds < seconds_for_sums(self.problem, budget) / 2

    def is_hopeless(self, budget: Budget) -> bool:
        return self.seconds > tuning.HOPELESS_SUM * seconds_for_sums(self.problem, budget)

    def run(self, budget: Budget, longest: float = math.inf, ledger: Ledger | None = None) -> Bound | None:
        """Sum unless that would pass `longest` seconds or the budget. Planning may take half as long.

        If the sum is stopped, the `ledger` keeps the slices that were finished.
        """
        last = self.stages[-1].under(self._rest_of(budget))
        if last.graph.constant == -math.inf:
            return factorwise(last)
        self.planner.search(budget, longest / 2, workers_speed_up(last, budget))
        tree = self.planner.tree
        if tree is None or tree.seconds > min(longest, seconds_for_sums(last, budget)):
            return None
        # The way back needs the marginals of factors, which a sum that conditions does not give.
        carried = self.stages[1:] if self.marginals else []
        if carried and not segment_for(tree, True, last.budget):
            self.stages = [self.problem]
            self.planner = Planner(self.problem.graph, True)
            return self.run(budget, longest, ledger)
        with suppress(OverBudget):
            bound = follow(tree, last, self.marginals, None if carried else ledger)
            if bound.upper > -math.inf:
                for stage in reversed(carried):
                    bound = carry_back(stage.under(budget), bound)
            return bound
        return None

    def offer(self, ledger: Ledger, budget: Budget, longest: float = math.inf) -> bool:
        if bound := self.run(budget, longest, ledger):
            ledger.offer(bound, EXACT)
        return bound is not None

    def offer_if_short(self, ledger: Ledger, budget: Budget) -> bool:
        """Offer the sum if it is too quick to need a rough bound to fall back on."""
        short = min(tuning.SHORT_SUM_SECONDS, tuning.SHORT_SUM_SHARE * budget.seconds_left)
        attempt = budget.fraction(tuning.SHORT_SUM_ATTEMPT_SHARE)
        offered = self.offer(ledger, attempt, short)
        if attempt.spent:
            self.planner.tree = None  # there is no time to try it again
        return offered

    def _sum_out(self, neighbours: int) -> None:
        while (problem := self.stages[-1]).layout.factor_count > tuning.FACTORS_PER_SUMMING_ROUND:
            chosen = independent(problem.layout, cheap(problem, neighbours))
            if chosen.sum() < max(tuning.FACTORS_PER_SUMMING_ROUND / 2, problem.layout.variable_count / 50):
                return
            self.stages.append(sum_out(problem.under(self._rest_of(self.problem.budget)), chosen))

    def _rest_of(self, budget: Budget) -> Budget:
        held = tuning.CARRY_BACK_BYTES * sum(stage.layout.entry_count for stage in self.stages[:-1])
        return budget.within(memory=max(budget.memory - held, 0))


def without_barren(problem: Problem) -> Problem:
    """Drop couplings that are nearly constant and sum out variables of one coupling, in turn.

    In a Bayesian network what remains is the evidence's ancestors, and rows that miss 1 widen the bounds.
    """
    with suppress(OverBudget):
        while problem.layout.variable_count:
            layout, theta = problem.layout, problem.graph.theta
            lows, highs = minima(layout, theta), maxima(layout, theta)
            problem = flatten(problem, (highs <= lows + tuning.FLAT_TABLE_SPREAD) & (layout.arities > 1))
            if not (chosen := independent(problem.layout, cheap(problem, 0))).any():
                break
            problem = eliminate(problem, chosen)
    return problem


def probed(problem: Problem) -> Problem:
    """Remove the states that lead to a contradiction, until none does or there is no time for more."""
    with suppress(OverBudget):
        while problem.graph.has_zeros and problem.graph.constant > -np.inf:
            states = problem.layout.state_count
            seconds = tuning.PROBE_PASSES * speeds().entry * states * problem.layout.entry_count
            if seconds > problem.budget.seconds_left:
                break
            smaller = tidy(probe(problem, np.arange(states)))
            if smaller.layout.state_count == states:
                break
            problem = smaller
    return problem
