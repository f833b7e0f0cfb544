"""The dual of the tree-reweighted program with cycle inequalities, evaluated by passes over forests.

For any messages δ and multipliers λ ≥ 0, let θ' be θ shifted by δ, plus λ times the slacks. Then

    V ≤ D(δ, λ) = Σ_T w_T · V(θ'_v for the variables, θ'_f / ρ_f for the couplings of forest T).

D is smooth and convex once maxima are softened, so a quasi-Newton method minimises it. That does not slow
down at strong couplings as tree-reweighted message passing does (Jancsary and Matz 2011).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget, OverBudget
from messagepassing.connectivity import breadth_first
from messagepassing.consistency import Consistency
from messagepassing.graph import FactorGraph
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.layout import Layout
from messagepassing.regions import Forests, heaviest_forest
from messagepassing.tables import spreads

MAX_FORESTS = 500
NEGLIGIBLE = -40.0  # exp of less adds nothing to 1
IMPOSSIBLE = -1e300  # stands for −inf where a difference is taken


def tractable_cover(graph: FactorGraph, maximised: Bools, budget: Budget) -> Forests:
    """Equally likely tractable forests that cover the couplings, taking the least used and strongest."""
    sizes = spreads(graph.layout, graph.theta)[graph.layout.variable_count :]
    strengths = np.argsort(np.argsort(sizes, kind="stable")) / len(sizes)
    uses = np.zeros(len(sizes))
    forests: list[Bools] = []
    while not uses.all():
        budget.require()
        if len(forests) == MAX_FORESTS:
            raise OverBudget(f"{MAX_FORESTS} forests do not cover the couplings")
        forests.append(tractable_forest(graph, maximised, strengths - (uses > 0) - uses / 2))
        uses += forests[-1]
    return Forests(np.array(forests), np.full(len(forests), 1 / len(forests)))


def tractable_forest(graph: FactorGraph, maximised: Bools, scores: Floats) -> Bools:
    """A heavy forest in which each tree of summed variables meets maximised ones in one coupling at most.

    Summing out such a tree couples nothing new, so V is easy on the forest (Liu and Ihler 2013).
    It is a forest both of the graph and of the graph with all maximised variables merged into one.
    """
    if not maximised.any():
        return heaviest_forest(graph, scores)
    layout, count = graph.layout, graph.layout.variable_count
    merged = np.where(maximised, np.argmax(maximised), np.arange(count))[layout.scope_variables]
    factors, variables = np.divmod(np.unique(layout.slot_factors * count + merged), count)
    contracted = Layout(layout.cardinalities, offsets_of(np.bincount(factors)), variables)
    allowed = heaviest_forest(FactorGraph(contracted, graph.theta), scores)
    return allowed & heaviest_forest(graph, np.where(allowed, scores, -np.inf))


class _Room(NamedTuple):
    """At entry k of its factor, the variable of slot s is in the flat state states[starts[s] + k]."""

    starts: Ints
    states: Ints
    temperatures: Floats  # for each variable
    conditionals: Floats  # p(entry | the state of the variable that faces the root)
    incoming: Floats  # for each state: its subtree's value on the way up, its marginal on the way down
    tops: Floats
    sums: Floats


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A factor graph as a convex combination of forests."""

    consistency: Consistency
    maximised: Bools
    forests: Forests

    def evaluate(self, theta: Floats, temperature: float) -> tuple[float, Floats]:
        """Σ_T w_T V(θ_T) with maxima softened, and its gradient: the forests' mean belief in each entry."""
        structure, room, total = structure_of(self.consistency.layout), self._room, 0.0
        scaled, beliefs = theta * self._scales, np.zeros(len(theta))
        room.temperatures[:] = np.where(self.maximised, temperature, 1.0)
        for weight, slots in zip(self.forests.weights, self._schedules, strict=True):
            total += weight * _forest_value(structure, room, slots, scaled, weight, beliefs)
        return total, beliefs * self._scales

    @cached_property
    def _scales(self) -> Floats:
        layout = self.consistency.layout
        return np.repeat(np.append(np.ones(layout.variable_count), 1 / self.forests.appearance), layout.sizes)

    @cached_property
    def _room(self) -> _Room:
        layout = self.consistency.layout
        _, below, places = layout.arc_entries(layout.slot_factors, layout.scope_variables)
        sizes = layout.variable_count, layout.entry_count, *[layout.state_count] * 3
        return _Room(offsets_of(layout.sizes[layout.slot_factors]), below[places], *map(np.empty, sizes))

    @cached_property
    def _schedules(self) -> list[Ints]:
        return [
            _leaves_first(self.consistency.layout, self.maximised, forest) for forest in self.forests.members
        ]


