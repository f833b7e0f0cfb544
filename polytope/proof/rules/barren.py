"""The rule that keeps only the ancestors in a Bayesian network, whatever its rows sum to."""

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.barren import TableRows
from messagepassing.layout import Layout
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, Balls, accumulate, reduce_runs, sum_down, sum_up
from polytope.proof.rules.marginals import outward, shares
from polytope.proof.rules.shifts import require_room

MOST_SPREAD = 30.0  # of the logs of the sums, beyond which nothing is said of marginals


@rule
def drop_barren(problem: Problem, slots: Ints) -> Problem:
    """Sum out the variable of each slot in turn, with its own table and the slot's coupling, its last one.

    Each sum is only bounded, by its least and its greatest row. So together they multiply the weight of every
    assignment of the rest by something in [e^least, e^most], and any odds by at most e^(most − least).
    The variables stay, with their first state only.
    """
    layout = problem.layout
    require(not problem.maximised.any(), "a variable is maximised")
    _validate_order(layout, slots)
    require_room(problem.budget, layout, layout.slot_factors[slots])
    least, most = _range_of_sums(problem, slots)

    variables = layout.scope_variables[slots]
    dropped = np.isin(layout.state_variables, variables)

    def lift(interval: Interval) -> Interval:
        value = Interval(sum_down([interval.lower, least]), sum_up([interval.upper, most]))
        if interval.marginals is None or not most - least <= MOST_SPREAD:
            return value
        lows, highs = _with_odds_moved(np.clip(interval.marginals, 0, 1), least, most)
        return value._replace(marginals=(np.where(dropped, 0.0, lows), np.where(dropped, 1.0, highs)))

    others = np.delete(np.arange(layout.factor_count), layout.slot_factors[slots])
    tables = Balls.joined(problem.entries.at(layout.entries_of(others)), problem.constant)
    states = np.flatnonzero(dropped)
    tables.middle[states], tables.radius[states] = -np.inf, 0
    tables.middle[layout.state_offsets[variables]] = 0
    return problem.child(tables, lift, layout.only(others), keeps=(dropped,))


def _validate_order(layout: Layout, slots: Ints) -> None:
    count, never = layout.variable_count, len(slots)
    require_indices(slots, len(layout.scope_variables), "a slot")
    require(np.all(slots >= count), "a slot is in a variable's own table")
    factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
    require(len(np.unique(factors)) == len(np.unique(variables)) == len(slots), "something is dropped twice")
    factor_turns, variable_turns = np.full(layout.factor_count, never), np.full(count, never)
    factor_turns[factors] = variable_turns[variables] = np.arange(len(slots))
    gone_in_time = factor_turns[layout.slot_factors[count:]] <= variable_turns[layout.scope_variables[count:]]
    require(gone_in_time.all(), "a variable is in another coupling at its turn")


def _range_of_sums(problem: Problem, slots: Ints) -> tuple[float, float]:
    """Over the slots, the sum of the least, and that of the greatest, ln Σ exp of a row."""
    rows = TableRows.along(problem.layout, slots)
    size, terms = len(rows.entries), problem.entries.at(np.append(rows.entries, rows.states))
    joint = accumulate(size, np.tile(np.arange(size), 2), terms)
    lows = np.minimum.reduceat(reduce_runs(joint.lows(), rows.offsets, True, -1), rows.firsts)
    highs = np.maximum.reduceat(reduce_runs(joint.highs(), rows.offsets, True, +1), rows.firsts)
    return sum_down(lows), sum_up(highs)


def _with_odds_moved(ends: Floats, least: float, most: float) -> tuple[Floats, Floats]:
    """p·r / (p·r + 1 − p) and p / (p + (1 − p)·r), for an r ≤ e^(least − most).

    Each takes at most five roundings of numbers that are not negative, and no denominator is below r.
    """
    lows, highs = ends
    ratio = shares(np.array([least]), most, -1)
    lows = lows * ratio / (lows * ratio + (1 - lows))
    highs = highs / (highs + (1 - highs) * ratio)
    return outward(lows, 4 * EPSILON, -1), outward(highs, 4 * EPSILON, +1)
