"""The weights that show a free energy to have at most one fixed point."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing import Budget, Layout
from messagepassing.arrays import Floats
from messagepassing.connectivity import components
from messagepassing.regions import RegionGraph
from polytope import programs
from polytope.proof.rounding import Balls
from polytope.proof.rules.uniqueness import strengths
from polytope.provers import tuning
from polytope.provers.fixed_points.centres import midpoints

SMALLEST = 1e-9  # keeps the iterate positive


def contraction_weights(layout: Layout, theta: Balls, budget: Budget) -> tuple[float, Floats]:
    """An estimate from above of BP's rate on a factor graph, and the weights on its arcs that give it.

    The rate is the spectral radius of the matrix that says how strongly the message from coupling g to
    variable j moves that from another coupling f on j to a variable i.
    """
    variables = layout.scope_variables[layout.variable_count :]
    matrix = midpoints(strengths(layout, theta, budget), len(variables))
    best = weights = np.ones(len(variables))
    rates = [np.inf] * tuning.CONTRACTION_PATIENCE
    for _ in range(tuning.CONTRACTION_ROUNDS):
        budget.require()
        moved = matrix @ (np.bincount(variables, weights)[variables] - weights)
        rate = float((moved / weights).max(initial=0))  # above the radius (Collatz–Wielandt)
        if rate < rates[-1]:
            best = weights
        rates.append(min(rate, rates[-1]))
        if rates[-1 - tuning.CONTRACTION_PATIENCE] - rates[-1] <= tuning.CONTRACTION_PROGRESS * abs(1 - rate):
            break
        weights = np.maximum((weights + moved) / (weights + moved).max(initial=SMALLEST), SMALLEST)
    return rates[-1], best


def concavity_weights(regions: RegionGraph, budget: Budget) -> Floats | None:
    """A weight for each outer arc's conditional entropy that leaves each region some of its own, or None."""
    parents, children = regions.outer_arcs
    pieces = components(parents, children, len(regions.counting))
    spare = np.bincount(pieces, regions.counting) / np.bincount(pieces)  # weights only move it within a piece
    if spare.min(initial=1) <= 0:
        return None
    if len(parents) + len(spare) == len(pieces):  # on a forest, what each region keeps determines the weights
        unit = sparse.eye_array(len(pieces), format="csc")
        others = np.delete(np.arange(len(pieces)), np.unique(pieces, return_index=True)[1])
        if not len(others):
            return np.zeros(0)
        flows = (unit[:, parents] - unit[:, children])[others]
        return linalg.spsolve(flows, (regions.counting - spare[pieces])[others])
    counting = regions.counting - np.minimum(spare[pieces] / 2, tuning.CONCAVITY_MARGIN)
    split = programs.split_entropy(
        replace(regions, parents=parents, children=children, counting=counting), budget
    )
    return split.conditional if split.concave else None
