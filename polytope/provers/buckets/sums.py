"""Anytime bounds on both sides of ln Z."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.maxproduct import anneal, decode
from messagepassing.model import Model
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import Question, pose
from polytope.provers.buckets.averaging import mean_field_bound
from polytope.provers.buckets.plans import plan_buckets
from polytope.provers.buckets.rounds import LEAST_LIMIT, Rounds
from polytope.provers.buckets.tuning import Tuner, checked
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import presolve

ANNEALING_SWEEPS = 100
MEAN_FIELD_SHARE = 0.3  # of a round's time
MEAN_FIELD_ENTRIES_PER_SECOND = 3e6  # in a pass, so that there is time for several
COMPETITIVE = (
    0.25  # mean field goes on while it trails the best lower bound by less than this share of the gap
)
NEGATIVE_WEIGHT = -2.0


def bound_sum(ledger: Ledger, problem: Problem, budget: Budget, quick: bool = False) -> None:
    """Offer bounds on a problem derived from the ledger's that maximises nothing; if `quick`, one round's."""
    with contextlib.suppress(OverBudget):
        problem = presolve(problem.under(budget))
        ledger.offer(factorwise(problem), "table maxima")
        if ledger.closed or problem.layout.factor_count == problem.layout.variable_count:
            return
        prover = SumRounds(ledger, problem)
        while prover.round(budget) and not (quick or ledger.done or prover.finished):
            pass


class SumRounds(Rounds):
    """Rounds that also try the lower bounds which do not come from search."""

    def __init__(self, ledger: Ledger, problem: Problem, start: Ints | None = None) -> None:
        super().__init__(ledger, problem)
        self._start, self._mean_field, self._mean_field_limit = start, math.inf, 0.0

    def round(self, budget: Budget) -> bool:
        ledger, problem = self.ledger, self.problem.under(budget)
        seconds = MEAN_FIELD_SHARE * min(self.seconds, budget.seconds_left)
        if self._mean_field_limit and ledger.lower - self._mean_field < COMPETITIVE * (
            ledger.upper - ledger.lower
        ):
            with contextlib.suppress(OverBudget):
                self._average(problem, seconds)
        more = super().round(budget)
        if not (self._mean_field_limit or ledger.done):
            with contextlib.suppress(OverBudget):
                self._average(problem, seconds)
                if problem.graph.theta.min() > -np.inf and ledger.lower_label == "structured mean field":
                    ledger.offer(reverse_holder(problem, self.variables, LEAST_LIMIT), "reverse Hölder")
        return more

    def _average(self, problem: Problem, seconds: float) -> None:
        graph, budget = problem.graph, problem.budget
        if self._start is None or graph.score(self._start) == -math.inf:
            share = budget.within(seconds)
            self._start = anneal(graph, decode(graph, share, seed=int(self.seconds)), ANNEALING_SWEEPS, share)
            self.ledger.offer(factorwise(fix(problem, self._start)), "one assignment")
        entries = min(MEAN_FIELD_ENTRIES_PER_SECOND * seconds, budget.memory / 100)
        limit = max(entries / problem.layout.variable_count, 1)
        if limit > 2 * self._mean_field_limit and graph.score(self._start) > -math.inf:
            self._mean_field_limit = limit
            bound = mean_field_bound(problem, self.variables, limit, self._start, budget.within(seconds))
            self._mean_field = bound.lower
            self.ledger.offer(bound, "structured mean field")


def reverse_holder(problem: Problem, order: Ints, limit: float) -> Bound:
    """The lower bound from matched mini-buckets whose weights, but for each step's first, are negative."""
    plan = plan_buckets(problem.layout, order, limit, problem.budget)
    weights = np.full(plan.count, NEGATIVE_WEIGHT)
    weights[plan.firsts[:-1]] = 1 - NEGATIVE_WEIGHT * (np.diff(plan.firsts) - 1)
    return meet(problem, checked(problem, plan, weights, Tuner(problem, plan, weights).shifts))


def warm_up() -> None:
    """Compile every kernel that this package uses."""
    pairs = [(a, b) for a in range(4) for b in range(a)]
    problem = pose(Model.from_tables([2] * 4, [(pairs, 2 - np.eye(2))]), Question("pr"), Budget())
    prover = SumRounds(Ledger(problem), problem)
    prover._average(problem, 1e-6)
    reverse_holder(problem, prover.variables, 4)
