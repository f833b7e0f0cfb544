"""Anytime bounds on V(Q): rounds of larger mini-buckets and wider search, each sized to its time."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from messagepassing import Budget, Layout, OverBudget
from messagepassing.arrays import Floats, Ints, owners_of
from messagepassing.budget import clock
from messagepassing.elimination import elimination_order
from messagepassing.elimination.annealed_orders import (
    WIDEST_TO_ANNEAL,
    annealed_order,
    annealing_seconds,
)
from messagepassing.mini_buckets.plans import LARGEST_LIMIT, Plan, Sizing
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from messagepassing.penalties import least_penalty
from messagepassing.speeds import speeds
from polytope.proof.derivation import Problem
from polytope.proof.rules.buckets import WHOLE, Elimination, mini_buckets
from polytope.proof.rules.entropy import neglect
from polytope.proof.rules.search import BYTES_PER_CHILD, MAX_WIDTH, search
from polytope.proof.rules.splits import meet
from polytope.provers import tuning
from polytope.provers.ledger import Ledger

Found = Callable[[Ints, float, Budget], object]  # hears of maximised states, and a value that they reach


class Rounds:
    """Offers bounds on `problem`, which is the ledger's or derived from it. It can be resumed at any time."""

    def __init__(self, ledger: Ledger, problem: Problem, found: Found | None = None) -> None:
        self.ledger, self.found = ledger, found
        penalty = least_penalty(problem.graph, problem.budget)  # its rounding errors would swamp the rest
        self.problem = problem if penalty == math.inf else neglect(problem, penalty / 2)
        self.overhead = tuning.MINI_BUCKET_FACTOR_CALLS * speeds().call * problem.layout.factor_count
        self.seconds = max(tuning.FIRST_ROUND_SECONDS, 3 * self.overhead)  # of the next round
        self.finished = False  # whether more time would change nothing
        self.sizing = Sizing(problem.layout, problem.maximised)
        reads = tuning.MAXIMUM_MATCHING_READS if problem.maximised.all() else tuning.MATCHING_READS
        self._seconds_per_entry = reads * speeds().entry
        self._seconds_per_width = math.inf
        self._best: Elimination | None = None
        self._limit = 0  # on the entries of a mini-bucket, in the last plan
        self._width = 0  # of the last search over the best elimination
        self._searched_upper = math.inf  # of the last search

    def round(self, budget: Budget) -> bool:
        """A prover. A round takes its own time, which grows, or all of the budget if it is the last."""
        if self.finished or budget.seconds_left < self.overhead:
            self.finished |= self.ledger.budget.seconds_left < self.overhead
            return False
        if self._best and self._search_is_closing(self._best) and not self.next_is_exact(budget):
            share = budget.within(tuning.CLOSING_SEARCH_SHARE * min(self.seconds, budget.seconds_left))
            self._search(self.problem.under(budget), self._best, share)
            if self.finished or self.ledger.done:
                return False
        is_last = self.is_last(budget)
        seconds = budget.seconds_left if is_last else self.seconds
        problem, share = self.problem.under(budget), budget.within(seconds)
        self.seconds = max(self.seconds, seconds * tuning.ROUND_GROWTH)
        try:
            self._eliminate(problem, seconds)
        except OverBudget:
            self.finished |= self._best is None and not budget.spent
        if self._best:
            is_widest = self._search(problem, self._best, share)
            if is_widest and not budget.spent and not self._tables_can_grow(budget):
                self.finished = True
        return not (is_last or self.finished or self.ledger.closed)

    def is_last(self, budget: Budget) -> bool:
        """Whether the next round would leave too little time for a longer one."""
        return budget.seconds_left <= (1 + tuning.ROUND_GROWTH / 2) * self.seconds

    def next_is_exact(self, budget: Budget) -> bool:
        """Whether the next round would eliminate exactly, and so end the run."""
        work = self._exact_work(self.seconds, budget)
        return self.sizing.allows_exact(self.sizing.narrowest, work, budget.memory)

    def _tables_can_grow(self, budget: Budget) -> bool:
        try:
            budget.require_memory(self.sizing.memory(2 * self._limit))
        except OverBudget:
            return False
        return self._limit < LARGEST_LIMIT

    def _search_is_closing(self, elimination: Elimination) -> bool:
        """Whether the last search for a maximum closed so much of its gap that a wider one may finish."""
        closed = elimination.upper - self._searched_upper
        gap = elimination.upper - self.ledger.cutoff
        return bool(self.problem.maximised.all()) and closed > tuning.CLOSING_SEARCH_GAIN * gap

    def _exact_work(self, seconds: float, budget: Budget) -> float:
        """The entries that an exact elimination may have in a round of this length."""
        uncached = max(self._seconds_per_entry, tuning.MATCHING_READS * speeds().entry)
        return min(seconds, budget.seconds_left / 2) / uncached

    def _eliminate(self, problem: Problem, seconds: float) -> None:
        budget, sizing, old_order = problem.budget, self.sizing, self.sizing.order
        exact_work = self._exact_work(seconds, budget)
        work = tuning.ROUND_MATCHING_SHARE * seconds / (2 * tuning.MATCHING_PASSES * self._seconds_per_entry)
        if self._limit and problem.maximised.all():
            work = min(work, sizing.work(sizing.order, tuning.MOST_LIMIT_GROWTH * self._limit))
        ordering = budget.within(max(tuning.ROUND_ORDERING_SHARE * seconds, self.overhead / 2))
        sizing.reorder(work, exact_work, ordering)
        with suppress(OverBudget):
            sizing.anneal(work, exact_work, budget.within(tuning.ROUND_ANNEALING_SHARE * seconds))
        preparing = budget.within(tuning.ROUND_MATCHING_SHARE * seconds)
        if sizing.allows_exact(sizing.order, exact_work, budget.memory):
            plan = sizing.plan(math.inf, budget)
            self._best = None  # frees its tables
            self._keep(problem, checked(problem, plan), "exact elimination")
            self.finished = True
        elif (limit := sizing.limit(work, budget.memory)) > self._limit or sizing.order is not old_order:
            plan = sizing.plan(limit, budget)
            self._limit = min(limit, sizing.limit(tuning.PLAN_OVERSHOOT * work, budget.memory))
            if self._limit < limit:
                plan = sizing.plan(self._limit, budget)
            value, weights, shifts = self._tuned(problem, plan, preparing)
            if self._best is None or value <= self._best.value + tuning.MATCHING_STALL:
                self._best = None
                label = f"mini-buckets of up to {plan.sizes.max():,} entries"
                self._keep(problem, checked(problem, plan, weights, shifts), label)

    def _tuned(self, problem: Problem, plan: Plan, share: Budget) -> tuple[float, Floats, Floats]:
        ledger = self.ledger
        began = clock()
        bound = WeightedMiniBuckets(problem.graph, problem.maximised, plan, problem.budget)
        lasted = clock() - began
        while share.seconds_left > 2 * lasted and bound.value > ledger.cutoff and not ledger.done:
            began = clock()
            bound.improve()
            lasted = clock() - began
            lag = bound.value - self._best.value if self._best else 0.0
            catching_up = tuning.MATCHING_CATCH_UP * lag
            if bound.has_stalled(tuning.MATCHING_PATIENCE, tuning.MATCHING_STALL, ledger.lower, catching_up):
                break
        if lasted > tuning.LEAST_TIMED_PASS_SECONDS:
            self._seconds_per_entry = lasted / 2 / self.sizing.work(self.sizing.order, self._limit)
        return bound.value, bound.weights, bound.shifts

    def _keep(self, problem: Problem, elimination: Elimination, label: str) -> None:
        self._best = elimination
        self._width = 0
        self.ledger.offer(meet(problem, elimination), label)  # the ledger must not hold on to the tables
        self._report(problem, elimination, elimination.lower, np.full(problem.layout.variable_count, -1))

    def _search(self, problem: Problem, elimination: Elimination, share: Budget) -> bool:
        """Searches of growing width while the share of time lasts. Says if memory allows none wider."""
        steps = [elimination.buckets[step] for step in elimination.inexact or []]
        node_bytes = 4 * len(steps) + 2 * BYTES_PER_CHILD * max((step.states for step in steps), default=1)
        widest = min(MAX_WIDTH, max(1, (problem.budget.memory - elimination.size) // (2 * node_bytes)))
        while not (self.finished or self.ledger.done):
            affordable = share.seconds_left / self._seconds_per_width
            wanted: float = tuning.SEARCH_WIDENING * self._width
            if affordable <= tuning.ROUND_GROWTH * wanted:  # it is the last, so it takes all the time
                wanted = affordable
            width = int(min(widest, max(tuning.FIRST_SEARCH_WIDTH, wanted)))
            if width < tuning.LEAST_SEARCH_WIDENING * self._width:
                break
            try:
                self._search_once(problem, elimination, width)
            except OverBudget:
                return True
        return tuning.LEAST_SEARCH_WIDENING * self._width > widest

    def _search_once(self, problem: Problem, elimination: Elimination, width: int) -> None:
        self._width = width
        cutoff = self.ledger.cutoff
        began = clock()
        result = search(problem, elimination, width, cutoff if cutoff > -math.inf else None)
        lasted = max(clock() - began, speeds().call)  # the clock stands still while another thread compiles
        self._seconds_per_width = tuning.SEARCH_TIME_MARGIN * lasted / width
        self.ledger.offer(result, f"a search of {result.nodes:,} nodes over mini-buckets")
        if result.hint is not None:
            self._report(problem, elimination, result.lower, result.hint)
        self.finished = not result.crowded
        self._searched_upper = result.upper

    def _report(self, problem: Problem, elimination: Elimination, value: float, partial: Ints) -> None:
        if self.found and value > self.ledger.lower:
            self.found(completed(elimination, partial), value, problem.budget)


def completed(elimination: Elimination, partial: Ints) -> Ints:
    """Give each maximised variable that has no state its best one, from the last step back."""
    assignment = partial.copy()
    states = [int(assignment[bucket.variable]) for bucket in elimination.buckets]
    for step, bucket in reversed(list(enumerate(elimination.buckets))):
        if bucket.maximised and states[step] < 0:
            scores = np.zeros(bucket.states)
            for table in bucket.inputs:
                later_states = tuple(states[other] for other in table.steps[1:])
                scores += table.values.T[later_states[::-1]]  # fixes every axis but the first
            assignment[bucket.variable] = states[step] = int(np.argmax(scores))
    return assignment


def maximum_rounds(ledger: Ledger, problem: Problem) -> Rounds:
    """Rounds for MAP, which offer their assignments to the ledger."""
    label = "search over mini-buckets"
    return Rounds(ledger, problem, lambda assignment, *_: ledger.offer_assignment(problem, assignment, label))


def is_narrow(layout: Layout, budget: Budget) -> bool:
    """Whether mini-buckets can come near an exact elimination, along a greedy order or an annealed one."""
    order = elimination_order(layout, tries=3, budget=budget, widest=WIDEST_TO_ANNEAL)
    if order.log_largest <= tuning.NARROW_LOG_TABLE:
        return True
    allowed = min(tuning.NARROW_TRIAL_SHARE * budget.seconds_left, tuning.MOST_NARROW_TRIAL_SECONDS)
    is_quick = annealing_seconds(layout, tuning.NARROW_TRIAL_SWEEPS) < allowed
    if order.log_largest <= WIDEST_TO_ANNEAL and is_quick:
        with suppress(OverBudget):
            order = annealed_order(layout, order, tuning.NARROW_TRIAL_SWEEPS, 0, budget)
    return order.log_largest <= tuning.NARROW_ANNEALED_LOG_TABLE


def checked(
    problem: Problem, plan: Plan, weights: Floats | None = None, shifts: Floats | None = None
) -> Elimination:
    """The checker's elimination. The first member of each match gives up what the others gain."""
    layout, leaders = plan.layout, plan.match_shifts[:-1]
    gainers = np.setdiff1d(np.arange(plan.first_shift, len(plan.homes)), leaders)
    losers = leaders[owners_of(np.diff(plan.match_shifts) - 1)]
    weights = plan.even_weights if weights is None else weights
    places = layout.entries_of(gainers) - layout.table_offsets[plan.first_shift]
    shares = np.floor(weights * WHOLE).astype(np.int64)
    shares[shares == 0] = 1
    heaviest = np.lexsort((-weights, plan.steps))[plan.firsts[:-1]]
    shares[heaviest] += WHOLE - np.add.reduceat(shares, plan.firsts[:-1])  # so that each step's add up
    return mini_buckets(
        problem,
        plan.order[plan.steps],
        shares,
        plan.homes[: plan.first_shift],
        np.column_stack([plan.homes[gainers], plan.homes[losers]]).ravel(),
        layout.arities[gainers],
        np.argsort(plan.order)[layout.scope_variables[layout.slots_of(gainers)]],
        np.zeros(len(places)) if shifts is None else shifts[places],
    )
