"""A factor graph over Booleans, as weighted cubes. `docs/rules/counting.md` specifies their numbering.

Boolean b has the literals 2b (false) and 2b + 1 (true), so `literal ^ 1` is a negation. A cube is a set of
literals, and its log-weight counts wherever all of them hold. A nogood is a cube of weight zero.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.tables import finite, maxima

BYTES_PER_LITERAL = 100  # with the temporary arrays behind it
MOST_LEAF_BOOLEANS, MOST_LEAF_DEPTH = 1000, 700.0  # 2^1000 and e^−700 are normal doubles


class Component(NamedTuple):
    """Cubes on some of the Booleans, which are numbered anew from 0."""

    boolean_count: int
    lengths: Ints
    literals: Ints
    logs: Floats

    @property
    def fits_doubles(self) -> bool:
        """Whether no sum of products of its weights can overflow or underflow."""
        depth = -math.fsum(self.logs[self.logs > -np.inf].tolist())
        return self.boolean_count <= MOST_LEAF_BOOLEANS and depth <= MOST_LEAF_DEPTH


@dataclass(frozen=True, eq=False)
class Cubes:
    """θ(x) = the graph's constant + Σ bases + Σ logs of the cubes that hold. The nogoods come first."""

    variables: Ints  # of each Boolean
    state_literals: Ints  # for each flat state, the literal that says that it is taken
    lengths: Ints
    literals: Ints
    logs: Floats  # below 0; each is the rounded difference of an entry and its table's base
    bases: Floats  # each table's largest entry, or 0 if all are zeros

    @staticmethod
    def of(graph: FactorGraph, budget: Budget) -> "Cubes":
        layout = graph.layout
        booleans = boolean_counts(layout)
        bases = finite(maxima(layout, graph.theta))
        logs = graph.theta - np.repeat(bases, layout.sizes)
        weighted_literals = layout.arities[layout.entry_factors[logs < 0]].sum(dtype=float)
        budget.require(BYTES_PER_LITERAL * (weighted_literals + np.square(booleans, dtype=float).sum()))

        is_binary = layout.cardinalities[layout.state_variables] == 2
        firsts = offsets_of(booleans)[layout.state_variables]
        states = ranges(0, layout.cardinalities)
        state_literals = np.where(is_binary, 2 * firsts + states, 2 * (firsts + states) + 1)

        entries, lengths, members = _merged(layout, logs, budget)
        one_lengths, one_literals = _exactly_one(layout, state_literals)
        lengths = np.append(one_lengths, lengths)
        literals = np.append(one_literals, state_literals[members])
        logs = np.append(np.full(len(one_lengths), -np.inf), logs[entries])
        return Cubes(owners_of(booleans), state_literals, lengths, literals, logs, bases)

    @property
    def boolean_count(self) -> int:
        return len(self.variables)

    @cached_property
    def nogood_count(self) -> int:
        return int(np.count_nonzero(self.logs == -np.inf))

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.lengths)

    @cached_property
    def pairs(self) -> Ints:
        """The nogoods of two literals."""
        return np.flatnonzero(self.lengths[: self.nogood_count] == 2)

    @cached_property
    def tracked(self) -> Ints:
        """The cubes that a search must follow one by one: all but those pairs, and weights of one literal."""
        return np.flatnonzero(self.lengths != np.where(self.logs == -np.inf, 2, 1))

    def literals_of(self, cubes: Ints) -> Ints:
        return self.literals[ranges(self.offsets[cubes], self.lengths[cubes])]

    def component(self, booleans: Ints, tracked: Ints) -> Component:
        """The untracked cubes within these distinct Booleans, and the given places of `tracked`, cut down."""
        untracked, offsets = self._untracked_by_first_boolean
        candidates = untracked[ranges(offsets[booleans], offsets[booleans + 1] - offsets[booleans])]
        numbers = np.full(self.boolean_count, -1)
        numbers[booleans] = np.arange(len(booleans))
        is_within = numbers[self.literals[self.offsets[candidates + 1] - 1] >> 1] >= 0
        cubes = np.append(candidates[is_within], self.tracked[tracked])
        literals = self.literals_of(cubes)
        literals = 2 * numbers[literals >> 1] + (literals & 1)
        lengths = np.bincount(owners_of(self.lengths[cubes])[literals >= 0], minlength=len(cubes))
        return Component(len(booleans), lengths, literals[literals >= 0], self.logs[cubes])

    @cached_property
    def _untracked_by_first_boolean(self) -> tuple[Ints, Ints]:
        """The cubes in that order, and where each Boolean's begin."""
        cubes = np.delete(np.arange(len(self.lengths)), self.tracked)
        firsts = self.literals[self.offsets[cubes]] >> 1
        counts = np.bincount(firsts, minlength=self.boolean_count)
        return cubes[np.argsort(firsts, kind="stable")], offsets_of(counts)


