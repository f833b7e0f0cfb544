"""The rule that adds multiples of cycle inequalities."""

from __future__ import annotations

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from polytope.proof.derivation import Problem, require, require_indices, rule, upper_only
from polytope.proof.rounding import Balls, accumulate, sum_down
from polytope.proof.rules.shifts import require_room, with_terms


@rule
def add_cycles(
    problem: Problem,
    node_variables: Ints,
    node_sides: Bools,
    link_factors: Ints,
    link_ends: Ints,
    lengths: Ints,
    links: Ints,
    odd: Bools,
    multipliers: Floats,
) -> Problem:
    """Add λ·(Σ_{links not odd} [cut] + Σ_{odd links} [not cut] − 1) for each cycle, so θ(x) only grows.

    A node puts each state of its variable on one of two sides; variable −1 is the ground, always on side 0.
    A link joins two nodes inside one factor, and x cuts it if it puts them on different sides. Links that
    meet every node an even number of times have an even number cut, which an odd set cannot match.
    """
    layout = problem.layout
    require_indices(node_variables + 1, layout.variable_count + 1, "a node's variable")
    require_indices(link_factors, layout.factor_count, "a link's factor")
    require_indices(link_ends, len(node_variables), "a link's end")
    require_indices(links, len(link_factors), "a link")
    side_offsets = offsets_of(np.append(layout.cardinalities, 0)[node_variables])
    require(len(node_sides) == side_offsets[-1], "each state of each node needs a side")
    require(len(link_ends) == 2 * len(link_factors), "each link needs two ends")
    require(np.all(lengths > 0) and sum(lengths.tolist()) == len(links) == len(odd), "the lengths do not fit")
    require(len(multipliers) == len(lengths), "each cycle needs a multiplier")
    require(np.all(multipliers >= 0), "a multiplier is negative")
    cycles, ends = owners_of(lengths), link_ends.reshape(-1, 2)
    require(np.all(np.bincount(cycles, odd) % 2 == 1), "a cycle has an even number of odd links")
    visits = np.sort(cycles[:, None] * len(node_variables) + ends[links], axis=None)
    require(np.array_equal(visits[::2], visits[1::2]), "a cycle is open")

    require_room(problem.budget, layout, link_factors)
    slot_links, entry_links = owners_of(layout.arities[link_factors]), owners_of(layout.sizes[link_factors])
    slot_variables = layout.scope_variables[layout.slots_of(link_factors)]
    sides, cut = np.append(node_sides, False), np.zeros(len(entry_links), bool)
    for nodes in ends.T:
        ground, at_node = node_variables[nodes] < 0, slot_variables == node_variables[nodes][slot_links]
        require(at_node.sum() == np.sum(~ground), "a link's end is not in its factor")
        starts = np.where(ground, len(node_sides), side_offsets[nodes])
        cut ^= sides[starts[entry_links] + layout.weighted_states(link_factors, at_node.astype(np.int64))]

    rewards = accumulate(2 * len(link_factors), 2 * links + ~odd, Balls.exact(multipliers[cycles]))
    # Rounding Σλ down adds a little more to θ, which an upper bound allows.
    terms = Balls.joined(rewards.at(2 * entry_links + cut), Balls.exact(np.array([-sum_down(multipliers)])))
    targets = np.append(layout.entries_of(link_factors), layout.entry_count)
    return problem.child(with_terms(problem, targets, terms), upper_only)
