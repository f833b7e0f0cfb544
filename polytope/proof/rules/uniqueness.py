"""Two proofs that a free energy has at most one fixed point."""

import itertools

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, accumulate, magnitudes
from polytope.proof.rules.given_beliefs import FreeEnergy
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.sparse_balls import SparseBalls, raised

LEAST_WEIGHT = 1e-100


@rule
def bp_contracts(problem: Problem, weights: Floats) -> Bound:
    """BP contracts from any start, in the norm with a weight for each arc (Mooij and Kappen 2007)."""
    energy = problem.term(FreeEnergy)
    require(energy.is_factor_graph and energy.is_plain, "the free energy is not Bethe's")
    require(len(weights) == len(energy.children), "each arc needs a weight")
    require(np.all(weights >= LEAST_WEIGHT), "a weight is too small")

    matrix = strengths(energy.layout, energy.theta, problem.budget)
    totals = accumulate(energy.layout.variable_count, energy.children, Balls.exact(weights)).highs()
    others = raised(totals[energy.children] - weights)

    require(np.all(matrix.weighted(matrix.values.middle, others) < weights), "BP is not shown to contract")
    return problem.finding(fixed_points=(0.0, 1.0))


def strengths(layout: Layout, theta: Balls, budget: Budget) -> SparseBalls:
    """[arc f–i, arc f–j]: at least tanh of a quarter of the most that x_j changes the effect of x_i.

    The layout is a factor graph's. A coupling with a zero has strength 1.
    """
    count, none = layout.variable_count, np.zeros(0, np.int64)
    rows, columns, values = [none], [none], [np.zeros(0)]
    for factors, shape in _by_shape(layout):
        budget.require(BYTES_PER_TERM * len(factors) * (np.prod(shape, dtype=float) + len(shape) ** 2))
        middle, radius = (part.reshape(len(factors), -1) for part in theta.at(layout.entries_of(factors)))
        has_zero = middle.min(axis=1) == -np.inf
        tables = np.where(has_zero[:, None], 0.0, middle).reshape(len(factors), *shape)
        error = raised(4 * (radius + 2 * EPSILON * magnitudes(middle)).max(axis=1))  # of three subtractions
        for i, j in itertools.permutations(range(len(shape)), 2):
            paired = np.moveaxis(tables, (i + 1, j + 1), (1, 2)).reshape(len(factors), shape[i], shape[j], -1)
            decay = np.exp(-raised(_interaction(paired, budget) + error) / 2)
            tanh = (1 - decay) / (1 + decay) + 4 * LIBRARY_ERROR  # its slope in `decay` is at most 2
            rows.append(layout.scope_offsets[factors] + i - count)
            columns.append(layout.scope_offsets[factors] + j - count)
            values.append(np.where(has_zero, 1.0, tanh))
    places, order = np.concatenate(columns), np.argsort(np.concatenate(rows), kind="stable")
    exact = Balls.exact(np.concatenate(values)[order])
    return SparseBalls(len(layout.scope_variables) - count, np.concatenate(rows)[order], places[order], exact)


def _by_shape(layout: Layout) -> list[tuple[Ints, list[int]]]:
    """The couplings, grouped by the cardinalities of their variables."""
    groups = []
    for arity in np.unique(layout.arities[layout.variable_count :]):
        factors = np.flatnonzero(layout.arities == arity)
        shapes = layout.cardinalities[layout.scope_variables[layout.slots_of(factors)]].reshape(-1, arity)
        order = np.lexsort(shapes.T)
        for run in np.split(order, np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1):
            groups.append((factors[run], shapes[run[0]].tolist()))
    return groups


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


@rule
def strictly_concave(problem: Problem, weights: Floats) -> Bound:
    """The entropy is Σ_a weights[a] · H(b_parent | b_child), plus a positive multiple of each H(b_r)."""
    energy = problem.term(FreeEnergy)
    require(len(weights) == len(energy.children), "each arc needs a weight")
    require(np.all(weights >= 0), "a weight is negative")

    count = len(energy.counting)
    targets = np.concatenate([np.arange(count), energy.parents, energy.children])
    left = accumulate(count, targets, Balls.exact(np.concatenate([energy.counting, -weights, weights])))

    require(np.all(left.lows() > 0), "a region is left with no entropy of its own")
    return problem.finding(fixed_points=(0.0, 1.0))
