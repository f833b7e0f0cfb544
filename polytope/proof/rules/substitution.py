"""Replace variables that the zeros of pair tables make functions of others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints, offsets_of, outer_sums, owners_of, ranges
from messagepassing.layout import Layout
from messagepassing.restriction import restrict
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, Balls
from polytope.proof.rules.marginals import outward
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import BYTES_PER_TERM, with_scopes


class _Functions(NamedTuple):
    """Variable v is in state `images[offsets[v] + s]` whenever its leader is in state s. That is a link."""

    leaders: Ints
    offsets: Ints
    images: Ints
    variables: Ints  # v, for each link
    leading_states: Ints  # s, for each link


@rule
def substitute(problem: Problem, leaders: Ints, images: Ints, reasons: Ints) -> Problem:
    """Write x_v = f_v(x_leader) into every table, and drop each variable v that is not its own leader.

    For each such v, and each state s of its leader, `images` holds f_v(s), and `reasons` a table on v and
    some w of the same leader whose zeros make x_w = f_w(s) imply x_v = f_v(s). All other assignments have
    weight zero, so V and the marginals stay the same.
    """
    layout = problem.layout
    functions = _validated_functions(problem, leaders, images)
    _require_implied(problem, functions, reasons)

    led, sources = _on_leaders(problem, functions)
    restriction = restrict(led, np.ones(led.state_count, bool), drop_fixed=True)
    tables = restricted_tables(Balls.joined(problem.entries.at(sources), problem.constant), restriction)

    child_states = layout.entries_of(restriction.variables)
    causes = layout.state_offsets[leaders[functions.variables]] + functions.leading_states
    effects = layout.state_offsets[functions.variables] + functions.images
    count, decode = layout.state_count, restriction.decoder
    error = EPSILON * np.bincount(effects, minlength=count)  # a rounding for each term of a sum

    def lift(interval: Interval) -> Interval:
        if interval.marginals is None:
            return interval
        ends = np.ones((2, count))  # a leader that was dropped had one state
        ends[:, child_states] = np.clip(interval.marginals, 0, 1)
        lows, highs = (np.bincount(effects, end[causes], count).astype(float) for end in ends)
        return interval._replace(marginals=(outward(lows, error, -1), outward(highs, error, +1)))

    def decoded(assignment: Ints) -> Ints:
        states = decode(assignment)
        followed = functions.images[functions.offsets[:-1] + np.maximum(states[leaders], 0)]
        return np.where(leaders == np.arange(len(leaders)), states, followed)

    maximised, keeps = problem.maximised[restriction.variables], (child_states, causes, effects, error)
    return problem.child(tables, lift, restriction.new, maximised, decoded, (*keeps, *functions))


def _validated_functions(problem: Problem, leaders: Ints, images: Ints) -> _Functions:
    """The given functions, with the identity for each leader."""
    layout = problem.layout
    require(len(leaders) == layout.variable_count, "each variable needs a leader")
    require_indices(leaders, layout.variable_count, "a leader")
    require(np.array_equal(leaders[leaders], leaders), "a leader follows another")
    require(np.all(problem.maximised <= problem.maximised[leaders]), "a maximised variable follows a sum")
    counts = layout.cardinalities[leaders]
    follows = leaders != np.arange(len(leaders))
    require(len(images) == counts[follows].sum(dtype=float), "each state of a leader needs an image")
    variables, leading_states = owners_of(counts), ranges(0, counts)
    all_images = leading_states.copy()
    all_images[follows[variables]] = images
    require(
        np.all((all_images >= 0) & (all_images < layout.cardinalities[variables])), "an image is no state"
    )
    return _Functions(leaders, offsets_of(counts), all_images, variables, leading_states)


def _require_implied(problem: Problem, functions: _Functions, reasons: Ints) -> None:
    """Each link follows from an earlier one, and going back ends at the leader."""
    layout, leaders = problem.layout, functions.leaders
    is_given = leaders[functions.variables] == functions.variables
    links = np.flatnonzero(~is_given)
    require(len(reasons) == len(links), "each image needs a reason")
    require_indices(reasons, layout.factor_count, "a reason")
    require(np.all(layout.arities[reasons] == 2), "a reason is not a table on two variables")

    variables, firsts = functions.variables[links], layout.scope_offsets[reasons]
    is_second = layout.scope_variables[firsts + 1] == variables
    own_slots, other_slots = firsts + is_second, firsts + ~is_second
    others = layout.scope_variables[other_slots]
    require(np.array_equal(layout.scope_variables[own_slots], variables), "a reason lacks its variable")
    require(np.array_equal(leaders[others], leaders[variables]), "a reason joins two leaders' variables")
    earlier = np.arange(len(is_given))
    earlier[links] = functions.offsets[others] + functions.leading_states[links]

    counts = layout.cardinalities[variables]
    problem.budget.require(BYTES_PER_TERM * counts.sum(dtype=float))
    rows = layout.table_offsets[reasons] + layout.strides[other_slots] * functions.images[earlier[links]]
    owners, states = owners_of(counts), ranges(0, counts)
    possible = problem.graph.theta[rows[owners] + layout.strides[own_slots][owners] * states] > -np.inf
    require(np.all(~possible | (states == functions.images[links][owners])), "an image is not implied")

    for _ in range(len(links).bit_length()):  # each round doubles the distance gone back
        earlier = earlier[earlier]
    require(is_given[earlier].all(), "the reasons go round in a circle")


def _on_leaders(problem: Problem, functions: _Functions) -> tuple[Layout, Ints]:
    """Each factor on its variables' leaders, and the old entry behind each of its entries."""
    layout, count = problem.layout, problem.layout.variable_count
    slot_leaders = functions.leaders[layout.scope_variables]
    keys, new_slots = np.unique(layout.slot_factors * count + slot_leaders, return_inverse=True)
    factors, members = np.divmod(keys, count)
    arities = np.bincount(factors, minlength=layout.factor_count)
    led = with_scopes(problem, arities, members).only(layout.factor_count + np.arange(layout.factor_count))

    # A state of a leader moves along the old table by stride · image for each of its variables there.
    widths, slot_widths = layout.cardinalities[members], layout.cardinalities[slot_leaders]
    problem.budget.require(BYTES_PER_TERM * slot_widths.sum(dtype=float))
    images = functions.images[ranges(functions.offsets[layout.scope_variables], slot_widths)]
    steps = np.zeros(widths.sum(), np.int64)
    places = ranges(offsets_of(widths)[new_slots], slot_widths)
    np.add.at(steps, places, np.repeat(layout.strides, slot_widths) * images)
    sources = np.repeat(layout.table_offsets[:-1], led.sizes) + outer_sums(arities, widths, steps)

    cardinalities = np.where(functions.leaders == np.arange(count), layout.cardinalities, 1)
    return replace(led, cardinalities=cardinalities), sources
