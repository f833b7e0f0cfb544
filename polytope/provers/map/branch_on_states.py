"""Branch and bound on any model. A leaf keeps its reparameterised tables, which warm-start its children."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Ints
from messagepassing.tables import margins, slacks
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import branch, part
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf
from polytope.provers.map.local_relaxation import descend
from polytope.provers.map.reducing import LeafIncumbent, reduce
from polytope.provers.presolve import tidy


def branch_on_states(ledger: Ledger, problem: Problem, allowance: float) -> BranchAndBound:
    return BranchAndBound(ledger, _leaf(ledger.problem, problem), "branch and bound", allowance)


def reopener(ledger: Ledger, root: Problem) -> Callable[[Problem, Bound], Leaf]:
    return lambda problem, bound: replace(_leaf(ledger.problem, problem), bound=bound)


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
    """The best state against the rest, of a variable with a close contender, much at stake and few states.

    An entry's loss is its slack as a share of the gap, and at most 1. A state is certain to lose its own,
    and the least that agrees with it in each coupling. A variable's stake is the sum of its tables' means.
    """
    layout = problem.layout
    slack = slacks(layout, problem.graph.theta)
    losses = np.minimum(slack / min(gap, 1 + slack.sum(where=slack < math.inf)), 1.0)
    above, below, places = layout.arc_entries(*problem.graph.arcs)
    least_losses = np.ones(len(below))
    np.minimum.at(least_losses, places, losses[above])
    certain_losses = losses[: layout.state_count].copy()
    np.add.at(certain_losses, below, least_losses)
    closeness = np.exp(-np.minimum(margins(layout, -certain_losses), 1.0) / tuning.CONTENDER_LOSS_SHARE)
    mean_losses = np.bincount(layout.entry_factors, losses) / layout.sizes
    stakes = np.bincount(layout.scope_variables, mean_losses[layout.slot_factors])
    variable = int(np.argmax(closeness * stakes / layout.cardinalities))
    best = layout.best_states(-certain_losses)[variable]
    return variable, (np.arange(layout.cardinalities[variable]) != best).astype(np.int64)
