"""The rule that adds multiples of cycle inequalities."""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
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
    _validate_cycles(len(node_variables), len(link_factors), link_ends, lengths, links, odd)
    require(len(multipliers) == len(lengths), "each cycle needs a multiplier")
    require(np.all(multipliers >= 0), "a multiplier is negative")
    cut = _validated_cuts(problem, node_variables, node_sides, link_factors, link_ends)

    # Link l has a reward at 2l for not being cut, and one at 2l + 1 for being cut.
    rewards = accumulate(2 * len(link_factors), 2 * links + ~odd, Balls.exact(multipliers.repeat(lengths)))
    rewards = rewards.at(2 * owners_of(layout.sizes[link_factors]) + cut)
    # Rounding Σλ down adds a little more to θ, which an upper bound allows.
    terms = Balls.joined(rewards, Balls.exact(np.array([-sum_down(multipliers)])))
    targets = np.append(layout.entries_of(link_factors), layout.entry_count)
    return problem.child(with_terms(problem, targets, terms), Interval.upper_only)


def _validate_cycles(nodes: int, link_count: int, ends: Ints, lengths: Ints, links: Ints, odd: Bools) -> None:
    require(len(ends) == 2 * link_count, "each link needs two ends")
    require_indices(ends, nodes, "a link's end")
    require_indices(links, link_count, "a link")
    require(np.all(lengths > 0) and sum(lengths.tolist()) == len(links) == len(odd), "the lengths do not fit")
    cycles = owners_of(lengths)
    require(np.all(np.bincount(cycles, odd) % 2 == 1), "a cycle has an even number of odd links")
    visits = np.sort(cycles[:, None] * nodes + ends.reshape(-1, 2)[links], axis=None)
    require(np.array_equal(visits[::2], visits[1::2]), "a cycle is open")


def _validated_cuts(problem: Problem, variables: Ints, sides: Bools, factors: Ints, ends: Ints) -> Bools:
    """For each link in turn, whether each entry of its factor cuts it."""
    layout = problem.layout
    require_indices(variables + 1, layout.variable_count + 1, "a node's variable")
    require_indices(factors, layout.factor_count, "a link's factor")
    side_offsets = offsets_of(np.append(layout.cardinalities, 0)[variables])
    require(len(sides) == side_offsets[-1], "each state of each node needs a side")
    require_room(problem.budget, layout, factors)
    slot_links, entry_links = owners_of(layout.arities[factors]), owners_of(layout.sizes[factors])
    slot_variables = layout.scope_variables[layout.slots_of(factors)]
    sides, cut = np.append(sides, False), np.zeros(len(entry_links), bool)  # the last side is the ground's
    for nodes in ends.reshape(-1, 2).T:
        ground, at_node = variables[nodes] < 0, slot_variables == variables[nodes][slot_links]
        require(at_node.sum() == np.sum(~ground), "a link's end is not in its factor")
        starts = np.where(ground, side_offsets[-1], side_offsets[nodes])
        cut ^= sides[starts[entry_links] + layout.weighted_states(factors, at_node.astype(np.int64))]
    return cut
