"""Best-first branch and bound. A node keeps its reparameterised tables, which warm-start its children."""

import math

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem, Step
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import branch, join, part
from polytope.provers.map.descending import descend
from polytope.provers.map.focus import Focus
from polytope.provers.map.reducing import reduce
from polytope.provers.presolve import tidy
from polytope.provers.scheduler import overtime
from polytope.provers.tree import Leaf, Node, Tree

OVERTAKEN = 0.7  # the tree starts again when the focus alone leaves less than this share of its gap
LEAST_SPLITS, LEAST_WORK = 8, 250_000  # a tree is not judged before so many splits, or entries in them
CLOSE = 0.03  # of the gap: states within about so much of their variable's best are its contenders
BYTES_PER_ENTRY = 120  # of an open leaf


class BranchAndBound:
    """A prover. Its proof stays within `allowance` bytes."""

    def __init__(self, focus: Focus, allowance: float) -> None:
        self._focus, self._allowance = focus, allowance
        self._plant()

    def __call__(self, budget: Budget) -> bool:
        ledger = self._focus.ledger
        gap = self._tree.root.bound.upper - ledger.lower
        if (
            not self._tree.branchings
            or factorwise(self._focus.problem).upper - ledger.lower < OVERTAKEN * gap < math.inf
        ):
            self._plant()
        least = min(LEAST_SPLITS, LEAST_WORK // (1 + self._focus.problem.layout.entry_count))
        longer = overtime(ledger, budget)
        while not ledger.closed and (
            leaf := self._tree.take(longer if self._tree.branchings < least else budget)
        ):
            self._open_entries -= leaf.problem.layout.entry_count
            if leaf.node.bound.upper <= ledger.cutoff or not leaf.problem.layout.variable_count:
                self._tree.give_back(leaf, [])
            else:
                self._split(leaf)
                label = f"branch and bound on {self._tree.branchings + 1:,} leaves"
                ledger.offer(self._tree.root.bound, label)
            if self._proof_bytes > self._allowance or BYTES_PER_ENTRY * self._open_entries > budget.memory:
                return False
        return not self._tree.exhausted

    def _plant(self) -> None:
        problem = self._focus.problem
        self._tree = Tree(Leaf(Node(factorwise(problem)), problem, None))
        self._proof_bytes, self._open_entries = 0, problem.layout.entry_count

    def _split(self, leaf: Leaf) -> None:
        ledger, leaves = self._focus.ledger, []
        split = branch(leaf.problem, *_choice(leaf.problem, leaf.node.bound.upper - ledger.cutoff))
        for index in range(2):
            problem = descend(ledger, tidy(part(split, index)), ledger.budget, rounds=0)[0]
            if (bound := factorwise(problem)).upper > ledger.cutoff:
                problem = reduce(ledger, problem)
                bound = factorwise(problem)
            leaves.append(Leaf(Node(bound, leaf.node), problem, None))
            self._proof_bytes += _bytes_since(bound.step, split.step)
            self._open_entries += problem.layout.entry_count
        self._tree.give_back(leaf, leaves)
        self._tree.lower(leaf.node, join(*(child.node.bound for child in leaves)))


def _choice(problem: Problem, gap: float) -> tuple[int, Ints]:
    """The best state against the rest, of a variable with a close contender, much at stake and few states."""
    layout, starts = problem.layout, problem.layout.state_offsets[:-1]
    closeness, stakes = _state_scores(problem, gap)
    ranked = np.lexsort((-stakes, -closeness.round(1), layout.state_variables))
    best, contenders = ranked[starts] - starts, ranked[starts + 1]
    expected_stakes = np.add.reduceat(closeness * stakes, starts) / np.add.reduceat(closeness, starts)
    variable = int(np.argmax(closeness[contenders] * expected_stakes / layout.cardinalities))
    return variable, (np.arange(layout.cardinalities[variable]) != best[variable]).astype(np.int64)


def _state_scores(problem: Problem, gap: float) -> tuple[Floats, Floats]:
    """For each state, how near it is to the best, from 0 to 1, and its couplings' mean losses added up.

    An entry's loss is its slack as a share of the gap, and at most 1.
    """
    layout, states = problem.layout, problem.layout.state_count
    slack = slacks(layout, problem.graph.theta)
    losses = np.minimum(slack / min(gap, 1 + slack.sum(where=slack < math.inf)), 1.0)
    above, below, places = layout.arc_entries(*problem.graph.arcs)
    least_losses = np.ones(len(below))
    np.minimum.at(least_losses, places, losses[above])
    certain_losses = np.minimum(losses[:states] + np.bincount(below, least_losses, states), 1.0)
    mean_losses = np.bincount(places, losses[above]) / np.bincount(places)
    return np.exp(-certain_losses / CLOSE), np.bincount(below, mean_losses, states).astype(np.float64)


def _bytes_since(step: Step | None, first: Step | None) -> int:
    total = 0
    while step is not None and step is not first:
        total += sum(np.asarray(argument).nbytes for argument in step.arguments.values())
        step = step.premises[0]
    return total
