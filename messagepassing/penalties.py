"""Penalties: entries so far below the rest, like −1e30 written for a zero, that they swamp the arithmetic."""

import numpy as np

from messagepassing import maxproduct
from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.tables import slacks

GAP = 1e3  # the least ratio of a penalty to every smaller cost, and to 1
HARMFUL = 1e6  # messages of this size round off 1e-10
UNDERFLOW = 745.0  # exp of minus this is 0


def ordinary_sizes(costs: Floats) -> Floats:
    """The sizes of negative costs, and at least 1, that have a gap or nothing above them, ascending."""
    sizes = np.unique(np.append(-costs[(costs < -1) & (costs > -np.inf)], 1.0))
    return sizes[np.append(sizes[1:] > GAP * sizes[:-1], True)]


def least_penalty(graph: FactorGraph, budget: Budget) -> float:
    """The slack from which on an entry is harmful, and carries no probability that a double could hold.

    An assignment x shows it for each entry whose slack is far above the sum of the slacks that x selects.
    It is infinite if there is no such entry.
    """
    layout, depths = graph.layout, slacks(graph.layout, graph.theta)
    harmful = (depths > HARMFUL) & (depths < np.inf)
    if not harmful.any():
        return np.inf
    point = maxproduct.decode(FactorGraph(layout, np.where(harmful, -np.inf, graph.theta)), budget)
    reach = depths[layout.selected_entries(point)].sum() + np.log(layout.cardinalities).sum() + UNDERFLOW
    return float(depths.min(initial=np.inf, where=harmful & (depths > GAP * reach)))


def without_penalties(graph: FactorGraph, budget: Budget) -> FactorGraph:
    """The graph with zeros for its penalties; the graph itself if it has none."""
    least = least_penalty(graph, budget)
    if least == np.inf:
        return graph
    is_penalty = slacks(graph.layout, graph.theta) >= least
    return FactorGraph(graph.layout, np.where(is_penalty, -np.inf, graph.theta), graph.constant)
