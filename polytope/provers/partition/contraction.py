"""Search for a cheap contraction tree, and have the checker follow it within the time and memory."""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.elimination import Order, elimination_order
from messagepassing.elimination.annealed_orders import TREE_BYTES, WIDEST_TO_ANNEAL
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.speeds import speeds
from messagepassing.tables import spreads
from messagepassing.threads import on_threads
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.contraction import ENTRY_BYTES, TABLE_BYTES, contract
from polytope.proof.rules.marginals import condition
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import join, meet, part
from polytope.proof.rules.tensors import BLOCK, BLOCK_BYTES, REACH
from polytope.provers import tuning
from polytope.provers.crew import Hand, Job, Trunk, crew_for
from polytope.provers.errands import Errands
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import surviving, tidy
from polytope.provers.proof_trees import TreeNode

EXACT_SLICES = "exact sums of slices"


class Planner:
    """An anytime search for a contraction tree: each round anneals a new order's, and the best so far."""

    def __init__(self, graph: FactorGraph, marginals: bool, uses: int = 1, rows: int = 1) -> None:
        """The tree will be used for `uses` sums, of which `rows` at a time share its steps."""
        self.graph, self.marginals, self.uses, self.rows = graph, marginals, uses, rows
        self.tree: ContractionTree | None = None
        self._rounds = 0
        self._spent = 0.0

    def search(self, budget: Budget, limit: float = math.inf, speed_up: float = 1) -> None:
        """Search for as long as it pays, and for about `limit` seconds at most.

        Workers will make the sum `speed_up` times as fast as this machine would be.
        """
        allowance = budget.within(min(limit, tuning.TREE_SEARCH_LIMIT * budget.seconds_left))
        with suppress(OverBudget):
            while self._pays(budget.seconds_left, speed_up) and not allowance.spent:
                budget.require(TREE_BYTES * self.graph.layout.factor_count)
                began = clock()
                self._improve(allowance, budget)
                self._spent += clock() - began
                if self.tree or not allowance.spent:
                    self._rounds += 1

    def _pays(self, seconds_left: float, speed_up: float) -> bool:
        if self.tree is None:
            steps = tuning.CONTRACTION_STEP_CALLS * speeds().call * self.graph.layout.factor_count
            return self._rounds == 0 and steps < seconds_left
        seconds = self.tree.seconds / speed_up
        affordable = self._spent < tuning.TREE_SEARCH_SHARE * seconds * self.uses
        in_reach = seconds < seconds_left * tuning.TREE_SEARCH_REACH ** (1 / self._rounds)
        return self.tree.has_large_tables and affordable and in_reach

    def _improve(self, allowance: Budget, budget: Budget) -> None:
        layout, seed, widest = self.graph.layout, self._rounds, WIDEST_TO_ANNEAL
        order = elimination_order(layout, seed=seed, tries=1 + min(seed, 5), budget=allowance, widest=widest)
        if order.log_largest > widest:
            return
        costs = self.tree.costs if self.tree else self._costs(order, budget.threads)
        trees = [ContractionTree.of_order(layout, order.variables, costs, budget)]
        if self.tree:
            trees.append(self.tree)
        sweeps = min(tuning.FIRST_TREE_SWEEPS * 2**seed, tuning.MOST_TREE_SWEEPS)
        heats = np.geomspace(tuning.TREE_HEATS[seed % len(tuning.TREE_HEATS)], tuning.LAST_TREE_HEAT, sweeps)
        large = [tree for tree in trees if tree.has_large_tables]
        lanes = allowance.within(threads=min(allowance.threads, max(1, len(large))))
        trees += on_threads(lambda tree, lane: tree.annealed(heats, seed, lane), large, lanes)
        self.tree = min(trees, key=lambda tree: tree.seconds)

    def start_from(self, left: Ints, right: Ints, budget: Budget) -> None:
        """Take the steps of a `contract` that was checked on a problem with as many factors."""
        layout = self.graph.layout
        order = elimination_order(layout, tries=1, budget=budget)
        steps = list(zip(left.tolist(), right.tolist(), strict=True))
        self.tree = ContractionTree.of(layout, steps, self._costs(order, budget.threads), budget)

    def _costs(self, order: Order, threads: int) -> Costs:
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
        gain = min(threads**tuning.CONTRACTION_SCALING, tuning.MOST_CONTRACTION_GAIN)
        slowdown = passes * tuning.CONTRACTION_SLOWDOWN / gain
        step = passes * tuning.CONTRACTION_STEP_CALLS * speed.call / self.rows
        return Costs(step, slowdown * speed.entry, slowdown * product)


