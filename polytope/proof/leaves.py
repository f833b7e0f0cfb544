"""The weighted count of a leaf of a search graph, by bucket elimination on its cubes.

A cube scales one slice of a bucket and needs no table, so a leaf takes few NumPy calls. Weights are plain
doubles: none is negative or leaves the normal range, so every error is relative, and a zero is exact.
"""

from itertools import pairwise

import numpy as np

from messagepassing.arrays import Floats, offsets_of
from messagepassing.budget import Budget
from messagepassing.cubes import Component
from polytope.proof.derivation import require
from polytope.proof.rounding import LIBRARY_ERROR, Balls, logs_of

ENTRY_BYTES = 12  # of a bucket, with its half of an entry of the message
LITERAL_BYTES = 300  # with its cube, as Python objects
MOST_AXES = 32  # which any NumPy allows

Cube = tuple[list[int], float]  # its literals, and its weight
Message = tuple[list[int], Floats]  # its Booleans in ascending order, and an axis for each


def log_count(component: Component, budget: Budget) -> tuple[float, float]:
    """Bounds on ln Σ_x Π of the weights of the cubes that hold at x. Boolean 0 is eliminated first.

    A term of the sum meets an `exp` and a product for each cube, and a product and a sum for each Boolean.
    """
    require(component.fits_doubles, "a leaf's weights are out of range")
    total = _total(component, budget)
    require(total > 0, "a leaf has no model")
    middle, radius = logs_of(np.array([total]))
    value = Balls(middle, radius + 2 * LIBRARY_ERROR * (len(component.lengths) + component.boolean_count))
    return value.lows()[0], value.highs()[0]


def _total(component: Component, budget: Budget) -> float:
    held = LITERAL_BYTES * len(component.literals)
    budget.require(held)
    count, literals = component.boolean_count, component.literals.tolist()
    cubes: list[list[Cube]] = [[] for _ in range(count)]
    messages: list[list[Message]] = [[] for _ in range(count)]
    spans = pairwise(offsets_of(component.lengths).tolist())
    for (start, end), weight in zip(spans, np.exp(component.logs).tolist(), strict=True):
        cube = literals[start:end]
        cubes[min(cube) >> 1].append((cube, weight))

    total = 1.0
    for boolean in range(count):
        members = {literal >> 1 for cube, _ in cubes[boolean] for literal in cube}
        scope = sorted(members.union([boolean], *(own for own, _ in messages[boolean])))
        require(len(scope) <= MOST_AXES, "a leaf is too wide")
        held += ENTRY_BYTES << len(scope)
        budget.require(held)
        bucket = _bucket(scope, cubes[boolean], messages[boolean], budget)
        if len(scope) > 1:
            messages[scope[1]].append((scope[1:], bucket[0] + bucket[1]))
        else:
            total *= float(bucket[0] + bucket[1])
        messages[boolean].clear()
    return total


def _bucket(scope: list[int], cubes: list[Cube], messages: list[Message], budget: Budget) -> Floats:
    """Their product, with an axis for each Boolean of the scope."""
    bucket = np.empty((2,) * len(scope))
    factors = [table.reshape([2 if each in own else 1 for each in scope]) for own, table in messages]
    bucket[...] = factors.pop() if factors else 1.0
    for factor in factors:
        budget.require()
        bucket *= factor
    for literals, weight in cubes:
        budget.require()
        index: list[int | slice] = [slice(None)] * len(scope)
        for literal in literals:
            index[scope.index(literal >> 1)] = literal & 1
        if weight:
            bucket[tuple(index)] *= weight
        else:
            bucket[tuple(index)] = 0.0
    return bucket
