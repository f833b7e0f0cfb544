"""The search for a cheap contraction tree."""

from __future__ import annotations

import math

import numpy as np

from messagepassing.budget import Budget, clock
from messagepassing.elimination import Order, elimination_order
from messagepassing.graph import FactorGraph
from messagepassing.tables import spreads
from polytope.proof.rules.tensors import REACH
from polytope.provers.partition.trees import LOG_PRODUCT_SECONDS, PRODUCT_SECONDS, STEP_SECONDS, Tree

WIDEST = 60  # log2 of the largest table of an order that annealing might still bring within reach
PLANNING_SHARE = 0.4  # the search goes on until it has taken this share of the time that its plan would
PLANNING_LIMIT = 0.25  # or this share of the time left
HOPELESS = 1e5  # or until, after r rounds, the plan would take the r-th root of this times the time left
TREE_BYTES = 2500  # for each factor, while planning
FIRST_SWEEPS, DOUBLINGS = 100, 6
HEATS, COLD = (0.5, 0.25, 0.7), 0.04


class Planner:
    """An anytime search for a contraction tree: each round anneals a new order's, and the best so far."""

    def __init__(self, graph: FactorGraph, marginals: bool, uses: int = 1) -> None:
        self.graph, self.marginals, self.uses = graph, marginals, uses
        self.tree: Tree | None = None
        self._rounds, self._spent = 0, 0.0

    @property
    def seconds(self) -> float:
        return self.tree.seconds(self.marginals) if self.tree else math.inf

    def search(self, budget: Budget, limit: float = math.inf) -> None:
        """Search for as long as it pays, and for at most `limit` seconds."""
        allowance = budget.within(min(limit, PLANNING_LIMIT * budget.seconds_left))
        while self._pays(budget) and not allowance.spent:
            began = clock()
            self._improve(allowance)
            self._spent += clock() - began
            self._rounds += self.tree is not None or not allowance.spent

    def _pays(self, budget: Budget) -> bool:
        factors, left = self.graph.layout.factor_count, budget.seconds_left
        if self.tree is None:
            return (
                self._rounds == 0 and STEP_SECONDS * factors < left and TREE_BYTES * factors <= budget.memory
            )
        worth_it = self.tree.has_large_tables and self._spent < PLANNING_SHARE * self.seconds * self.uses
        return worth_it and self.seconds < left * HOPELESS ** (1 / self._rounds)

    def _improve(self, budget: Budget) -> None:
        layout, seed = self.graph.layout, self._rounds
        order = elimination_order(layout, seed=seed, tries=1 + min(seed, 5), budget=budget, widest=WIDEST)
        if order.log_largest <= WIDEST:
            speed = self.tree.product_seconds if self.tree else _product_seconds(self.graph, order)
            trees = [Tree.of_order(layout, order.variables, speed), *filter(None, [self.tree])]
            heats = np.geomspace(HEATS[seed % len(HEATS)], COLD, FIRST_SWEEPS << min(seed, DOUBLINGS))
            trees = [tree.annealed(heats, seed, budget) if tree.has_large_tables else tree for tree in trees]
            self.tree = min(trees, key=Tree.seconds)


def _product_seconds(graph: FactorGraph, order: Order) -> float:
    """The checker falls to logs when a table spans too much: about half its variables' couplings' spans."""
    layout = graph.layout
    if layout.factor_count == layout.variable_count:
        return PRODUCT_SECONDS
    spans = spreads(layout, graph.theta)
    typical = np.median(np.bincount(layout.scope_variables, spans[layout.slot_factors]))
    width = order.log_largest / max(1, np.log2(layout.cardinalities).mean())
    return LOG_PRODUCT_SECONDS if typical * width / 2 > 2 * REACH else PRODUCT_SECONDS