class Slice(NamedTuple):
    """A part of a sum. Its node holds a rough bound until it has been summed along its tree."""

    node: TreeNode
    problem: Problem
    tree: ContractionTree


def follow(tree: ContractionTree, problem: Problem, marginals: bool, ledger: Ledger | None = None) -> Bound:
    """Contract along the tree, conditioning where memory is short, or where a long sum loses little by it.

    A `ledger` hears of each slice that is finished. Without one, the marginals of all entries come back
    wherever memory allows. Raises OverBudget, without starting, if there is no time for the sum.
    """
    budget, available = problem.budget, seconds_for_sums(problem, problem.budget)
    stays_whole = tree.seconds < tuning.SLICED_SECONDS or (marginals and ledger is None)
    if stays_whole or tree.seconds > available:
        return _summed(tree, problem, marginals)
    whole = Slice(TreeNode(factorwise(problem)), problem, tree)
    slices = _sliced(whole, marginals)
    if sum(each.tree.seconds for each in slices) > seconds_for_sums(problem, budget):
        raise OverBudget("the exact sum would take too long")
    return sum_slices(whole.node, problem, slices, marginals, ledger)


def seconds_for_sums(problem: Problem, budget: Budget) -> float:
    """The time that is left, counted as this machine would need it to do what trusted workers can too."""
    return budget.seconds_left * workers_speed_up(problem, budget)


def workers_speed_up(problem: Problem, budget: Budget) -> float:
    return 1 + _trusted_threads(problem) / budget.threads


def _trusted_threads(problem: Problem) -> int:
    """Checking a sum is computing it, so an untrusted worker could save nothing."""
    crew = crew_for(problem)
    return crew.threads if crew and crew.is_trusted else 0


def sum_slices(
    root: TreeNode, whole: Problem, slices: list[Slice], marginals: bool, ledger: Ledger | None
) -> Bound:
    """The join of all the slices. A `ledger` hears of each one that is finished."""
    return _SlicedSum(root, whole, slices, marginals, ledger).run()


