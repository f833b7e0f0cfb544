"""A condition under which belief propagation is a contraction (Mooij and Kappen 2007)."""

import itertools
from collections import defaultdict

import numpy as np
from scipy import sparse

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats
from messagepassing.regions import bethe
from polytope.programs import is_acyclic

ITERATIONS = 200
SMALLEST = 1e-9  # keeps the iterate positive


def contraction_rate(graph: FactorGraph, budget: Budget) -> float | None:
    """An estimate from above of the rate. Below 1, BP has one fixed point, and reaches it from any start.

    The rate is the spectral radius of the matrix that says how strongly the message from coupling g to
    variable j moves that from another coupling f on j to a variable i. None if a coupling has zeros.
    """
    if is_acyclic(bethe(graph)):
        return 0.0
    if graph.theta[graph.layout.state_count :].min() == -np.inf:
        return None
    strengths = _strengths(graph, budget)
    variables = graph.arcs[1]
    sizes = np.ones(len(variables))
    rate = np.inf
    for _ in range(ITERATIONS):
        budget.require()
        moved = strengths @ (np.bincount(variables, sizes)[variables] - sizes)
        rate = min(rate, (moved / sizes).max())  # above the radius for any positive vector (Collatz–Wielandt)
        sizes = np.maximum((sizes + moved) / (sizes + moved).max(), SMALLEST)
    return float(rate)


def _strengths(graph: FactorGraph, budget: Budget) -> sparse.csr_array:
    """[arc f–i, arc f–j]: tanh of a quarter of the most that x_j changes the effect of changing x_i."""
    layout = graph.layout
    count = layout.variable_count
    by_shape = defaultdict(list)
    cardinalities = layout.cardinalities.tolist()
    for factor, scope in enumerate(layout.scopes()[count:], count):
        by_shape[tuple(cardinalities[variable] for variable in scope)].append(factor)
    rows, columns, values = [], [], []
    for shape, factors in by_shape.items():
        tables = graph.theta[layout.entries_of(np.array(factors))].reshape(len(factors), *shape)
        for i, j in itertools.permutations(range(len(shape)), 2):
            paired = np.moveaxis(tables, (i + 1, j + 1), (1, 2)).reshape(len(factors), shape[i], shape[j], -1)
            rows.append(layout.scope_offsets[factors] + i - count)
            columns.append(layout.scope_offsets[factors] + j - count)
            values.append(np.tanh(_interaction(paired, budget) / 4))
    places = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.concatenate(values), places), shape=(len(graph.arcs[0]),) * 2)


def _interaction(tables: Floats, budget: Budget) -> Floats:
    """max of θ(a, b, c) − θ(a', b, c) − θ(a, b', c') + θ(a', b', c') over a ≠ a', b ≠ b', c and c'."""
    largest = np.zeros(len(tables))
    for state in range(1, tables.shape[1]):
        budget.require()
        effects = tables[:, state, None] - tables[:, :state]
        highs, lows = effects.max(axis=-1), effects.min(axis=-1)
        least, second = np.split(np.sort(lows)[..., :2], 2, axis=-1)
        others = np.where(lows == least, second, least)  # the least over the other states b'
        largest = np.maximum(largest, (highs - others).max(axis=(1, 2)))
    return largest
