"""Convex combinations of forests of the factor graph, whose appearance probabilities reweight the entropy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.kernels import find_root, kernel


@dataclass(frozen=True, eq=False)
class Forests:
    """Forest t has probability `weights[t]`, and holds coupling c if `members[t, c]`."""

    members: Bools
    weights: Floats

    @property
    def appearance(self) -> Floats:
        """ρ: the probability that each coupling is in the forest."""
        return np.einsum("t,tc->c", self.weights, self.members)

    def towards(self, forest: Bools, step: float) -> Forests:
        """(1 − step) times this combination, plus `step` times one forest."""
        weights, same = (1 - step) * self.weights, (self.members == forest).all(axis=1)
        if same.any():
            weights[same.argmax()] += step
            return Forests(self.members, weights)
        return Forests(np.vstack([self.members, forest]), np.append(weights, step))


def bethe_numbers(graph: FactorGraph, appearance: Floats | None = None) -> Floats:
    """Counting numbers: ρ_f (by default 1) for a coupling, and 1 − Σ_f ρ_f for a variable."""
    count, (couplings, variables) = graph.layout.variable_count, graph.arcs
    counting = np.ones(graph.layout.factor_count)
    if appearance is not None:
        counting[count:] = appearance
    counting[:count] -= np.bincount(variables, counting[couplings], count)
    return counting


def heaviest_forest(graph: FactorGraph, scores: Floats) -> Bools:
    """Kruskal's spanning forest, taking couplings by falling score. Optimal if they are pairwise."""
    layout, count = graph.layout, graph.layout.variable_count
    members, order = np.zeros(len(scores), bool), np.argsort(-scores, kind="stable")
    _kruskal(
        layout.scope_offsets[count:],
        layout.scope_variables,
        order,
        np.arange(count),
        np.full(count, -1),
        members,
    )
    return members


def greedy_cover(graph: FactorGraph) -> Forests:
    """Equally likely spanning forests, each preferring the least used couplings, until all are covered."""
    uses = np.zeros(graph.layout.factor_count - graph.layout.variable_count)
    forests: list[Bools] = []
    while not (forests and uses.all()):
        forests.append(heaviest_forest(graph, -uses))
        uses += forests[-1]
    return Forests(np.array(forests), np.full(len(forests), 1 / len(forests)))


def checked_forests(graph: FactorGraph, forests: Forests) -> Forests:
    """A caller's forests, once they are known to be a convex combination that covers the graph."""
    couplings = graph.layout.factor_count - graph.layout.variable_count
    if forests.members.shape != (len(forests.weights), couplings):
        raise InputError(
            f"the forests need a weight for each row, and {couplings} columns, one for each coupling"
        )
    if not ((forests.weights >= 0).all() and np.isclose(forests.weights.sum(), 1, 0, 1e-9)):
        raise InputError("the forests' weights must be 0 or more, and add up to 1")
    for coupling in np.flatnonzero(forests.appearance == 0)[:1]:
        raise InputError(f"coupling {coupling} is in none of the forests")
    for row, members in enumerate(forests.members):
        if (members > heaviest_forest(graph, members.astype(float))).any():
            raise InputError(f"forest {row} has a cycle")
    return forests


@kernel
def _kruskal(offsets: Ints, variables: Ints, order: Ints, leaders: Ints, seen: Ints, members: Bools) -> None:
    """A coupling joins the forest if its variables all lie in different trees."""
    for coupling in order:
        acyclic, root = True, 0
        for slot in range(offsets[coupling], offsets[coupling + 1]):
            root = find_root(leaders, variables[slot])
            leaders[variables[slot]] = root
            acyclic = acyclic and seen[root] != coupling
            seen[root] = coupling
        members[coupling] = acyclic
        if acyclic:
            for slot in range(offsets[coupling], offsets[coupling + 1]):
                leaders[leaders[variables[slot]]] = root