def boolean_counts(layout: Layout) -> Ints:
    """A variable of two states is one Boolean. Any other has a Boolean for each state."""
    return np.where(layout.cardinalities == 2, 1, layout.cardinalities)


def states_at(layout: Layout, entries: Ints) -> tuple[Ints, Ints]:
    """The flat states that select each entry in turn, and how many each has."""
    factors = layout.entry_factors[entries]
    counts = layout.arities[factors]
    slots = ranges(layout.scope_offsets[factors], counts)
    variables = layout.scope_variables[slots]
    places = (entries - layout.table_offsets[factors])[owners_of(counts)]
    states = places // layout.strides[slots] % layout.cardinalities[variables]
    return layout.state_offsets[variables] + states, counts


def _exactly_one(layout: Layout, state_literals: Ints) -> tuple[Ints, Ints]:
    """The nogoods that give one state to each variable that is not binary: lengths, and literals."""
    states = np.flatnonzero(layout.cardinalities[layout.state_variables] != 2)
    later = layout.state_offsets[layout.state_variables[states] + 1] - states - 1
    pairs = np.column_stack([np.repeat(states, later), ranges(states + 1, later)])
    lengths = np.append(layout.cardinalities[layout.cardinalities != 2], np.full(len(pairs), 2))
    return lengths, np.append(state_literals[states] ^ 1, state_literals[pairs])


def _merged(layout: Layout, logs: Floats, budget: Budget) -> tuple[Ints, Ints, Ints]:
    """Disjoint cubes for the entries below 0: each one's first entry, its length, and its flat states.

    For each place of a scope in turn, equal cubes that differ only there become one, if they fill it.
    """
    absent = -1
    dropped = np.where(logs < 0, 0, absent)  # a bit for each place that the entry's cube leaves out
    mergeable = np.where(maxima(layout, logs) == 0, layout.arities, 0)[layout.entry_factors]
    for place in range(mergeable.max(initial=0)):
        budget.require()
        entries = np.flatnonzero((dropped != absent) & (mergeable > place))
        factors = layout.entry_factors[entries]
        slots = layout.scope_offsets[factors] + place
        strides, counts = layout.strides[slots], layout.cardinalities[layout.scope_variables[slots]]
        is_first = (entries - layout.table_offsets[factors]) // strides % counts == 0
        entries, strides, counts = entries[is_first], strides[is_first], counts[is_first]

        firsts = np.repeat(entries, counts)
        others = firsts + np.repeat(strides, counts) * ranges(0, counts)
        same = (dropped[others] == dropped[firsts]) & (logs[others] == logs[firsts])
        filled = np.logical_and.reduceat(same, offsets_of(counts)[:-1])
        dropped[others[np.repeat(filled, counts) & (others != firsts)]] = absent
        dropped[entries[filled]] |= 1 << place

    entries = np.flatnonzero(dropped != absent)
    entries = entries[np.argsort(logs[entries] > -np.inf, kind="stable")]
    states, counts = states_at(layout, entries)
    kept = np.repeat(dropped[entries], counts) >> ranges(0, counts) & 1 == 0
    return entries, counts - np.bitwise_count(dropped[entries]), states[kept]
