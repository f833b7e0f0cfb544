"""Drop states by their reduced costs, in one pass over the tables and without writing shifted ones."""

import math

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, in_runs, offsets_of, ranges
from messagepassing.restriction import restrict
from polytope.proof.derivation import Interval, Problem, require, rule
from polytope.proof.rounding import Balls, accumulate, sum_up
from polytope.proof.rules.maxima import CACHED_TERMS, SLACK_ERROR
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import BYTES_PER_TERM


@rule
def narrow(problem: Problem, messages: Floats, kept: Bools) -> Problem:
    """Keep these states of a pairwise maximum: V ≤ max(V(child), the most that a dropped state allows).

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
    require(problem.graph.is_pairwise, "a coupling has more than two variables")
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

    ends = layout.cardinalities[variables].reshape(-1, 2)
    agreeing = _max_marginals(problem, ends, messages)
    lengths = ends.sum(axis=1)
    tops = np.maximum.reduceat(agreeing, offsets_of(lengths)[:-1])
    upper = sum_up(np.concatenate([own_tops, tops, problem.constant.highs()]))
    if upper == -math.inf:
        return upper

    losses = own_tops[layout.state_variables] - own_highs
    losses += np.bincount(states, np.repeat(tops, lengths) - agreeing, layout.state_count)
    least = losses.min(initial=math.inf, where=chosen)
    return sum_up([upper, -least * (1 - SLACK_ERROR)])


def _max_marginals(problem: Problem, ends: Ints, messages: Floats) -> Floats:
    """For each message entry, the greatest shifted entry of its coupling that agrees with it, rounded up.

    Rounding is monotone, so it is enough to round up after the maximum is taken.
    """
    layout, count = problem.layout, problem.layout.variable_count
    starts = offsets_of(ends.ravel())[:-1].reshape(-1, 2)
    best = np.full(len(messages), -np.inf)  # of the entry less the other end's message
    for run in filter(len, in_runs(np.arange(len(ends)), layout.sizes[count:], CACHED_TERMS)):
        first, end = layout.table_offsets[count + run[0]], layout.table_offsets[count + run[-1] + 1]
        problem.budget.require(BYTES_PER_TERM * (end - first))
        highs = problem.entries.at(slice(first, end)).highs()
        heights = ends[run, 0]
        widths = np.repeat(ends[run, 1], heights)
        rows = ranges(starts[run, 0], heights)
        columns = ranges(np.repeat(starts[run, 1], heights), widths)
        best[rows] = np.maximum.reduceat(highs - messages[columns], offsets_of(widths)[:-1])
        np.maximum.at(best, columns, highs - np.repeat(messages[rows], widths))
    return _raised(_raised(best) - messages)


def _raised(values: Floats) -> Floats:
    """The next double above each rounded value, in place. A zero is exact."""
    return np.nextafter(values, np.inf, out=values, where=values > -np.inf)
