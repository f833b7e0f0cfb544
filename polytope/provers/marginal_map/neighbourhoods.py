"""Local search for marginal MAP: solve small cells exactly, with mean field on the borders between them."""

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.budget import Budget
from messagepassing.elimination import elimination_order
from messagepassing.inference import Settings
from messagepassing.layout import Layout
from messagepassing.marginalmap import Split
from polytope.proof.derivation import Problem
from polytope.proof.rules.entropy import averaging
from polytope.provers.mini_buckets.averaging import MeanField, cut_set
from polytope.provers.presolve import neighbour_pairs

CELLS = (30, 150)  # the range of the mean number of variables in a cell
LIMIT = 2**13  # entries of a table
PASSES = 4


def improved(problem: Problem, assignment: Ints, rng: np.random.Generator, budget: Budget) -> Ints:
    """One step from an assignment of all variables, on random cells. It is not sure to gain."""
    layout = problem.layout
    borders = _borders(layout, rng.uniform(*CELLS), rng)
    cells = averaging(layout, borders)[0]
    inner = elimination_order(cells.new, last=problem.maximised[cells.variables], tries=1, budget=budget)
    outside = np.setdiff1d(np.arange(layout.variable_count), cells.variables)
    order = np.append(outside, cells.variables[inner.variables])
    cut = cut_set(layout, order, LIMIT, budget, borders)
    field = MeanField(problem.under(budget), order, cut, assignment)
    field.ascend(PASSES, budget)
    return field.assignment


def with_likely_states(problem: Problem, assignment: Ints, budget: Budget) -> Ints:
    """The assignment, with each summed variable that has no state in its most probable one."""
    if assignment.min() >= 0:
        return assignment
    split = Split(problem.graph, Settings(maximised=problem.maximised, budget=budget))
    marginals = split.expectation(assignment).marginals
    if marginals is None:
        return np.maximum(assignment, 0)
    return problem.layout.best_states(split.marginals(assignment, marginals))


def _borders(layout: Layout, size: float, rng: np.random.Generator) -> Bools:
    """Variables that separate the cells in which each variable joins the nearest of some random centres."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    count, (variables, neighbours) = layout.variable_count, neighbour_pairs(layout)
    lengths = csr_array((1 + rng.random(len(variables)), (variables, neighbours)), (count, count))
    centres = rng.permutation(count)[: 1 + int(count / size)]
    cells = dijkstra(lengths, indices=centres, min_only=True, return_predecessors=True)[2]
    return np.bincount(variables, cells[variables] > cells[neighbours], count) > 0