class _SlicedSum:
    """Side by side if they share the threads evenly and fit. Otherwise each has every thread in turn."""

    def __init__(
        self, root: TreeNode, whole: Problem, slices: list[Slice], marginals: bool, ledger: Ledger | None
    ) -> None:
        self._root, self._whole, self._slices = root, whole, slices
        self._marginals, self._ledger = marginals, ledger
        self._budget = budget = whole.budget.within()
        lane = budget.within(memory=budget.memory // budget.threads, threads=1)
        even = len(slices) % budget.threads == 0 or len(slices) >= tuning.SLICES_PER_THREAD * budget.threads
        side_by_side = even and all(segment_for(each.tree, marginals, lane) for each in slices)
        self._slice_budget = lane if side_by_side else budget
        self._is_serial = not (side_by_side or _trusted_threads(whole))
        self._errands = Errands(len(slices), self._job, budget)
        self._unfinished = len(slices)
        self._lock = threading.Lock()

    def run(self) -> Bound:
        crew, budget = crew_for(self._whole), self._budget
        if crew and crew.is_trusted:
            self._trunk = Trunk([self._whole], _summing_hand)
            crew.employ(self._errands)
        elif crew:
            crew.mention("An exact sum stays on this machine, unless the workers are trusted to compute it.")
        lanes = budget.within(threads=budget.threads // self._slice_budget.threads)
        try:
            self._errands.work_through(self._sum_here, lanes, crew)
        finally:
            budget.stop()  # so that no more is handed out
        with self._lock:
            return self._root.joined()

    def _sum_here(self, index: int, shared: Budget) -> None:
        _, problem, tree = self._slices[index]
        share = shared.within(memory=self._slice_budget.memory, threads=self._slice_budget.threads)
        later = self._slices[index + 1 :] if self._is_serial else []
        ahead = 1 + sum(each.tree.seconds for each in later) / tree.seconds
        self._finish(index, _summed(tree, problem.under(share), self._marginals, ahead))

    def _job(self, index: int) -> Job:
        _, problem, tree = self._slices[index]
        seconds = tree.seconds * self._budget.threads
        return Job(
            self._trunk, [problem], (tree, self._marginals), seconds, None, partial(self._settle, index)
        )

    def _settle(self, index: int, bounds: list[Bound] | None) -> None:
        try:
            if bounds:
                self._finish(index, bounds[0])
        finally:
            self._errands.release(index, bounds)

    def _finish(self, index: int, bound: Bound) -> None:
        with self._lock:
            self._slices[index].node.improve(bound)
            self._unfinished -= 1
            if self._ledger and self._unfinished:
                self._ledger.offer(self._root.joined(), EXACT_SLICES)
                self._ledger.hold(self._root, self._root.joined())


def _summing_hand(_: Problem) -> Hand:
    """On a worker."""
    return lambda ends, tree, marginals: [meet(ends[0], _summed(tree, ends[0], marginals))]


def _sliced(whole: Slice, marginals: bool) -> list[Slice]:
    """Split the longest slice while it does not fit, or is long and splits with little more work.

    Workers cannot share a product as threads do, so for them a split may cost more.
    """
    budget, slices, workers = whole.problem.budget, [whole], _trusted_threads(whole.problem)
    while len(slices) < max(tuning.LEAST_SLICES, tuning.SLICES_PER_THREAD * (budget.threads + workers)):
        longest = max(range(len(slices)), key=lambda index: slices[index].tree.seconds)
        node, problem, tree = slices[longest]
        fits = segment_for(tree, marginals, budget)
        if not problem.layout.variable_count or (fits and tree.seconds < tuning.SLICED_SECONDS / 2):
            break
        if problem.layout.cardinalities[tree.heaviest_variable()] > tuning.MOST_SLICES_AT_ONCE:
            break
        parts = list(_conditioned(tree, problem, marginals))
        has_idle_workers = len(slices) <= workers
        most_growth = tuning.WORKERS_SLICING if has_idle_workers else tuning.CHEAP_SLICING
        if fits and sum(subtree.seconds for subtree, _ in parts) > most_growth * tree.seconds:
            break
        children = node.split([factorwise(rest) for _, rest in parts])
        node.improve(join(*(child.bound for child in children)))
        slices[longest : longest + 1] = [
            Slice(child, rest, subtree) for child, (subtree, rest) in zip(children, parts, strict=True)
        ]
    return slices


def _summed(tree: ContractionTree, problem: Problem, marginals: bool, ahead: float = 1) -> Bound:
    """Raises OverBudget, without starting, if there is no time for `ahead` sums like this one."""
    budget = problem.budget
    if problem.graph.constant == -math.inf:
        return factorwise(problem)
    if tree.seconds * ahead > budget.seconds_left:
        raise OverBudget("the exact sum would take too long")
    segment = segment_for(tree, marginals, budget)
    if segment or not problem.layout.variable_count:
        left, right = tree.traversal.steps.T
        return contract(problem, left, right, marginals, segment or 1)
    count = problem.layout.cardinalities[tree.heaviest_variable()]
    bounds = (
        _summed(subtree, rest, marginals, ahead * (count - state))
        for state, (subtree, rest) in enumerate(_conditioned(tree, problem, marginals))
    )
    return join(*bounds)


def _conditioned(
    tree: ContractionTree, problem: Problem, marginals: bool
) -> Iterator[tuple[ContractionTree, Problem]]:
    """What each state of the tree's heaviest variable leaves of it, and of the problem."""
    problem.budget.require(_least_memory(tree) / tuning.CONTRACTION_MEMORY_SHARE)
    split = condition(problem, tree.heaviest_variable())
    count = split.junction.count
    joined_bytes = 16 * count * problem.layout.state_count if marginals else 0  # what `join` holds
    problem.budget.require(joined_bytes)
    for state in range(count):
        rest = tidy(part(split, state))
        yield restricted(tree, rest, problem), rest


def restricted(tree: ContractionTree, problem: Problem, ancestor: Problem) -> ContractionTree:
    """A tree on the ancestor's variables, less those that the problem has dropped."""
    return tree.restricted(problem.layout, surviving(problem, ancestor), problem.budget)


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