def _leaves_first(layout: Layout, maximised: Bools, forest: Bools) -> Ints:
    """The slot that faces the root in each coupling, children first; then the own slot of each root.

    A root is a maximised variable where its tree has one.
    """
    count, top = layout.variable_count, layout.factor_count
    slots = layout.slots_of(count + np.flatnonzero(forest))
    factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
    order, parents = breadth_first(factors, variables, top, np.argsort(~maximised, kind="stable"))
    upward = np.full(top, -1)
    facing = parents[factors] == variables
    upward[factors[facing]] = slots[facing]
    schedule = upward[order[::-1]]
    return np.append(schedule[schedule >= 0], order[parents[order] == top])


@kernel
def _forest_value(
    structure: Structure, room: _Room, schedule: Ints, theta: Floats, weight: float, beliefs: Floats
) -> float:
    """V of one forest. Adds `weight` times its marginals to `beliefs`."""
    count, value = len(room.temperatures), 0.0
    for state in range(len(room.incoming)):
        room.incoming[state] = theta[state]
    for slot in schedule:
        if slot < count:
            value += _close_root(structure, room, slot, weight)
        else:
            _send_up(structure, room, slot, _gather(structure, room, slot, theta))
    for step in range(len(schedule) - 1, -1, -1):
        if schedule[step] >= count:
            _send_down(structure, room, schedule[step], beliefs)
    for state in range(len(room.incoming)):
        beliefs[state] += room.incoming[state]
    return value


@subroutine
def _gather(structure: Structure, room: _Room, slot: int, theta: Floats) -> float:
    """Move the children's values into the coupling's table, and return the highest of their temperatures."""
    factor, temperature = structure.slot_factors[slot], 0.0
    first, end = structure.table_offsets[factor], structure.table_offsets[factor + 1]
    for entry in range(first, end):
        room.conditionals[entry] = theta[entry]
    for other in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
        if other != slot:
            child = structure.scope_variables[other]
            temperature = max(temperature, room.temperatures[child])
            for place in range(end - first):
                room.conditionals[first + place] += room.incoming[room.states[room.starts[other] + place]]
            for state in range(structure.state_offsets[child], structure.state_offsets[child + 1]):
                room.incoming[state] = 0.0
    return temperature


@subroutine
def _send_up(structure: Structure, room: _Room, slot: int, temperature: float) -> None:
    """Add the table's soft maximum to each state of the parent, and leave the conditionals in its place."""
    factor, parent, start = structure.slot_factors[slot], structure.scope_variables[slot], room.starts[slot]
    first, size = structure.table_offsets[factor], room.starts[slot + 1] - start
    for state in range(structure.state_offsets[parent], structure.state_offsets[parent + 1]):
        room.tops[state], room.sums[state] = IMPOSSIBLE, 1e-300
    for place in range(size):
        state = room.states[start + place]
        room.tops[state] = max(room.tops[state], room.conditionals[first + place])
    for place in range(size):
        state = room.states[start + place]
        below = (room.conditionals[first + place] - room.tops[state]) / temperature
        room.conditionals[first + place] = 0.0 if below < NEGLIGIBLE else 1.0 if below == 0 else np.exp(below)
        room.sums[state] += room.conditionals[first + place]
    for place in range(size):
        room.conditionals[first + place] /= room.sums[room.states[start + place]]
    for state in range(structure.state_offsets[parent], structure.state_offsets[parent + 1]):
        room.incoming[state] += room.tops[state] + temperature * np.log(room.sums[state])


@subroutine
def _close_root(structure: Structure, room: _Room, root: int, weight: float) -> float:
    """The value of the root's tree. Leaves its weighted marginal in place of its states' values."""
    first, end = structure.state_offsets[root], structure.state_offsets[root + 1]
    top, total = IMPOSSIBLE, 1e-300
    for state in range(first, end):
        top = max(top, room.incoming[state])
    for state in range(first, end):
        room.incoming[state] = np.exp((room.incoming[state] - top) / room.temperatures[root])
        total += room.incoming[state]
    for state in range(first, end):
        room.incoming[state] *= weight / total
    return top + room.temperatures[root] * np.log(total)


@subroutine
def _send_down(structure: Structure, room: _Room, slot: int, beliefs: Floats) -> None:
    """From the parent's marginal, the coupling's and its children's."""
    factor = structure.slot_factors[slot]
    first = structure.table_offsets[factor]
    for place in range(structure.table_offsets[factor + 1] - first):
        mass = room.conditionals[first + place] * room.incoming[room.states[room.starts[slot] + place]]
        beliefs[first + place] += mass
        for other in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
            if other != slot:
                room.incoming[room.states[room.starts[other] + place]] += mass
