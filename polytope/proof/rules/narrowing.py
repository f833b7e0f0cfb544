"""Drop states by their reduced costs, in one pass over the tables and without writing shifted ones."""

import math

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, digits, in_runs, offsets_of
from messagepassing.layout import Layout
from messagepassing.restriction import restrict
from polytope.proof.derivation import Interval, Problem, require, rule
from polytope.proof.rounding import EPSILON, Balls, accumulate, sum_up
from polytope.proof.rules.maxima import CACHED_TERMS, SLACK_ERROR
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import BYTES_PER_TERM


@rule
def narrow(problem: Problem, messages: Floats, kept: Bools) -> Problem:
    """Keep these states of a maximum: V ≤ max(V(child), the most that a dropped state allows).

    `messages` shift the tables along the arcs from each coupling to its variables, for this bound only.
    A state allows the sum of the shifted tables' maxima, each over the entries that agree with it.
    """
    _validate(problem, messages, kept)
    ceiling = _most_with_a_state(problem, messages, ~kept)
    restriction = restrict(problem.layout, kept, drop_fixed=True)
    return problem.child(
        restricted_tables(problem.tables, restriction),
        lambda interval: Interval(interval.lower, max(interval.upper, ceiling)),
        restriction.new,
        problem.maximised[restriction.variables],
        restriction.decoder,
    )


def _validate(problem: Problem, messages: Floats, kept: Bools) -> None:
    layout = problem.layout
    require(problem.maximised.all(), "a variable is summed")
    require(len(kept) == layout.state_count, "each state needs a flag")
    require(np.logical_or.reduceat(kept, layout.state_offsets[:-1]).all(), "a variable keeps no state")
    needed = layout.cardinalities[problem.graph.arcs[1]].sum()
    require(len(messages) == needed, f"the arcs need {needed} message entries")


def _most_with_a_state(problem: Problem, messages: Floats, chosen: Bools) -> float:
    """An upper bound on θ(x) over the x that take any of the chosen states."""
    layout, variables = problem.layout, problem.graph.arcs[1]
    states = layout.entries_of(variables)  # of each message entry
    own = problem.entries.at(slice(layout.state_count))
    targets = np.append(np.arange(layout.state_count), states)
    own_highs = accumulate(layout.state_count, targets, Balls.joined(own, Balls.exact(messages))).highs()
    own_tops = np.maximum.reduceat(own_highs, layout.state_offsets[:-1])

    starts = offsets_of(layout.cardinalities[variables])  # of each arc's message
    agreeing = _max_marginals(problem, starts, messages)
    ends = starts[layout.scope_offsets[layout.variable_count :] - layout.variable_count]  # by coupling
    tops = np.maximum.reduceat(agreeing, ends[:-1])
    upper = sum_up(np.concatenate([own_tops, tops, problem.constant.highs()]))
    if upper == -math.inf:
        return upper

    losses = own_tops[layout.state_variables] - own_highs
    losses += np.bincount(states, tops.repeat(np.diff(ends)) - agreeing, layout.state_count)
    least = losses.min(initial=math.inf, where=chosen)
    return sum_up([upper, -least * (1 - SLACK_ERROR)])


def _max_marginals(problem: Problem, starts: Ints, messages: Floats) -> Floats:
    """For each message entry, the greatest shifted entry of its coupling that agrees with it, rounded up.

    Each result is raised before it is used. Rounding is monotone, so the last can wait for the maximum.
    """
    layout, count = problem.layout, problem.layout.variable_count
    couplings = np.arange(count, layout.factor_count)
    messages = np.append(messages, 0.0)
    best = np.full(len(messages), -np.inf)
    for run in filter(len, in_runs(couplings, layout.sizes[count:], CACHED_TERMS)):
        first, end = layout.table_offsets[run[0]], layout.table_offsets[run[-1] + 1]
        arity = layout.arities[run].max()
        problem.budget.require((BYTES_PER_TERM + 8 * arity) * (end - first))
        places = [_message_places(layout, starts, run, position) for position in range(arity)]
        shifted = problem.entries.middle[first:end] + problem.entries.radius[first:end]
        for each in places:
            shifted = _raised(shifted) - messages[each]
        for each in places:
            np.maximum.at(best, each, shifted)
    return _raised(best[:-1])


def _message_places(layout: Layout, starts: Ints, couplings: Ints, position: int) -> Ints:
    """For each entry, the message entry of its state at a position of the scope, or else one past the end."""
    present = layout.arities[couplings] > position
    slots = layout.scope_offsets[couplings] + position * present
    return digits(
        np.where(present, starts[slots - layout.variable_count], starts[-1]),
        np.where(present, layout.cardinalities[layout.scope_variables[slots]], 1),
        layout.strides[slots],
        layout.sizes[couplings],
    )


def _raised(values: Floats) -> Floats:
    """Upper bounds on the exact sums that were rounded to these values, in place. −inf stays.

    EPSILON · |x| is at least the step from a normal x to the next double, and a smaller sum is exact.
    This is several times faster than `np.nextafter`.
    """
    shrunk = values * (1 - EPSILON)
    values *= 1 + EPSILON
    return np.maximum(values, shrunk, out=values)
