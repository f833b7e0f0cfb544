"""Local search for marginal MAP: solve small cells exactly, with mean field on the borders between them."""

import numpy as np
import scipy

from messagepassing import Layout
from messagepassing.arrays import Bools, Ints
from messagepassing.elimination import elimination_order
from messagepassing.elimination.structured_mean_field import StructuredMeanField, Subgraph, cut_set
from messagepassing.marginalmap.splitting import Split

CELLS = (30, 150)  # the range of the mean number of variables in a cell
LIMIT = 2**13  # entries of a table
PASSES = 4


def neighbourhood_step(split: Split, assignment: Ints, rng: np.random.Generator) -> Ints:
    """One step on random cells, which is not sure to gain. Summed variables get their likeliest states."""
    layout, budget = split.graph.layout, split.settings.budget
    maximised = split.maximised.variables
    if assignment.min() < 0:
        marginals = split.expectation(assignment).marginals
        if marginals is not None:
            assignment = layout.best_states(split.marginals(assignment, marginals))
    borders = _borders(layout, rng.uniform(*CELLS), rng)
    cells = Subgraph.of(layout, ~borders).layout
    inner = elimination_order(cells, last=maximised[~borders], tries=1, budget=budget)
    order = np.append(np.flatnonzero(borders), np.flatnonzero(~borders)[inner.variables])
    cut = cut_set(layout, order, LIMIT, budget, borders)
    field = StructuredMeanField(split.graph, maximised, order, cut, np.maximum(assignment, 0))
    field.ascend(PASSES, budget, budget)
    return field.assignment


def _borders(layout: Layout, size: float, rng: np.random.Generator) -> Bools:
    """Variables that separate the cells in which each variable joins the nearest of some random centres."""
    count = layout.variable_count
    a, b = layout.neighbour_pairs().T
    lengths = scipy.sparse.csr_array((1 + rng.random(len(a)), (a, b)), (count, count))
    centres = rng.permutation(count)[: 1 + int(count / size)]
    dijkstra = scipy.sparse.csgraph.dijkstra
    cells = dijkstra(lengths, directed=False, indices=centres, min_only=True, return_predecessors=True)[2]
    return np.isin(np.arange(count), np.where(cells[a] > cells[b], a, b)[cells[a] != cells[b]])
