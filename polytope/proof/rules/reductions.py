"""Rules that make a problem smaller: fewer states, couplings or variables."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of, owners_of
from messagepassing.layout import Layout
from messagepassing.restriction import Restriction, restrict, states_allowed
from polytope.proof.derivation import Interval, Problem, require, rule
from polytope.proof.rounding import Balls, RunningSums, accumulate, reduce_runs, sum_down, sum_up
from polytope.proof.rules.shifts import RUN_TERMS, require_room, with_scopes


def restricted_tables(tables: Balls, restriction: Restriction) -> Balls:
    """Entries followed by a constant, merged as the restriction says. Most entries are only copied."""
    size = restriction.new.entry_count + 1
    is_sum = np.bincount(restriction.targets, minlength=size) > 1
    is_sum[-1] = True
    summed = np.flatnonzero(is_sum)
    merged, sums = Balls.exact(np.zeros(size)), RunningSums(len(summed))
    for start in range(0, len(restriction.sources), RUN_TERMS):
        run = slice(start, start + RUN_TERMS)
        targets, terms = restriction.targets[run], tables.at(restriction.sources[run])
        merged.middle[targets], merged.radius[targets] = terms
        sums.share_pass_with(terms)
        added = np.flatnonzero(is_sum[targets])
        sums.add(summed.searchsorted(targets[added]), terms.at(added))
    sums.add(slice(-1, None), tables.at(slice(-1, None)))
    merged.middle[summed], merged.radius[summed] = sums.finished()
    return merged


@rule
def compact(problem: Problem) -> Problem:
    """Drop the states whose own entry is zero and the variables left with one state; merge equal scopes."""
    child, _ = compacted(problem)
    return child


def compacted(problem: Problem) -> tuple[Problem, Restriction]:
    layout = problem.layout
    kept = problem.graph.unary > -np.inf
    kept[layout.state_offsets[:-1][~np.logical_or.reduceat(kept, layout.state_offsets[:-1])]] = True
    restriction = restrict(layout, kept, drop_fixed=True)
    states = restriction.states

    def lift(interval: Interval) -> Interval:
        if interval.marginals is None:
            return interval
        lows, highs = kept.astype(float), kept.astype(float)
        lows[states], highs[states] = interval.marginals
        return interval._replace(marginals=(lows, highs))

    tables = restricted_tables(problem.tables, restriction)
    maximised = problem.maximised[restriction.variables]
    child = problem.child(tables, lift, restriction.new, maximised, restriction.decoder, (kept, states))
    return child, restriction


@rule
def fix(problem: Problem, assignment: Ints) -> Problem:
    """Fix each variable whose state is not −1, and drop all that are left with one state. V can only fall.

    If that fixes every maximised variable, the assignment is the witness of any lower bound on the result.
    """
    layout = problem.layout
    require(len(assignment) == layout.variable_count, "each variable needs a state, or -1")
    require(np.all((assignment >= -1) & (assignment < layout.cardinalities)), "a state is out of range")
    restriction = restrict(layout, states_allowed(layout, assignment), drop_fixed=True)
    witness = np.where(problem.maximised, np.maximum(assignment, 0), -1)
    maximised = problem.maximised[restriction.variables]

    def lift(interval: Interval) -> Interval:
        return Interval(interval.lower, assignment=None if maximised.any() else witness)

    tables = restricted_tables(problem.tables, restriction)
    return problem.child(tables, lift, restriction.new, maximised, restriction.decoder, (witness,))


@rule
def flatten(problem: Problem, chosen: Bools) -> Problem:
    """Drop the chosen couplings. Each adds to V at least its least entry, and at most its greatest."""
    layout, starts = problem.layout, problem.layout.table_offsets[:-1]
    require(len(chosen) == layout.factor_count, "each factor needs a flag")
    require(not chosen[: layout.variable_count].any(), "a variable's own table is chosen")
    least = sum_down(np.minimum.reduceat(problem.entries.lows(), starts)[chosen])
    most = sum_up(np.maximum.reduceat(problem.entries.highs(), starts)[chosen])
    others = np.flatnonzero(~chosen)
    return problem.child(
        Balls.joined(problem.entries.at(layout.entries_of(others)), problem.constant),
        lambda interval: Interval(sum_down([interval.lower, least]), sum_up([interval.upper, most])),
        layout.only(others),
    )


@rule
def eliminate(problem: Problem, chosen: Bools) -> Problem:
    """Replace each chosen variable's factors by their sum or maximum over it. V stays the same.

    No two chosen variables share a factor, and a maximised one has only maximised neighbours.
    The chosen variables go, and so do all others that have one state.
    """
    child, _ = eliminated(problem, chosen)
    return child


class EliminationRecord(NamedTuple):
    """The parent's entry `sources[k]` went into `joint[targets[k]]`, and each run of that into a message.

    The restriction merged the `copied` entries, followed by the `messages`, into the child's.
    """

    parent: Problem
    joint: Balls
    messages: Balls
    runs: Ints
    targets: Ints
    sources: Ints
    copied: Ints
    restriction: Restriction


def eliminated(problem: Problem, chosen: Bools) -> tuple[Problem, EliminationRecord]:
    layout, graph, variables = problem.layout, problem.graph, np.flatnonzero(chosen)
    factors, buckets = _validated_buckets(layout, chosen)
    arities, members = _validated_scopes(problem, chosen, factors, buckets)

    wide = with_scopes(problem, arities, members)
    parents, sizes = layout.factor_count + buckets, wide.sizes[layout.factor_count :]
    require_room(problem.budget, wide, parents)
    above, below, places = wide.arc_entries(parents, factors)
    targets, sources = above - layout.entry_count, below[places]
    joint = accumulate(sizes.sum(), targets, problem.entries.at(sources))

    run_variables = variables[owners_of(sizes // layout.cardinalities[variables])]
    runs, summed = offsets_of(layout.cardinalities[run_variables]), ~problem.maximised[run_variables]
    summed &= np.add.reduceat(joint.middle > -np.inf, runs[:-1]) > 1  # a lone term is its own sum, exactly
    lows, highs = reduce_runs(joint.lows(), runs, summed, -1), reduce_runs(joint.highs(), runs, summed, +1)
    messages = Balls.between(lows, highs)

    others = np.delete(np.arange(layout.factor_count), factors)
    rest = layout.only(others).extended(arities - 1, members[~chosen[members]])
    rest = replace(rest, cardinalities=np.where(chosen, 1, layout.cardinalities))
    restriction = restrict(rest, np.ones(rest.state_count, bool), drop_fixed=True)
    decode = restriction.decoder
    copied = layout.entries_of(others)
    tables = Balls.joined(problem.entries.at(copied), messages, problem.constant)
    child = problem.child(
        restricted_tables(tables, restriction),
        lambda interval: Interval(interval.lower, interval.upper),
        restriction.new,
        problem.maximised[restriction.variables],
        lambda assignment: graph.best_responses(decode(assignment), variables),
    )
    return child, EliminationRecord(problem, joint, messages, runs, targets, sources, copied, restriction)


def _validated_buckets(layout: Layout, chosen: Bools) -> tuple[Ints, Ints]:
    """The factors that hold a chosen variable, and that variable's rank among the chosen."""
    require(len(chosen) == layout.variable_count, "each variable needs a flag")
    slots = np.flatnonzero(chosen[layout.scope_variables])
    require(np.all(np.diff(layout.slot_factors[slots]) > 0), "two of the variables share a factor")
    return layout.slot_factors[slots], np.searchsorted(np.flatnonzero(chosen), layout.scope_variables[slots])


def _validated_scopes(problem: Problem, chosen: Bools, factors: Ints, buckets: Ints) -> tuple[Ints, Ints]:
    """Each bucket's arity and scope: its variable's neighbours, then the variable, which varies fastest."""
    layout, variables, last = problem.layout, np.flatnonzero(chosen), len(chosen)
    members = layout.scope_variables[layout.slots_of(factors)]
    ranks = np.where(chosen[members], last, members)
    keys = np.repeat(buckets, layout.arities[factors]) * (last + 1) + ranks
    owners, members = np.divmod(np.unique(keys), last + 1)
    members[members == last] = variables
    require(np.all(problem.maximised[members] >= problem.maximised[variables][owners]), "a sum must go first")
    return np.bincount(owners), members
