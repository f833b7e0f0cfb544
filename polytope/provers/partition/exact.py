"""Exact sums: reduce the problem, plan its contraction, and have the checker compute it."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination import elimination_order
from messagepassing.tables import maxima, minima
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.contraction import contract
from polytope.proof.rules.marginals import carry_back, condition, sum_out
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.pruning import flatten, probe
from polytope.proof.rules.reductions import eliminate
from polytope.proof.rules.splits import join, part
from polytope.provers.ledger import Ledger
from polytope.provers.partition.planning import Planner
from polytope.provers.partition.trees import Tree
from polytope.provers.presolve import cheap, independent, presolve, tidy

EXACT = "exact summation"
MEMORY_SHARE = 0.8
SHORT_SECONDS, SHORT_SHARE = 2.0, 0.15  # a short sum takes no more than these seconds, or this share of them
ATTEMPT_SHARE = 0.65  # if it takes longer after all, the rest of the time goes to bounds
NEGLIGIBLE_SECONDS = 0.2
MANY_FACTORS = 200  # a vectorised round of elimination costs about as much as this many contractions
LONG, THIN = 4000, 6  # with so many factors, and tables up to 2^THIN, rounds beat step-by-step contraction
STAGE_BYTES = 150  # kept for the way back, for each entry of each problem that variables were summed out of
FLAT = 1e-4  # the spread of log-entries up to which a table counts as constant
PROBE_SECONDS = 2e-8  # for each state and each entry


def exact_sum(problem: Problem, *, marginals: bool = False, budget: Budget | None = None) -> Bound | None:
    """ln Z to within rounding, as a bound that lifts to the problem; None if the budget is too small."""
    budget = budget or problem.budget
    plan = ExactSum(problem, marginals, budget)
    plan.search(budget)
    return plan.run(budget)


class ExactSum:
    """Ever smaller forms of a problem, and the best contraction tree found so far for the last."""

    def __init__(self, problem: Problem, marginals: bool, budget: Budget) -> None:
        self.stages, self.marginals = [problem.under(budget)], marginals
        with suppress(OverBudget):
            self.stages = [(tidy if marginals else presolve)(self.stages[0])]
            if marginals:
                self._sum_out(neighbours=2)
            layout = self.stages[-1].layout
            if layout.factor_count > LONG and elimination_order(layout, widest=0).log_largest <= THIN:
                self._sum_out(neighbours=THIN)
        self.planner = Planner(self.stages[-1].graph, marginals)

    @property
    def problem(self) -> Problem:
        """The smallest form from which all that is asked for lifts by itself."""
        return self.stages[0]

    @property
    def seconds(self) -> float:
        return 0.0 if self.stages[-1].graph.constant == -math.inf else self.planner.seconds

    def search(self, budget: Budget, limit: float = math.inf) -> None:
        if self.seconds:
            self.planner.search(budget, limit)

    def run(self, budget: Budget) -> Bound | None:
        """The sum, unless the budget is too small for it."""
        tree, rest = self.planner.tree, self._rest_of(budget)
        if not self.seconds:
            return factorwise(self.stages[-1])
        if tree is None:
            return None
        with suppress(OverBudget):
            if not self.marginals or len(self.stages) == 1:
                return follow(tree, self.stages[-1].under(rest), self.marginals)
            # The way back needs the marginals of factors, which conditioning does not give.
            if segment := _segment(tree, True, rest):
                if self.seconds > budget.seconds_left:
                    return None
                bound = _contract(tree, self.stages[-1].under(rest), True, segment)
                if bound.upper > -math.inf:
                    for stage in reversed(self.stages[1:]):
                        bound = carry_back(stage.under(budget), bound)
                return bound
            self.stages, self.planner = [self.problem], Planner(self.problem.graph, True)
            self.search(budget)
            return self.run(budget)
        return None

    def offer(self, ledger: Ledger, budget: Budget) -> bool:
        if bound := self.run(budget):
            ledger.offer(bound, EXACT)
        return bound is not None

    def offer_if_short(self, ledger: Ledger, budget: Budget) -> bool:
        """Offer the sum if it is too quick to need a rough bound to fall back on."""
        short = min(SHORT_SECONDS, SHORT_SHARE * budget.seconds_left)
        self.search(budget, limit=short / 2)
        if self.seconds > short:
            return False
        attempt = budget.fraction(ATTEMPT_SHARE)
        offered = self.offer(ledger, attempt)
        if attempt.spent:
            self.planner.tree = None  # there is no time to try it again
        return offered

    def _sum_out(self, neighbours: int) -> None:
        while (problem := self.stages[-1]).layout.factor_count > MANY_FACTORS:
            chosen = independent(problem.layout, cheap(problem, neighbours))
            if chosen.sum() < max(MANY_FACTORS / 2, problem.layout.variable_count / 50):
                return
            self.stages.append(sum_out(problem.under(self._rest_of(self.problem.budget)), chosen))

    def _rest_of(self, budget: Budget) -> Budget:
        held = STAGE_BYTES * sum(stage.layout.entry_count for stage in self.stages[:-1])
        return budget.within(memory=max(budget.memory - held, 0))


def _segment(tree: Tree, marginals: bool, budget: Budget) -> int | None:
    return tree.segment_within(MEMORY_SHARE * budget.memory, marginals)


def follow(tree: Tree, problem: Problem, marginals: bool, ahead: float = 1) -> Bound:
    """Contract along the tree, conditioning on variables where memory is short or that saves time.

    Raises OverBudget, without starting, if there is no time for `ahead` sums like this one.
    """
    budget = problem.budget
    if problem.graph.constant == -math.inf:
        return factorwise(problem)
    if tree.seconds(marginals) * ahead > budget.seconds_left:
        raise OverBudget("the exact sum would take too long")
    segment = _segment(tree, marginals, budget)
    if not problem.layout.variable_count or (
        segment and tree.mapping_seconds(marginals) < NEGLIGIBLE_SECONDS
    ):
        return _contract(tree, problem, marginals, segment or 1)
    budget.require(tree.least_memory / MEMORY_SHARE)
    split, bounds = condition(problem, tree.heaviest_variable()), []
    for state in range(count := split.junction.count):
        rest = tidy(part(split, state))
        smaller = tree.restricted(rest, problem)
        saved = tree.mapping_seconds(marginals) - smaller.mapping_seconds(marginals)
        if segment and not state and count * smaller.seconds(marginals) - tree.seconds(marginals) > saved:
            return _contract(tree, problem, marginals, segment)
        bounds.append(follow(smaller, rest, marginals, ahead * (count - state)))
    return join(*bounds)


def _contract(tree: Tree, problem: Problem, marginals: bool, segment: int) -> Bound:
    left, right = np.array(tree.steps, np.int64).reshape(-1, 2).T
    return contract(problem, left, right, marginals, segment)


def without_barren(problem: Problem) -> Problem:
    """Drop couplings that are nearly constant and sum out variables of one coupling, in turn.

    In a Bayesian network what remains is the evidence's ancestors, and rows that miss 1 widen the bounds.
    """
    with suppress(OverBudget):
        while problem.layout.variable_count:
            layout, theta = problem.layout, problem.graph.theta
            lows, highs = minima(layout, theta), maxima(layout, theta)
            problem = flatten(problem, (highs <= lows + FLAT) & (layout.arities > 1))
            if not (chosen := independent(problem.layout, cheap(problem, 0))).any():
                break
            problem = eliminate(problem, chosen)
    return problem


def probed(problem: Problem) -> Problem:
    """Remove the states that lead to a contradiction, until none does or there is no time for more."""
    with suppress(OverBudget):
        while problem.graph.has_zeros and problem.graph.constant > -np.inf:
            states = problem.layout.state_count
            if PROBE_SECONDS * states * problem.layout.entry_count > problem.budget.seconds_left:
                break
            smaller = tidy(probe(problem, np.arange(states)))
            if smaller.layout.state_count == states:
                break
            problem = smaller
    return problem
