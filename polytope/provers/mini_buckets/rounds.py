"""Anytime bounds on V(Q): rounds of larger mini-buckets and wider search, each sized to its time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget, clock
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.buckets import Elimination
from polytope.proof.rules.search import BYTES_PER_CHILD, MAX_WIDTH, search
from polytope.proof.rules.splits import meet
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets.plans import Plan
from polytope.provers.mini_buckets.sizing import Sizing
from polytope.provers.mini_buckets.tuning import Tuner, checked, neglecting_penalties

GROWTH = 4  # of the time from one round to the next
FIRST_SECONDS = 0.05
SECONDS_PER_TABLE = 5e-5  # to plan for a factor and check it, whatever its size
SECONDS_PER_ENTRY = 1e-8  # of a tuning pass over maximised variables, until it is measured
ORDERING_SHARE, TUNING_SHARE = 0.1, 0.45  # of a round
PASSES = 12  # that tuning should have time for
OVERSHOOT = 2  # a plan with more than this many times the work wanted is made again
STALL, PATIENCE = 0.005, 4  # tuning ends when so many passes close less than this share of the gap
FIRST_WIDTH, WIDENING, LEAST_WIDENING = 256, 16, 2
SEARCH_MARGIN = 1.25  # on the time that a wider search is expected to take

Found = Callable[[Ints, float], object]  # hears of states for the maximised variables, and a value they reach


class Rounds:
    """Offers bounds on `problem`, which is the ledger's or derived from it. It can be resumed at any time."""

    def __init__(self, ledger: Ledger, problem: Problem, found: Found | None = None) -> None:
        self.ledger, self.problem, self.found = ledger, neglecting_penalties(problem), found
        self.overhead = SECONDS_PER_TABLE * problem.layout.factor_count
        self.seconds = max(FIRST_SECONDS, 3 * self.overhead)  # of the next round
        self.finished = False  # whether more time would change nothing
        self.sizing = Sizing(problem)
        self._seconds_per_entry, self._seconds_per_width = SECONDS_PER_ENTRY, math.inf
        self._best: Elimination | None = None
        self._limit = self._width = 0

    def run(self, budget: Budget) -> None:
        """Rounds of growing length, of which the last takes all the time that is left."""
        while not self.ledger.done and self.round(budget):
            pass

    def round(self, budget: Budget) -> bool:
        """One round, and whether the budget has time for another."""
        if self.finished or budget.seconds_left < self.overhead:
            self.finished |= self.ledger.budget.seconds_left < self.overhead
            return False
        more = not self.is_last(budget)
        seconds = self.seconds if more else budget.seconds_left
        problem, share = self.problem.under(budget), budget.within(seconds)
        self.seconds = max(self.seconds, seconds * GROWTH)
        try:
            self._eliminate(problem, seconds)
        except OverBudget:
            self.finished |= self._best is None and not budget.spent
        if self._best and self._search(problem, self._best, share) and not budget.spent:
            self.finished |= self._limit >= self.sizing.limit(math.inf, budget.memory)
        return more

    def is_last(self, budget: Budget) -> bool:
        """Whether the next round would leave too little time for a longer one."""
        return budget.seconds_left <= (1 + GROWTH / 2) * self.seconds

    def _eliminate(self, problem: Problem, seconds: float) -> None:
        budget, sizing = problem.budget, self.sizing
        preparing = budget.within((ORDERING_SHARE + TUNING_SHARE) * seconds)
        exact_work = min(seconds, budget.seconds_left / 2) / self._seconds_per_entry
        work = TUNING_SHARE * seconds / (2 * PASSES * self._seconds_per_entry)
        sizing.reorder(work, exact_work, budget.within(max(ORDERING_SHARE * seconds, self.overhead / 2)))
        if sizing.allows_exact(sizing.order, exact_work, budget.memory):
            plan, self._best = sizing.plan(math.inf, budget), None
            self._keep(problem, checked(problem, plan), "exact elimination")
            self.finished = True
        elif (limit := sizing.limit(work, budget.memory)) > self._limit:
            plan = sizing.plan(limit, budget)
            self._limit = min(limit, sizing.limit(OVERSHOOT * work, budget.memory))
            if self._limit < limit:
                plan = sizing.plan(self._limit, budget)
            value, weights, shifts = self._tuned(problem, plan, preparing)
            if self._best is None or value <= self._best.value + STALL:
                self._best, label = None, f"mini-buckets of up to {plan.sizes.max():,} entries"
                self._keep(problem, checked(problem, plan, weights, shifts), label)

    def _tuned(self, problem: Problem, plan: Plan, share: Budget) -> tuple[float, Floats, Floats]:
        began, ledger = clock(), self.ledger
        tuner = Tuner(problem, plan)
        values, lasted = [tuner.value], clock() - began
        while share.seconds_left > 2 * lasted and tuner.value > ledger.cutoff and not ledger.done:
            began = clock()
            tuner.improve()
            values, lasted = [*values, tuner.value], clock() - began
            gap = min(values[0] - tuner.value + 1, tuner.value - ledger.lower)
            if len(values) > PATIENCE and values[-1 - PATIENCE] - tuner.value < STALL * gap:
                break
        if lasted > FIRST_SECONDS / 2:
            self._seconds_per_entry = lasted / 2 / self.sizing.work(self.sizing.order, self._limit)
        return tuner.value, tuner.weights, tuner.shifts

    def _keep(self, problem: Problem, elimination: Elimination, label: str) -> None:
        self._best, self._width = elimination, 0
        self.ledger.offer(meet(problem, elimination), label)  # the ledger must not hold on to the tables
        self._report(elimination, elimination, np.full(problem.layout.variable_count, -1))

    def _search(self, problem: Problem, elimination: Elimination, share: Budget) -> bool:
        """Searches of growing width while the share of time lasts. Says if memory allows none wider."""
        steps = [elimination.buckets[step] for step in elimination.inexact or []]
        node_bytes = 4 * len(steps) + 2 * BYTES_PER_CHILD * max((step.states for step in steps), default=1)
        widest = min(MAX_WIDTH, max(1, (problem.budget.memory - elimination.size) // (2 * node_bytes)))
        upper = elimination.upper
        while not (self.finished or self.ledger.done):
            affordable, narrower = share.seconds_left / self._seconds_per_width, self._width
            wanted = WIDENING * narrower if affordable > GROWTH * WIDENING * narrower else affordable
            width = int(min(widest, max(FIRST_WIDTH, wanted)))
            if width < LEAST_WIDENING * narrower:
                break
            try:
                before, upper = upper, self._search_once(problem, elimination, width)
            except OverBudget:
                return True
            # The bound falls about as the log of the width. If that will close the gap soon, keep going.
            longer = problem.budget.within(TUNING_SHARE * self.seconds)
            reach = max(longer.seconds_left / self._seconds_per_width / width, 1)
            widenings = math.log(reach, max(width / (narrower or 1), 2))
            if upper - self.ledger.lower < (before - upper) * widenings:
                share = longer
        return LEAST_WIDENING * self._width > widest

    def _search_once(self, problem: Problem, elimination: Elimination, width: int) -> float:
        began, cutoff, self._width = clock(), self.ledger.cutoff, width
        result = search(problem, elimination, width, cutoff if cutoff > -math.inf else None)
        self._seconds_per_width = SEARCH_MARGIN * (clock() - began) / width
        self.ledger.offer(result, f"a search of {result.nodes:,} nodes over mini-buckets")
        if result.hint is not None:
            self._report(elimination, result, result.hint)
        self.finished = not result.crowded
        return result.upper

    def _report(self, elimination: Elimination, bound: Bound, partial: Ints) -> None:
        if self.found and bound.lower > self.ledger.lower:
            self.found(completed(elimination, partial), bound.lower)


def completed(elimination: Elimination, partial: Ints) -> Ints:
    """Give each maximised variable that has no state its best one, from the last step back."""
    assignment = partial.copy()
    states = [int(assignment[bucket.variable]) for bucket in elimination.buckets]
    for step, bucket in reversed(list(enumerate(elimination.buckets))):
        if bucket.maximised and states[step] < 0:
            scores = np.zeros(bucket.states)
            for table in bucket.inputs:
                scores += table.values.T[tuple(states[other] for other in table.steps[:0:-1])]
            assignment[bucket.variable] = states[step] = int(np.argmax(scores))
    return assignment


def maximum_rounds(ledger: Ledger, problem: Problem) -> Rounds:
    """Rounds for MAP, which offer their assignments to the ledger."""
    label = "search over mini-buckets"
    return Rounds(ledger, problem, lambda assignment, _: ledger.offer_assignment(problem, assignment, label))
