"""Convex combinations of forests of the factor graph, whose appearance probabilities reweight the entropy."""

import math
from dataclasses import dataclass

import numpy as np

from messagepassing import Budget, FactorGraph, InputError, Layout, OverBudget
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.kernels import find_root, kernel
from messagepassing.tables import spreads


@dataclass(frozen=True, eq=False)
class Forests:
    """Forest t has probability `weights[t]`, and holds coupling c if `members[t, c]`."""

    members: Bools
    weights: Floats

    @property
    def appearance(self) -> Floats:
        """ρ: the probability that each coupling is in the forest."""
        return np.einsum("t,tc->c", self.weights, self.members)

    def towards(self, forest: Bools, step: float) -> "Forests":
        """(1 − step) times this combination, plus `step` times one forest."""
        weights, same = (1 - step) * self.weights, (self.members == forest).all(axis=1)
        if same.any():
            weights[same.argmax()] += step
            return Forests(self.members, weights)
        return Forests(np.vstack([self.members, forest]), np.append(weights, step))


def bethe_numbers(graph: FactorGraph, appearance: Floats | None = None) -> Floats:
    """Counting numbers: ρ_f (by default 1) for a coupling, and 1 − Σ_f ρ_f for a variable."""
    count = graph.layout.variable_count
    couplings, variables = graph.arcs
    counting = np.ones(graph.layout.factor_count)
    if appearance is not None:
        counting[count:] = appearance
    counting[:count] -= np.bincount(variables, counting[couplings], count)
    return counting


def heaviest_forest(layout: Layout, scores: Floats) -> Bools:
    """Kruskal's spanning forest, taking couplings by falling score. Optimal if they are pairwise."""
    count, order = layout.variable_count, np.argsort(-scores, kind="stable")
    leaders, seen, members = np.arange(count), np.full(count, -1), np.zeros(len(scores), bool)
    _kruskal(layout.scope_offsets[count:], layout.scope_variables, order, leaders, seen, members)
    return members


def tractable_forest(graph: FactorGraph, maximised: Bools | None, scores: Floats) -> Bools:
    """A heavy forest in which each tree of summed variables meets maximised ones in one coupling at most.

    Summing out such a tree couples nothing new, so V is easy on the forest (Liu and Ihler 2013).
    It is a forest both of the graph and of the graph with all maximised variables merged into one.
    """
    layout, count = graph.layout, graph.layout.variable_count
    if maximised is None or not maximised.any():
        return heaviest_forest(layout, scores)
    merged = np.where(maximised, np.argmax(maximised), np.arange(count))[layout.scope_variables]
    factors, variables = np.divmod(np.unique(layout.slot_factors * count + merged), count)
    contracted = Layout(layout.cardinalities, offsets_of(np.bincount(factors)), variables)
    allowed = heaviest_forest(contracted, scores)
    return allowed & heaviest_forest(layout, np.where(allowed, scores, -np.inf))


def greedy_cover(
    graph: FactorGraph,
    maximised: Bools | None = None,
    *,
    by_strength: bool = False,
    most: float = math.inf,
    budget: Budget | None = None,
) -> Forests:
    """Equally likely tractable forests, each preferring the least used couplings, until all are covered.

    With `by_strength`, the strongest coupling is forgiven two uses, and the others fewer by their rank.
    """
    uses = np.zeros(graph.layout.factor_count - graph.layout.variable_count)
    forgiven = np.zeros(len(uses))
    if by_strength:
        strengths = spreads(graph.layout, graph.theta)[graph.layout.variable_count :]
        forgiven = 2 * np.argsort(np.argsort(strengths, kind="stable")) / len(uses)
    forests: list[Bools] = []
    while not (forests and uses.all()):
        if len(forests) == most or (budget and budget.spent):
            raise OverBudget(f"{len(forests)} forests do not cover the couplings")
        forests.append(tractable_forest(graph, maximised, np.where(uses > 0, forgiven - 2 - uses, forgiven)))
        uses += forests[-1]
    return Forests(np.array(forests), np.full(len(forests), 1 / len(forests)))


def checked_forests(graph: FactorGraph, forests: Forests) -> Forests:
    """A caller's forests, once they are known to be a convex combination that covers the graph."""
    couplings = graph.layout.factor_count - graph.layout.variable_count
    if forests.members.shape != (len(forests.weights), couplings):
        raise InputError(f"each forest needs a weight, and a column for each of the {couplings} couplings")
    if not ((forests.weights >= 0).all() and np.isclose(forests.weights.sum(), 1, 0, 1e-9)):
        raise InputError("the forests' weights must be 0 or more, and add up to 1")
    if not forests.appearance.all():
        raise InputError(f"coupling {forests.appearance.argmin()} is in none of the forests")
    for row, members in enumerate(forests.members):
        if (members > heaviest_forest(graph.layout, members.astype(float))).any():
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
