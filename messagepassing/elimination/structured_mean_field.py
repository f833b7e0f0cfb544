"""Structured mean field (Saul and Jordan 1996): a factorised q on a cut set, and the rest exact."""

import math
from dataclasses import dataclass

import numpy as np

from messagepassing import Budget, FactorGraph, Layout
from messagepassing.arrays import Bools, Floats, Ints, frozen, in_runs, ranges
from messagepassing.budget import STEPS_PER_CALL, clock
from messagepassing.elimination import bucket_tree, eliminate, measure_order
from messagepassing.elimination.bucket_walk import Groups, Scope, walk_buckets
from messagepassing.kernels import structure_of
from messagepassing.restriction import merge_scopes, states_allowed
from messagepassing.sumproduct.mean_field import product_beliefs, update_marginals

STALL = 1e-3  # a pass that gains less than this share of the gain so far is the last
LEAST_CHANCE = 2.0**-24  # a rarer state is dropped, or zeros would rule out its neighbours' states for ever
COLD = 1e9  # at this inverse temperature an update takes the best state


def cut_set(layout: Layout, order: Ints, limit: float, budget: Budget, given: Bools | None = None) -> Bools:
    """Variables without which the order has no table above `limit`. They are `given`, then the latest."""
    states = layout.cardinalities[order].tolist()
    cut = np.zeros(len(order), bool) if given is None else given[order]

    def cut_latest(step: int, tables: dict[int, Scope]) -> Groups:
        size, scope = states[step], frozenset().union(*tables.values())
        for member in sorted(scope - {step}):
            size *= 1 if cut[member] else states[member]
            cut[member] |= size > limit
        return [(list(tables), scope)]

    walk_buckets(layout, order, budget, cut, limit, cut_latest)
    return cut[np.argsort(order)]


def order_among(order: Ints, kept: Bools) -> Ints:
    """The order of the kept variables alone, once they are renumbered."""
    return (np.cumsum(kept) - 1)[order[kept[order]]]


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Some of the variables, renumbered, with each factor's scope cut down to them."""

    variables: Bools
    layout: Layout
    places: Ints  # for each entry of the whole graph, its entry here; one past the end for the constant

    @staticmethod
    def of(whole: Layout, variables: Bools) -> "Subgraph":
        slots = np.flatnonzero(variables[whole.scope_variables])
        arities = np.bincount(whole.slot_factors[slots], minlength=whole.factor_count)
        numbers = (np.cumsum(variables) - 1)[whole.scope_variables[slots]]
        layout, homes = merge_scopes(whole.cardinalities[variables], arities, numbers)
        strides = np.zeros(len(whole.scope_variables), np.int64)
        strides[slots] = layout.strides[ranges(layout.scope_offsets[homes], arities)]
        within = whole.weighted_states(np.arange(whole.factor_count), strides)
        return Subgraph(variables, layout, np.repeat(layout.table_offsets[homes], whole.sizes) + within)

    def expected(self, graph: FactorGraph, other: "Subgraph", beliefs: Floats) -> FactorGraph:
        """E θ on this side, given a belief in each entry of the other side, with 0 · (−inf) = 0."""
        weights = np.append(beliefs, 1.0)[other.places]
        used = np.flatnonzero(weights)
        sums = np.bincount(self.places[used], weights[used] * graph.theta[used], self.layout.entry_count + 1)
        return FactorGraph(self.layout, sums[:-1].astype(np.float64), graph.constant + float(sums[-1]))


class StructuredMeanField:
    """Coordinate ascent on E_q θ + H(q), from an assignment. A maximised variable keeps to one state."""

    def __init__(self, graph: FactorGraph, maximised: Bools, order: Ints, cut: Bools, start: Ints) -> None:
        self.graph, self.maximised = graph, maximised
        self._cut = Subgraph.of(graph.layout, cut)
        self._rest = Subgraph.of(graph.layout, ~cut)
        rest_order = measure_order(self._rest.layout, order_among(order, ~cut))
        self._tree = bucket_tree(self._rest.layout, rest_order)
        self.chances = states_allowed(self._cut.layout, start[cut]).astype(float)  # of the cut's states
        self.assignment = start.copy()  # each variable's most probable state
        self.value = -math.inf

    def ascend(self, passes: int, share: Budget, budget: Budget) -> None:
        """At least one pass, and more while they gain and fit `share`."""
        values: list[float] = []
        for _ in range(passes):
            began = clock()
            if not self._pass(budget):
                return
            values.append(self.value)
            stalled = len(values) > 1 and values[-1] - values[-2] <= STALL * (values[-1] - values[0])
            if stalled or share.seconds_left <= clock() - began:
                return

    def _pass(self, budget: Budget) -> bool:
        cut, rest = self._cut, self._rest
        products = np.empty(cut.layout.entry_count)
        product_beliefs(structure_of(cut.layout), self.chances, products)
        averaged = rest.expected(self.graph, cut, products)
        beliefs = eliminate(averaged, self._tree, self.maximised[rest.variables], True, budget)
        if beliefs.factor_beliefs is None or beliefs.marginals is None or beliefs.value is None:
            return False
        chances = self.chances[self.chances > 0]
        self.value = beliefs.value - float(chances @ np.log(chances))
        theta = cut.expected(self.graph, rest, beliefs.factor_beliefs).theta
        self._sweep(theta, ~self.maximised[cut.variables], budget)
        if self.maximised.any():
            self._sweep(COLD * theta, self.maximised[cut.variables], budget)
        self.assignment[cut.variables] = cut.layout.best_states(self.chances)
        self.assignment[rest.variables] = rest.layout.best_states(beliefs.marginals)
        return True

    def _sweep(self, theta: Floats, chosen: Bools, budget: Budget) -> None:
        """q_v ∝ exp E[θ | x_v] for each chosen variable of the cut, in a fixed random order."""
        layout = self._cut.layout
        variables = np.random.default_rng(0).permutation(np.flatnonzero(chosen))
        scratch = np.empty(layout.sizes.max(initial=0)), np.empty(layout.cardinalities.max(initial=0))
        costs = np.bincount(layout.scope_variables, layout.sizes[layout.slot_factors])
        for run in in_runs(variables, costs[variables], STEPS_PER_CALL):
            budget.require()
            update_marginals(structure_of(layout), frozen(theta), self.chances, run, *scratch)
        self.chances[self.chances < LEAST_CHANCE] = 0
        self.chances /= np.bincount(layout.state_variables, self.chances)[layout.state_variables]
