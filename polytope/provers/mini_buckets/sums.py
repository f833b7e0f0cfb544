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
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets.averaging import cut_set, mean_field_bound
from polytope.provers.mini_buckets.plans import plan_buckets
from polytope.provers.mini_buckets.rounds import Rounds
from polytope.provers.mini_buckets.tuning import Tuner, checked
from polytope.provers.presolve import presolve

ANNEALING_SWEEPS = 100
MEAN_FIELD_SHARE = 0.3  # of a round's time
MEAN_FIELD_ENTRIES_PER_SECOND = 1e7  # in a pass, so that there is time for several
COMPETITIVE = 0.25  # of the gap: mean field goes on while it trails the best lower bound by less
BYTES_PER_ENTRY = 64
NEGATIVE_WEIGHT = -2.0


def bound_sum(ledger: Ledger, problem: Problem, budget: Budget, quick: bool = False) -> None:
    """Offer bounds on a problem derived from the ledger's that maximises nothing; if `quick`, one round's."""
    with contextlib.suppress(OverBudget):
        problem = presolve(problem.under(budget))
        ledger.offer(factorwise(problem), "table maxima")
        if ledger.closed or problem.layout.factor_count == problem.layout.variable_count:
            return
        prover = SumRounds(ledger, problem)
        if quick:
            prover.round(budget)
        else:
            prover.run(budget)


class SumRounds(Rounds):
    """Rounds that also try the lower bounds which do not come from search."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        super().__init__(ledger, problem)
        self._start: Ints | None = None
        self._mean_field, self._cut_limit = math.inf, 0.0

    def round(self, budget: Budget) -> bool:
        ledger, problem = self.ledger, self.problem.under(budget)
        seconds = MEAN_FIELD_SHARE * min(self.seconds, budget.seconds_left)
        is_first = self._start is None
        with contextlib.suppress(OverBudget):
            if is_first:
                self._begin(problem, seconds)
            competitive = ledger.lower - self._mean_field < COMPETITIVE * (ledger.upper - ledger.lower)
            if self._start is not None and competitive and (not is_first or self.is_last(budget)):
                self._average(problem, self._start, seconds)
        return super().round(budget)

    def _begin(self, problem: Problem, seconds: float) -> None:
        """A likely assignment, and plain mean field from it, which is finite whatever the zeros."""
        graph, share = problem.graph, problem.budget.within(seconds)
        start = decode(graph, share, seed=int(self.seconds))
        start = anneal(graph, start, ANNEALING_SWEEPS, share.within(seconds / 4))
        if graph.score(start) > -math.inf:
            self._start = start
            order = np.arange(len(start))
            cut = np.ones(len(start), bool)
            self.ledger.offer(factorwise(fix(problem, start)), "one assignment")
            self.ledger.offer(mean_field_bound(problem, order, cut, start, share), "mean field")

    def _average(self, problem: Problem, start: Ints, seconds: float) -> None:
        budget, entries = problem.budget, MEAN_FIELD_ENTRIES_PER_SECOND * seconds
        limit = min(entries, budget.memory / BYTES_PER_ENTRY) / len(start)
        if limit < 2 * self._cut_limit or budget.seconds_left < 2 * self.overhead:
            return
        self.sizing.reorder(entries, 0, budget.within(seconds / 2))
        order = self.sizing.variables
        if not self._cut_limit and not problem.graph.has_zeros and seconds > self.overhead:
            self.ledger.offer(reverse_holder(problem, order, limit), "reverse Hölder")
        cut = cut_set(problem.layout, order, limit, budget)
        bound = mean_field_bound(problem, order, cut, start, budget.within(seconds))
        self._mean_field, self._cut_limit = bound.lower, limit
        self.ledger.offer(bound, "structured mean field")


def reverse_holder(problem: Problem, order: Ints, limit: float) -> Bound:
    """The lower bound from matched mini-buckets whose weights, but for each step's first, are negative."""
    plan = plan_buckets(problem.layout, order, limit, problem.budget)
    weights = np.full(plan.count, NEGATIVE_WEIGHT)
    weights[plan.firsts[:-1]] = 1 - NEGATIVE_WEIGHT * (np.diff(plan.firsts) - 1)
    shifts = Tuner(problem, plan, weights).shifts  # with negative weights, matching may overflow
    return meet(problem, checked(problem, plan, weights, np.where(np.isfinite(shifts), shifts, 0.0)))


def warm_up() -> None:
    """Compile every kernel that this package uses."""
    pairs = [(a, b) for a in range(4) for b in range(a)]
    problem = pose(Model.from_tables([2] * 4, [(pairs, 2 - np.eye(2))]), Question("pr"), Budget())
    bound_sum(Ledger(problem), problem, problem.budget)
    reverse_holder(problem, np.arange(4), 4)
