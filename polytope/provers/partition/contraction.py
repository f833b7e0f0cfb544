"""Search for a cheap contraction tree, and have the checker follow it within the time and memory."""

import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.budget import clock
from messagepassing.elimination import Order, elimination_order
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.speeds import speeds
from messagepassing.tables import spreads
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.contraction import ENTRY_BYTES, TABLE_BYTES, contract
from polytope.proof.rules.marginals import condition
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import join, part
from polytope.proof.rules.tensors import BLOCK, BLOCK_BYTES, REACH
from polytope.provers import tuning
from polytope.provers.presolve import tidy


class Planner:
    """An anytime search for a contraction tree: each round anneals a new order's, and the best so far."""

    def __init__(self, graph: FactorGraph, marginals: bool, uses: int = 1, rows: int = 1) -> None:
        """The tree will be used for `uses` sums, of which `rows` at a time share its steps."""
        self.graph, self.marginals, self.uses, self.rows = graph, marginals, uses, rows
        self.tree: ContractionTree | None = None
        self._rounds = 0
        self._spent = 0.0

    def search(self, budget: Budget, limit: float = math.inf) -> None:
        """Search for as long as it pays, and for about `limit` seconds at most."""
        allowance = budget.within(min(limit, tuning.TREE_SEARCH_LIMIT * budget.seconds_left))
        with suppress(OverBudget):
            while self._pays(budget.seconds_left) and not allowance.spent:
                budget.require(tuning.TREE_SEARCH_BYTES * self.graph.layout.factor_count)
                began = clock()
                self._improve(allowance, budget)
                self._spent += clock() - began
                if self.tree or not allowance.spent:
                    self._rounds += 1

    def _pays(self, seconds_left: float) -> bool:
        if self.tree is None:
            steps = tuning.CONTRACTION_STEP_CALLS * speeds().call * self.graph.layout.factor_count
            return self._rounds == 0 and steps < seconds_left
        affordable = self._spent < tuning.TREE_SEARCH_SHARE * self.tree.seconds * self.uses
        in_reach = self.tree.seconds < seconds_left * tuning.TREE_SEARCH_REACH ** (1 / self._rounds)
        return self.tree.has_large_tables and affordable and in_reach

    def _improve(self, allowance: Budget, budget: Budget) -> None:
        layout, seed, widest = self.graph.layout, self._rounds, tuning.WIDEST_ORDER_TO_ANNEAL
        order = elimination_order(layout, seed=seed, tries=1 + min(seed, 5), budget=allowance, widest=widest)
        if order.log_largest > widest:
            return
        costs = self.tree.costs if self.tree else self._costs(order)
        trees = [ContractionTree.of_order(layout, order.variables, costs, budget)]
        if self.tree:
            trees.append(self.tree)
        sweeps = min(tuning.FIRST_TREE_SWEEPS * 2**seed, tuning.MOST_TREE_SWEEPS)
        heats = np.geomspace(tuning.TREE_HEATS[seed % len(tuning.TREE_HEATS)], tuning.LAST_TREE_HEAT, sweeps)
        trees = [tree.annealed(heats, seed, allowance) if tree.has_large_tables else tree for tree in trees]
        self.tree = min(trees, key=lambda tree: tree.seconds)

    def _costs(self, order: Order) -> Costs:
        """The checker takes logs of a table that spans too much: about half of what its couplings span."""
        layout, speed = self.graph.layout, speeds()
        product = speed.product
        if layout.factor_count > layout.variable_count:
            spans = spreads(layout, self.graph.theta)
            typical = np.median(np.bincount(layout.scope_variables, spans[layout.slot_factors]))
            width = order.log_largest / max(1, np.log2(layout.cardinalities).mean())
            if typical * width / 2 > 2 * REACH:
                product = speed.exponential + 1.5 * speed.entry
        passes = 3 if self.marginals else 1  # the way back makes two products for each one on the way up
        slowdown = passes * tuning.CONTRACTION_SLOWDOWN
        step = passes * tuning.CONTRACTION_STEP_CALLS * speed.call / self.rows
        return Costs(step, slowdown * speed.entry, slowdown * product)


def follow(tree: ContractionTree, problem: Problem, marginals: bool, ahead: float = 1) -> Bound:
    """Contract along the tree, conditioning where memory is short.

    Raises OverBudget, without starting, if there is no time for `ahead` sums like this one.
    """
    budget = problem.budget
    if problem.graph.constant == -math.inf:
        return factorwise(problem)
    if tree.seconds * ahead > budget.seconds_left:
        raise OverBudget("the exact sum would take too long")
    segment = segment_for(tree, marginals, budget)
    if segment or not problem.layout.variable_count:
        left, right = tree.traversal.steps.T
        return contract(problem, left, right, marginals, segment or 1)
    budget.require(_least_memory(tree) / tuning.CONTRACTION_MEMORY_SHARE)
    split = condition(problem, tree.heaviest_variable())
    count = split.junction.count
    budget.require(marginals * 16 * count * problem.layout.state_count)  # the marginals that `join` holds
    bounds = []
    for state in range(count):
        rest = tidy(part(split, state))
        bounds.append(follow(restricted(tree, rest, problem), rest, marginals, ahead * (count - state)))
    return join(*bounds)


def restricted(tree: ContractionTree, problem: Problem, ancestor: Problem) -> ContractionTree:
    """A tree on the ancestor's variables, less those that the problem has dropped."""
    kept = problem.assignment_in(ancestor, np.full(problem.layout.variable_count, -1)) < 0
    return tree.restricted(problem.layout, kept, problem.budget)


def segment_for(tree: ContractionTree, marginals: bool, budget: Budget) -> int | None:
    """The `segment` with which `contract` keeps within the memory, if there is one."""
    blocks = 3 * BLOCK_BYTES * min(BLOCK, tree.nodes.sizes.max())
    spare_bytes = tuning.CONTRACTION_MEMORY_SHARE * budget.memory - _least_memory(tree) - blocks
    room = spare_bytes / 8 - tree.traversal.peak
    if room < 0:
        return None
    return tree.segment_within(room) if marginals else 1


def _least_memory(tree: ContractionTree) -> int:
    return ENTRY_BYTES * (tree.layout.entry_count + 1) + TABLE_BYTES * (tree.layout.factor_count + 1)
