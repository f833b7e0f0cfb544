"""Anytime bounds on both sides of ln Z. Mean field and the reverse Hölder inequality give lower ones."""

import contextlib
import math

import numpy as np

from messagepassing import Budget, Model, OverBudget
from messagepassing.arrays import Bools, Ints
from messagepassing.elimination.structured_mean_field import StructuredMeanField, cut_set, order_among
from messagepassing.maxproduct import anneal, decode
from messagepassing.mini_buckets.plans import plan_buckets
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from messagepassing.speeds import speeds
from polytope.proof.derivation import Bound, Problem
from polytope.proof.questions import Question
from polytope.proof.rules.entropy import CERTAIN, average
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets.rounds import Rounds, checked
from polytope.provers.presolve import presolve
from polytope.provers.scheduler import Policy, Scheduler


def bound_sum(ledger: Ledger, problem: Problem, turn: Budget, quick: bool = False) -> bool:
    """A prover for one turn, on a problem that maximises nothing. If `quick`, it stops after one round."""
    with contextlib.suppress(OverBudget):
        problem = presolve(problem.under(turn))
        ledger.offer(factorwise(problem), "table maxima")
        if ledger.closed or problem.layout.factor_count == problem.layout.variable_count:
            return False
        rounds = SumRounds(ledger, problem)
        if quick:
            rounds.round(turn)
        else:
            Scheduler(ledger, [(rounds.round, 1.0)], Policy.IN_ORDER)(turn)
    return False


class SumRounds(Rounds):
    """Rounds that also try the lower bounds which do not come from search."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        super().__init__(ledger, problem)
        self._start: Ints | None = None
        self._mean_field_lower = math.inf  # the last bound that it gave
        self._cut_limit = 0.0

    def round(self, budget: Budget) -> bool:
        ledger, problem = self.ledger, self.problem.under(budget)
        seconds = tuning.MEAN_FIELD_SHARE * min(self.seconds, budget.seconds_left)
        is_first = self._start is None
        if is_first and budget.seconds_left < tuning.MEAN_FIELD_SETUP_SHARE * self.overhead:
            return False
        with contextlib.suppress(OverBudget):
            if is_first:
                self._begin(problem, seconds)
            is_competitive = ledger.lower - self._mean_field_lower < tuning.MEAN_FIELD_LAG * ledger.width
            if self._start is not None and is_competitive and (not is_first or self.is_last(budget)):
                self._average(problem, self._start, seconds)
        return super().round(budget)

    def _begin(self, problem: Problem, seconds: float) -> None:
        """A likely assignment, and plain mean field from it, which is finite whatever the zeros."""
        graph, share = problem.graph, problem.budget.within(seconds)
        start = decode(graph, share, seed=int(self.seconds))
        start = anneal(graph, start, tuning.MEAN_FIELD_START_SWEEPS, share.within(seconds / 4))
        if graph.score(start) > -math.inf:
            self._start = start
            order = np.arange(len(start))
            cut = np.ones(len(start), bool)
            self.ledger.offer(factorwise(fix(problem, start)), "one assignment")
            self.ledger.offer(mean_field_bound(problem, order, cut, start, share), "mean field")

    def _average(self, problem: Problem, start: Ints, seconds: float) -> None:
        budget = problem.budget
        entries = seconds / (tuning.MEAN_FIELD_READS * speeds().entry)
        limit = min(entries, budget.memory / tuning.MEAN_FIELD_ENTRY_BYTES) / len(start)
        if limit < 2 * self._cut_limit or budget.seconds_left < 2 * self.overhead:
            return
        self.sizing.reorder(entries, 0, budget.within(seconds / 2))
        order = self.sizing.variables
        if not self._cut_limit and not problem.graph.has_zeros and seconds > self.overhead:
            self.ledger.offer(reverse_holder(problem, order, limit), "reverse Hölder")
        cut = cut_set(problem.layout, order, limit, budget)
        bound = mean_field_bound(problem, order, cut, start, budget.within(seconds))
        self._mean_field_lower, self._cut_limit = bound.lower, limit
        self.ledger.offer(bound, "structured mean field")


def mean_field_bound(problem: Problem, order: Ints, cut: Bools, start: Ints, share: Budget) -> Bound:
    """A lower bound on ln Z no worse than plain mean field's from `start`, improved while `share` lasts."""
    layout, starts = problem.layout, problem.layout.state_offsets[:-1]
    field = StructuredMeanField(problem.graph, problem.maximised, order, cut, start)
    if not cut.all():
        plain = StructuredMeanField(problem.graph, problem.maximised, order, np.ones_like(cut), start)
        plain.ascend(tuning.MOST_MEAN_FIELD_PASSES, share.fraction(1 / 4), problem.budget)
        field.chances = plain.chances[cut[layout.state_variables]]
    field.ascend(tuning.MOST_MEAN_FIELD_PASSES, share, problem.budget)
    shares = np.zeros(layout.state_count, np.int64)
    shares[cut[layout.state_variables]] = field.chances * CERTAIN
    lost_to_rounding = np.where(cut, CERTAIN - np.add.reduceat(shares, starts), 0)
    shares[starts + layout.best_states(shares)] += lost_to_rounding
    child = average(problem, shares)
    rest = order_among(order, ~cut & (layout.cardinalities > 1))
    return meet(child, checked(child, plan_buckets(child.layout, rest, math.inf, problem.budget)))


def reverse_holder(problem: Problem, order: Ints, limit: float) -> Bound:
    """The lower bound from matched mini-buckets whose weights, but for each step's first, are negative."""
    plan = plan_buckets(problem.layout, order, limit, problem.budget)
    weights = np.full(plan.count, tuning.REVERSE_HOLDER_WEIGHT)
    weights[plan.firsts[:-1]] = 1 - tuning.REVERSE_HOLDER_WEIGHT * (np.diff(plan.firsts) - 1)
    shifts = WeightedMiniBuckets(problem.graph, problem.maximised, plan, problem.budget, weights).shifts
    shifts[~np.isfinite(shifts)] = 0  # with negative weights, matching may overflow
    return meet(problem, checked(problem, plan, weights, shifts))


def warm_up() -> None:
    """Compile every kernel that this package uses."""
    pairs = [(a, b) for a in range(4) for b in range(a)]
    problem = pose(Model.from_tables([2] * 4, [(pairs, 2 - np.eye(2))]), Question("pr"), Budget())
    bound_sum(Ledger(problem), problem, problem.budget)
    reverse_holder(problem, np.arange(4), 4)
