"""The dual of the tree-reweighted program with cycle inequalities, evaluated by passes over forests.

For any messages δ and multipliers λ ≥ 0, let θ' be θ shifted by δ, plus λ times the slacks. Then

    V ≤ D(δ, λ) = Σ_T w_T · V(θ'_v for the variables, θ'_f / ρ_f for the couplings of forest T).

D is smooth and convex once maxima are softened, so a quasi-Newton method minimises it. That does not slow
down at strong couplings as tree-reweighted message passing does (Jancsary and Matz 2011).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, connected_components

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget, OverBudget
from messagepassing.graph import FactorGraph
from messagepassing.kernels import kernel
from messagepassing.layout import Layout
from messagepassing.regions import Forests, heaviest_forest
from polytope.programs.consistency import Consistency, ones_at

MAX_FORESTS = 500


def tractable_cover(graph: FactorGraph, maximised: Bools, budget: Budget) -> Forests:
    """Equally likely tractable forests that cover the couplings, taking the least used and strongest."""
    layout, count = graph.layout, graph.layout.variable_count
    starts, theta = layout.table_offsets[count:-1], graph.theta
    lows = np.minimum.reduceat(theta, starts)
    spreads = np.subtract(np.maximum.reduceat(theta, starts), lows, where=lows > -np.inf, out=-lows)
    strengths = np.argsort(np.argsort(spreads, kind="stable")) / len(spreads)
    uses, forests = np.zeros(len(spreads)), []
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


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A factor graph as a convex combination of forests."""

    consistency: Consistency
    maximised: Bools
    forests: Forests

    def evaluate(self, theta: Floats, temperature: float) -> tuple[float, Floats]:
        """Σ_T w_T V(θ_T) with maxima softened, and its gradient: the forests' mean belief in each entry."""
        layout, total = self.consistency.layout, 0.0
        scaled, beliefs = theta * self._scales, np.zeros(layout.entry_count)
        temperatures = np.where(self.maximised, temperature, 1.0)
        for weight, slots in zip(self.forests.weights, self._schedules, strict=True):
            total += weight * _pass(
                slots, *self._structure, temperatures, scaled, weight, beliefs, *self._room
            )
        return total, beliefs * self._scales

    @cached_property
    def _scales(self) -> Floats:
        layout = self.consistency.layout
        return np.repeat(np.append(np.ones(layout.variable_count), 1 / self.forests.appearance), layout.sizes)

    @cached_property
    def _structure(self) -> tuple[Ints, ...]:
        """The layout's arrays, then the flat state of each slot's variable at each entry of its factor."""
        layout = self.consistency.layout
        _, below, places = layout.arc_entries(layout.slot_factors, layout.scope_variables)
        starts = offsets_of(layout.sizes[layout.slot_factors])
        arrays = layout.slot_factors, layout.scope_offsets, layout.scope_variables, layout.table_offsets
        return *arrays, starts, below[places]

    @cached_property
    def _room(self) -> tuple[Floats, ...]:
        layout = self.consistency.layout
        return np.empty(layout.entry_count), *np.empty((3, layout.state_count))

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
    slots, shape = layout.slots_of(count + np.flatnonzero(forest)), (top + 1, top + 1)
    factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
    edges = ones_at(factors, variables, shape)
    candidates = np.argsort(~maximised, kind="stable")
    trees = connected_components(edges, directed=False)[1]
    roots = candidates[np.unique(trees[candidates], return_index=True)[1]]
    edges += ones_at(np.full(len(roots), top), roots, shape)
    order, parents = breadth_first_order(edges, top, directed=False)
    upward = np.full(top + 1, -1)
    facing = parents[factors] == variables
    upward[factors[facing]] = slots[facing]
    schedule = upward[order[::-1]]
    return np.append(schedule[schedule >= 0], roots)


@kernel
def _pass(
    schedule: Ints,
    slot_factors: Ints,
    scope_offsets: Ints,
    scope_variables: Ints,
    table_offsets: Ints,
    starts: Ints,
    states: Ints,
    temperatures: Floats,
    theta: Floats,
    weight: float,
    beliefs: Floats,
    conditionals: Floats,
    incoming: Floats,
    tops: Floats,
    sums: Floats,
) -> float:
    """V of one forest. Adds `weight` times its marginals to `beliefs`.

    On the way up each coupling keeps p(entry | its parent's state), which the way down multiplies out.
    """
    count, value = len(temperatures), 0.0
    for state in range(len(incoming)):
        incoming[state] = theta[state]
    for slot in schedule:
        factor, parent = slot_factors[slot], scope_variables[slot]
        first, size = table_offsets[factor], table_offsets[factor + 1] - table_offsets[factor]
        if factor < count:
            top, total = -np.inf, 0.0
            for state in range(first, first + size):
                top = max(top, incoming[state])
            for state in range(first, first + size):
                incoming[state] = np.exp((incoming[state] - top) / temperatures[parent])
                total += incoming[state]
            for state in range(first, first + size):
                incoming[state] *= weight / total
            value += top + temperatures[parent] * np.log(total)
            continue
        temperature = 0.0
        for entry in range(first, first + size):
            conditionals[entry] = theta[entry]
        for other in range(scope_offsets[factor], scope_offsets[factor + 1]):
            if other != slot:
                temperature = max(temperature, temperatures[scope_variables[other]])
                for place in range(size):
                    conditionals[first + place] += incoming[states[starts[other] + place]]
                for state in range(
                    table_offsets[scope_variables[other]], table_offsets[scope_variables[other] + 1]
                ):
                    incoming[state] = 0.0
        for state in range(table_offsets[parent], table_offsets[parent + 1]):
            tops[state], sums[state] = -1e300, 1e-300
        for place in range(size):
            state = states[starts[slot] + place]
            tops[state] = max(tops[state], conditionals[first + place])
        for place in range(size):
            state = states[starts[slot] + place]
            below = (conditionals[first + place] - tops[state]) / temperature
            conditionals[first + place] = 0.0 if below < -40 else 1.0 if below == 0 else np.exp(below)
            sums[state] += conditionals[first + place]
        for place in range(size):
            conditionals[first + place] /= sums[states[starts[slot] + place]]
        for state in range(table_offsets[parent], table_offsets[parent + 1]):
            incoming[state] += tops[state] + temperature * np.log(sums[state])

    # From here `incoming` holds weighted marginals: the roots' are in place, and the others are 0.
    for step in range(len(schedule) - 1, -1, -1):
        slot = schedule[step]
        factor = slot_factors[slot]
        if factor < count:
            continue
        first = table_offsets[factor]
        for place in range(table_offsets[factor + 1] - first):
            mass = conditionals[first + place] * incoming[states[starts[slot] + place]]
            beliefs[first + place] += mass
            for other in range(scope_offsets[factor], scope_offsets[factor + 1]):
                if other != slot:
                    incoming[states[starts[other] + place]] += mass
    for state in range(len(incoming)):
        beliefs[state] += incoming[state]
    return value
