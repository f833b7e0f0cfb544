"""Lower bounds on ln Z that need no search: structured mean field, and the reverse Hölder inequality."""

import math

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.budget import Budget
from messagepassing.elimination.structured_mean_field import StructuredMeanField, order_among
from messagepassing.mini_buckets.plans import plan_buckets
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import CERTAIN, average
from polytope.proof.rules.splits import meet
from polytope.provers import tuning
from polytope.provers.mini_buckets.checked_elimination import checked


def mean_field_bound(problem: Problem, order: Ints, cut: Bools, start: Ints, share: Budget) -> Bound:
    """A lower bound on ln Z that is no worse than `start`, improved while `share` lasts."""
    layout, starts = problem.layout, problem.layout.state_offsets[:-1]
    field = StructuredMeanField(problem.graph, problem.maximised, order, cut, start)
    field.ascend(tuning.MOST_MEAN_FIELD_PASSES, share, problem.budget)
    shares = np.zeros(layout.state_count, np.int64)
    shares[cut[layout.state_variables]] = field.chances * CERTAIN
    shares[starts + layout.best_states(shares)] += cut * (CERTAIN - np.add.reduceat(shares, starts))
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
