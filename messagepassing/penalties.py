"""Penalties: huge finite costs, like −1e30 written for a zero, whose rounding errors swamp all the others.

An entry's slack is how far it lies below the largest of its table. A penalty is an entry whose slack is at
least HARMFUL, and which a solution shows to be of no use. For a model, that solution is an assignment that
is far better than any that selects the entry. For a convex program, it is an optimum that avoids the entry.
"""

from collections.abc import Iterator

import numpy as np

from messagepassing import maxproduct
from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.tables import slacks

HARMFUL = 1e5  # each sum with a number of this size rounds off 1e-11
SLACK_RATIO = 1e3  # a slack so many times one that is paid may yet be avoided
MARGIN = 10.0  # so that the approximations of a model have no use for its penalties either
UNDERFLOW = 745.0  # exp of minus this is 0


def thresholds(slack: Floats) -> Iterator[float]:
    """Rising slacks from which on to try avoiding all entries. Each gives up on the least of the last."""
    threshold = HARMFUL
    while (least := float(slack.min(initial=np.inf, where=slack >= threshold))) < np.inf:
        yield threshold
        threshold = SLACK_RATIO * least


def least_penalty(graph: FactorGraph, budget: Budget) -> float:
    """The slack from which on every entry is a penalty, or infinity if none is shown to be one.

    Let the slacks of some assignment add up to s, among N assignments. All those that select a slack
    above s + ln N + UNDERFLOW have, together, less probability than a double can hold.
    """
    layout, slack = graph.layout, slacks(graph.layout, graph.theta)
    for threshold in thresholds(slack):
        strict = FactorGraph(layout, np.where(slack < threshold, graph.theta, -np.inf))
        point = maxproduct.decode(strict, budget)
        reach = slack[layout.selected_entries(point)].sum() + np.log(layout.cardinalities).sum() + UNDERFLOW
        least = float(slack.min(initial=np.inf, where=slack >= max(threshold, MARGIN * float(reach))))
        if least < np.inf or budget.spent:
            return least
    return np.inf


def without_penalties(graph: FactorGraph, budget: Budget) -> FactorGraph:
    """The graph with zeros for its penalties; the graph itself if it has none."""
    least = least_penalty(graph, budget)
    if least == np.inf:
        return graph
    is_penalty = slacks(graph.layout, graph.theta) >= least
    return FactorGraph(graph.layout, np.where(is_penalty, -np.inf, graph.theta), graph.constant)
