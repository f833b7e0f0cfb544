"""Slow, plain answers by enumeration, and the random models that tests hold the product against."""

import itertools
import math
import os
from fractions import Fraction

import numpy as np

from messagepassing.graph import FactorGraph
from messagepassing.model import Model


def cases(quick, full):
    """The seeds of a sweep: a few by default, and all with POLYTOPE_FULL_TESTS=1."""
    return range(full if os.environ.get("POLYTOPE_FULL_TESTS") else quick)


def graph_of(model, evidence=None):
    return FactorGraph.of(model, evidence)[0]


def joint(model, evidence=None):
    """θ(x) with an axis for each variable; −inf off the evidence."""
    shape = tuple(model.cardinalities)
    grid = np.indices(shape, sparse=True)
    theta = np.zeros(shape)
    for scope, log_table in model.factors:
        theta = theta + log_table[tuple(grid[v] for v in scope)]
    for variable, state in (evidence or {}).items():
        theta = np.where(grid[variable] == state, theta, -np.inf)
    return theta


def value(model, maximised=(), evidence=None):
    """V(Q) in floating point."""
    theta = joint(model, evidence)
    for variable in sorted(set(range(theta.ndim)) - set(maximised), reverse=True):
        theta = np.logaddexp.reduce(theta, axis=variable)
    return float(np.max(theta))


def marginals(model, evidence=None):
    theta = joint(model, evidence)
    weights = np.exp(theta - theta.max())
    axes = set(range(theta.ndim))
    return [weights.sum(axis=tuple(axes - {v})) / weights.sum() for v in range(theta.ndim)]


def exact_weight(model, maximised=(), evidence=None):
    """exp V(Q) as a fraction, for a model of weights."""
    assert not model.is_log
    entries, sums = [Fraction(entry) for entry in model.entries], {}
    choices = [
        [evidence[v]] if v in (evidence or {}) else range(c) for v, c in enumerate(model.cardinalities)
    ]
    for x in itertools.product(*choices):
        weight = math.prod(entries[e] for e in model.layout.selected_entries(np.array(x, np.int64)))
        key = tuple(x[v] for v in maximised)
        sums[key] = sums.get(key, 0) + weight
    return Fraction(max(sums.values()))


def encloses(lower, upper, weight):
    """Whether lower ≤ ln(weight) ≤ upper, decided in Arb's ball arithmetic."""
    from flint import arb, ctx

    if weight == 0:
        return lower == -math.inf
    with ctx.workprec(300):
        log = (arb(weight.numerator) / arb(weight.denominator)).log()
        return bool(arb(lower) <= log <= arb(upper))


def random_model(seed, variables=6, states=3, factors=8, arity=4):
    """A small model with zeros, ties, repeated scopes and, at times, weights from 1e-300 to 1e300."""
    rng = np.random.default_rng(seed)
    cardinalities = rng.integers(1 if rng.random() < 0.3 else 2, states + 1, rng.integers(1, variables + 1))
    spread, zeros = rng.choice([0, 1, 1, 4, 300]), rng.choice([0, 0, 0.1, 0.3])
    tables = []
    for _ in range(rng.integers(factors + 1)):
        scope = rng.permutation(len(cardinalities))[: 2 if rng.random() < 0.5 else rng.integers(arity + 1)]
        shape = cardinalities[scope]
        table = 10.0 ** rng.uniform(-spread, spread, shape) if spread else rng.integers(1, 4, shape)
        tables.append((scope, table * (rng.random(shape) >= zeros)))
    return Model.from_tables(cardinalities, tables)
