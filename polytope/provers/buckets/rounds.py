"""Anytime bounds on V(Q): rounds of larger mini-buckets and wider search, each sized to its time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.elimination import elimination_order
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.buckets import TEMPORARIES, Elimination
from polytope.proof.rules.search import BYTES_PER_CHILD, MAX_WIDTH, search
from polytope.proof.rules.splits import meet
from polytope.provers.buckets.plans import Plan, depth_first, plan_buckets
from polytope.provers.buckets.tuning import Tuner, checked, even_weights
from polytope.provers.ledger import Ledger

GROWTH = 4  # of the time from one round to the next
FIRST_SECONDS = 0.05
SECONDS_PER_TABLE = 3e-5  # Python's share of the checker's pass
SECONDS_PER_ENTRY = 1e-8  # of one pass over maximised variables, until it is measured
SUM_COST = 2.5  # of a summed variable's entry, against a maximised one's
TUNING_SHARE = 0.45  # of a round
PASSES = 12  # that tuning should have time for
STALL = 0.002  # tuning ends when PATIENCE passes gain less than this share of the gap
PATIENCE = 5
LARGEST_LIMIT = 2**24
LEAST_LIMIT = 64
FIRST_WIDTH = 256
WIDENING = 16
SEARCH_MARGIN = 1.3  # on the time that a wider search is expected to take

Found = Callable[[Ints, float], object]  # hears of states for the maximised variables, and a value they reach


class Rounds:
    """Offers bounds on `problem`, which is the ledger's or derived from it. It can be resumed at any time."""

    def __init__(self, ledger: Ledger, problem: Problem, found: Found | None = None) -> None:
        self.ledger, self.problem, self.found = ledger, problem, found
        self.finished = False  # whether more time would change nothing
        self.seconds = max(FIRST_SECONDS, 4 * SECONDS_PER_TABLE * problem.layout.factor_count)
        self._seconds_per_entry = SECONDS_PER_ENTRY
        self._seconds_per_width = math.inf
        self._copies = 1.0  # mini-buckets in a split step, on average
        self._best: Elimination | None = None
        self._limit = self._width = 0
        self._reorder(problem.budget, 1)

    def run(self, budget: Budget) -> None:
        """Rounds of growing length, of which the last takes all the time that is left."""
        while not (self.finished or self.ledger.done) and self.round(budget):
            pass

    def round(self, budget: Budget) -> bool:
        """One round, and whether the budget has time for another."""
        more = budget.seconds_left > (1 + GROWTH / 2) * self.seconds
        seconds = self.seconds if more else budget.seconds_left
        problem, share = self.problem.under(budget), budget.within(seconds)
        self.seconds = max(self.seconds, seconds * GROWTH)
        with contextlib.suppress(OverBudget):
            self._eliminate(problem, seconds)
        full = self._best is None or self._search(problem, self._best, share)
        self.finished |= full and self._limit >= self._largest_limit(budget) and not budget.spent
        return more

    def _reorder(self, budget: Budget, tries: int) -> None:
        maximised = self.problem.maximised
        self._order = elimination_order(
            self.problem.layout, last=maximised, tries=tries, budget=budget.within(budget.seconds_left / 4)
        )
        self.variables = depth_first(self._order, maximised)

    def _work(self, limit: float) -> float:
        """About the entries of a plan, with those of summed variables counted as dearer."""
        sizes = np.exp2(np.minimum(self._order.log_sizes, 100))
        costs = np.where(self.problem.maximised[self._order.variables], 1, SUM_COST)
        return float(costs @ np.where(sizes <= limit, sizes, self._copies * limit))

    def _largest_limit(self, budget: Budget) -> int:
        """The limit up to which the messages, twice over, and a step's tables fit in half the memory."""
        limit = LARGEST_LIMIT
        while limit > 1 and 8 * (self._work(limit) + TEMPORARIES * limit) > budget.memory / 2:
            limit //= 2
        return limit

    def _eliminate(self, problem: Problem, seconds: float) -> None:
        budget, layout = problem.budget, problem.layout
        if self._limit and (tries := int(seconds / (10 * SECONDS_PER_TABLE * layout.factor_count))) > 1:
            known = self._order, self.variables
            self._reorder(budget.within(seconds / 2), tries)
            if known[0].log_total <= self._order.log_total:
                self._order, self.variables = known
        exact_seconds = self._work(math.inf) * self._seconds_per_entry
        exact_bytes = 8 * (self._order.total / 2 + TEMPORARIES * self._order.largest)
        if exact_seconds < min(2 * seconds, budget.seconds_left / 2) and exact_bytes < 0.8 * budget.memory:
            plan = plan_buckets(layout, self.variables, math.inf, budget)
            self._best = None
            self._keep(problem, checked(problem, plan, even_weights(plan), np.zeros(0)), "exact elimination")
            self.finished = True
            return

        limit, affordable = (
            self._largest_limit(budget),
            TUNING_SHARE * seconds / (2 * PASSES * self._seconds_per_entry),
        )
        while limit > LEAST_LIMIT and self._work(limit) > affordable:
            limit //= 2
        if limit <= self._limit:
            return
        self._limit = limit
        plan = plan_buckets(layout, self.variables, limit, budget)
        split = np.diff(plan.firsts)[plan.steps] > 1
        self._copies = max(0.25, plan.sizes[split].sum() / limit / max(1, len(np.unique(plan.steps[split]))))
        tuner = self._tuned(problem, plan, budget.within(TUNING_SHARE * seconds))
        if self._best is None or tuner.value < self._best.value + STALL:
            weights, shifts, self._best = tuner.weights, tuner.shifts, None
            del tuner
            label = f"mini-buckets of up to {plan.sizes.max():,} entries"
            self._keep(problem, checked(problem, plan, weights, shifts), label)

    def _tuned(self, problem: Problem, plan: Plan, share: Budget) -> Tuner:
        began = clock()
        tuner = Tuner(problem, plan)
        values, lasted = [tuner.value], clock() - began
        while share.seconds_left > 2 * lasted and tuner.value > self.ledger.cutoff and not self.ledger.done:
            began = clock()
            tuner.improve()
            values, lasted = [*values, tuner.value], clock() - began
            gap = min(values[0] - tuner.value + 1, tuner.value - self.ledger.lower)
            if len(values) > PATIENCE and values[-1 - PATIENCE] - tuner.value < STALL * gap:
                break
        if lasted > FIRST_SECONDS / 2:
            self._seconds_per_entry = lasted / 2 / self._work(self._limit)
        return tuner

    def _keep(self, problem: Problem, elimination: Elimination, label: str) -> None:
        self._best, self._width = elimination, 0
        self._report(elimination, elimination, np.full(problem.layout.variable_count, -1))
        self.ledger.offer(meet(problem, elimination), label)  # the ledger must not hold on to the tables

    def _search(self, problem: Problem, elimination: Elimination, share: Budget) -> bool:
        """Searches of growing width while the share of time lasts. Says if memory allows none wider."""
        steps = [bucket for bucket in elimination.buckets if not bucket.exact]
        node_bytes = 4 * len(steps) + 2 * BYTES_PER_CHILD * max((step.states for step in steps), default=1)
        widest = min(MAX_WIDTH, max(1, (problem.budget.memory - elimination.size) // (2 * node_bytes)))
        while not (self.finished or self.ledger.done):
            affordable, grown = share.seconds_left / self._seconds_per_width, WIDENING * self._width
            width = int(min(widest, max(FIRST_WIDTH, grown if affordable > GROWTH * grown else affordable)))
            if width < 2 * self._width:
                break
            began, cutoff, self._width = clock(), self.ledger.cutoff, width
            try:
                result = search(problem, elimination, width, cutoff if cutoff > -math.inf else None)
            except OverBudget:
                return True
            self._seconds_per_width = SEARCH_MARGIN * (clock() - began) / width
            if result.hint is not None:
                self._report(elimination, result, result.hint)
            self.ledger.offer(result, f"a search of {result.nodes:,} nodes over mini-buckets")
            self.finished = not result.crowded
        return 2 * self._width > widest

    def _report(self, elimination: Elimination, bound: Bound, partial: Ints) -> None:
        if self.found and bound.lower > self.ledger.lower:
            self.found(completed(elimination, partial), bound.lower)


def completed(elimination: Elimination, partial: Ints) -> Ints:
    """Give each maximised variable that has no state its best one, from the last step back."""
    assignment = partial.copy()
    states = [int(assignment[bucket.variable]) for bucket in elimination.buckets]
    for step, bucket in reversed(list(enumerate(elimination.buckets))):
        if bucket.maximised and states[step] < 0:
            scores = sum(
                table.values[(slice(None), *(states[s] for s in table.steps[1:]))] for table in bucket.inputs
            )
            assignment[bucket.variable] = states[step] = int(np.argmax(scores))
    return assignment


def maximum_rounds(ledger: Ledger, problem: Problem) -> Rounds:
    """Rounds for MAP, which offer their assignments to the ledger."""
    return Rounds(
        ledger,
        problem,
        lambda assignment, _: ledger.offer_assignment(problem, assignment, "search over mini-buckets"),
    )
