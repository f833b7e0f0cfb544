"""The search for a cheap contraction tree."""

from __future__ import annotations

import math

import numpy as np

from messagepassing.budget import Budget, clock
from messagepassing.elimination import elimination_order
from messagepassing.layout import Layout
from polytope.provers.sums.trees import STEP_SECONDS, Tree

WIDEST = 60  # log2 of the largest table of an order that annealing might still bring within reach
PLANNING_SHARE = 0.4  # the search goes on until it has taken this share of the time that its plan would
PLANNING_LIMIT = 0.25  # or this share of the time left
HOPELESS = 1e5  # or until, after r rounds, the plan would take the r-th root of this times the time left
FIRST_SWEEPS, DOUBLINGS = 100, 6
HEATS, COLD = (0.5, 0.25, 0.7), 0.04


class Planner:
    """An anytime search for a contraction tree: each round anneals a new order's, and the best so far."""

    def __init__(self, layout: Layout, marginals: bool, uses: int = 1) -> None:
        self.layout, self.marginals, self.uses = layout, marginals, uses
        self.tree: Tree | None = None
        self._rounds, self._spent = 0, 0.0

    @property
    def seconds(self) -> float:
        return self.tree.seconds(self.marginals) if self.tree else math.inf

    def search(self, budget: Budget, limit: float = math.inf) -> None:
        """Search for as long as it pays, and for at most `limit` seconds."""
        allowance = budget.within(min(limit, PLANNING_LIMIT * budget.seconds_left))
        while self._pays(budget.seconds_left) and not allowance.spent:
            began = clock()
            self._improve(allowance)
            self._rounds, self._spent = self._rounds + 1, self._spent + clock() - began

    def _pays(self, seconds_left: float) -> bool:
        if self.tree is None:
            return self._rounds == 0 and STEP_SECONDS * self.layout.factor_count < seconds_left
        worth_it = self.tree.has_large_tables and self._spent < PLANNING_SHARE * self.seconds * self.uses
        return worth_it and self.seconds < seconds_left * HOPELESS ** (1 / self._rounds)

    def _improve(self, budget: Budget) -> None:
        seed = self._rounds
        order = elimination_order(
            self.layout, seed=seed, tries=1 + min(seed, 5), budget=budget, widest=WIDEST
        )
        if order.log_largest <= WIDEST:
            trees = [Tree.of_order(self.layout, order.variables), *filter(None, [self.tree])]
            heats = np.geomspace(HEATS[seed % len(HEATS)], COLD, FIRST_SWEEPS << min(seed, DOUBLINGS))
            trees = [tree.annealed(heats, seed, budget) if tree.has_large_tables else tree for tree in trees]
            self.tree = min(trees, key=Tree.seconds)
