"""Branch and bound on any model. A leaf keeps its reparameterised tables, which warm-start its children."""

import functools
import math

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import branch, part
from polytope.provers import tuning
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf
from polytope.provers.map.local_relaxation import descend
from polytope.provers.map.reducing import LeafIncumbent, Reduced, reduce
from polytope.provers.presolve import tidy
from polytope.provers.scheduler import overtime


class BranchOnStates:
    """A prover, whose tree starts again when other provers have overtaken it."""

    def __init__(self, reduced: Reduced, allowance: float) -> None:
        self._reduced = reduced
        self._allowance = allowance
        self._tree: BranchAndBound | None = None

    def __call__(self, turn: Budget) -> bool:
        ledger = self._reduced.ledger
        root = _leaf(ledger.problem, self._reduced.problem)
        if self._tree is None or self._overtaken(self._tree, root):
            self._tree = BranchAndBound(ledger, root, "branch and bound", self._allowance)
        affordable = tuning.LEAST_TREE_ENTRIES // (1 + root.problem.layout.entry_count)
        self._tree(overtime(ledger, turn), branchings=min(tuning.LEAST_TREE_BRANCHINGS, affordable))
        return self._tree(turn)

    def _overtaken(self, tree: BranchAndBound, root: Leaf) -> bool:
        lower = self._reduced.ledger.lower
        gap = tree.root.bound.upper - lower
        return not tree.branchings or root.bound.upper - lower < tuning.TREE_RESTART_SHARE * gap < math.inf


def _expand(posed: Problem, leaf: Leaf, cutoff: float, _: Budget) -> Expansion:
    """Split, and then pass messages in each child and reduce it. That may overrun the turn."""
    if not leaf.problem.layout.variable_count:
        return Expansion(leaf.bound)
    incumbent = LeafIncumbent(posed, cutoff)
    split = branch(leaf.problem, *_choice(leaf.problem, leaf.bound.upper - cutoff))
    children = []
    for index in range(2):
        child = _leaf(posed, descend(incumbent, tidy(part(split, index)), posed.budget, rounds=0)[0])
        if child.bound.upper > incumbent.cutoff:
            child = _leaf(posed, reduce(incumbent, child.problem))
        children.append(child)
    return Expansion(leaf.bound, children, incumbent.assignment)


def _leaf(posed: Problem, problem: Problem) -> Leaf:
    size = tuning.LEAF_BYTES_PER_ENTRY * problem.layout.entry_count
    return Leaf(problem, factorwise(problem), functools.partial(_expand, posed), size)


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
    stakes = np.bincount(below, mean_losses, states).astype(np.float64)
    return np.exp(-certain_losses / tuning.CONTENDER_LOSS_SHARE), stakes
