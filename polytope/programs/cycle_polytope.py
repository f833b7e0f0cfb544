"""All the cycle inequalities, stated by polynomially many constraints (Barahona 1993).

Add chords to the projection graph until it is chordal, and give each chord a free probability of being cut.
Each longer cycle's inequality is then a sum of triangles' inequalities. Conversely, if the links meet
every cycle inequality, then the chords can be given values that meet those of the triangles.
"""

from itertools import combinations

import cvxpy as cp
import numpy as np

from messagepassing.arrays import Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.cycles import Cycles, Network, ProjectionGraph
from messagepassing.elimination import bucket_tree, elimination_order
from messagepassing.errors import InputError
from messagepassing.layout import Layout
from messagepassing.regions.structure import RegionGraph
from polytope.programs.room import BYTES_PER_TERM

TERMS_PER_TRIANGLE = 12


def cycle_constraints(regions: RegionGraph, beliefs: cp.Expression, memory: int) -> dict[str, cp.Constraint]:
    """`cuts` ties each link to its factor's belief, and `triangles` has four inequalities for each."""
    projection, budget = projection_of(regions), Budget(memory=memory)
    links = projection.link_count
    if not links:
        return {}
    try:
        projection.require_room(budget)
        link_bytes = BYTES_PER_TERM * regions.layout.sizes[projection.link_factors].sum(dtype=float)
        triangles = _triangles(projection.network, link_bytes, budget)
    except OverBudget as error:
        raise OverBudget(f"the cycle polytope is too large to state whole: {error}; use solve()") from None

    # Parallel links share an edge, since the cycle of two makes them equal.
    pairs = np.vstack([projection.network.ends, triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)])
    ends, edges = np.unique(np.sort(pairs), axis=0, return_inverse=True)
    cut = cp.Variable(len(ends), name="cut")
    # The row of a "cycle" of one even link gives the probability that this link is cut.
    each_link = Cycles(np.ones(links, np.int64), np.arange(links), np.zeros(links, bool))
    constraints = {"cuts": cut[edges[:links]] == projection.rows(each_link)[0] @ beliefs}
    if len(triangles):
        a, b, c = (cut[side] for side in edges[links:].reshape(-1, 3).T)
        constraints["triangles"] = cp.hstack([a + b - c, b + c - a, c + a - b, 2 - a - b - c]) >= 0
    return constraints


def projection_of(regions: RegionGraph) -> ProjectionGraph:
    if regions.layout is not regions.graph.layout:
        raise InputError("cycle inequalities need a program whose regions are the model's own factors")
    return ProjectionGraph(regions.layout)


def _triangles(network: Network, other_bytes: float, budget: Budget) -> Ints:
    """Those of a chordal completion: each node, with any two of its neighbours when it is eliminated."""
    binary = np.full(network.node_count, 2)
    layout = Layout(binary, 2 * np.arange(network.link_count + 1), network.ends.ravel())
    order = elimination_order(layout)
    degrees = order.log_sizes - 1  # nodes are binary, so log2 of a clique's table is its number of nodes
    budget.require_memory(other_bytes + BYTES_PER_TERM * TERMS_PER_TRIANGLE * (degrees @ (degrees - 1)) / 2)
    neighbours = bucket_tree(layout, order).buckets.layout.scopes()[network.link_count :]
    steps = zip(order.variables, neighbours, strict=True)
    triangles = [(node, *pair) for node, others in steps for pair in combinations(others, 2)]
    return np.array(triangles, np.int64).reshape(-1, 3)
