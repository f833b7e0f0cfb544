"""Naive mean field: coordinate ascent over distributions in which the variables are independent."""

import math

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, Settings, Stop, maxproduct
from messagepassing.arrays import Floats, Ints, in_runs
from messagepassing.budget import STEPS_PER_CALL
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.restriction import states_allowed
from messagepassing.sumproduct.iteration import Iteration
from messagepassing.sumproduct.updates import peak_of
from messagepassing.tables import free_energy

NOISE = 0.01  # the uniform distribution is a saddle point of a symmetric model
TINY = 1e-300  # a product of probabilities stays above this, so that it never hides a zero of the model


def mean_field(graph: FactorGraph, settings: Settings, *, start: Ints | None = None) -> Beliefs:
    """q_v ∝ exp E_q[θ | x_v], in turn. Each update raises `log_z` = E_q[θ] + H(q), which is at most ln Z.

    From a `start` of positive weight the value stays finite. By default q starts nearly uniform or, if the
    model has zeros, at a decoded assignment.
    """
    layout = graph.layout
    progress = Iteration(settings)
    structure = structure_of(layout)
    marginals = _first_marginals(graph, settings, start)
    scratch = np.empty(layout.sizes.max(initial=0)), np.empty(layout.cardinalities.max(initial=0))
    costs = np.bincount(layout.scope_variables, layout.sizes[layout.slot_factors])
    pieces = in_runs(np.arange(layout.variable_count), costs, STEPS_PER_CALL)

    def sweep(_: float) -> float:
        residual = 0.0
        for piece in pieces:
            residual = max(residual, update_marginals(structure, graph.theta, marginals, piece, *scratch))
            if settings.budget.spent and len(pieces) > 1:
                return math.inf
        return residual

    progress.run(sweep)
    beliefs = np.empty(layout.entry_count)
    product_beliefs(structure, marginals, beliefs)
    is_variable = np.arange(layout.factor_count) < layout.variable_count
    log_z = graph.constant + free_energy(layout, graph.theta, is_variable.astype(float), beliefs)
    if log_z == -math.inf:
        if settings.budget.spent:
            return Beliefs(Stop.TIME_LIMIT, 0)
        return Beliefs(Stop.NO_START, progress.iterations, log_z=-math.inf)
    return Beliefs(*progress.outcome, log_z=log_z, marginals=marginals, factor_beliefs=beliefs)


def _first_marginals(graph: FactorGraph, settings: Settings, start: Ints | None) -> Floats:
    layout = graph.layout
    if start is None and not graph.has_zeros:
        weights = 1 + NOISE * np.random.default_rng(settings.seed).random(layout.state_count)
        return weights / np.bincount(layout.state_variables, weights)[layout.state_variables]
    point = maxproduct.decode(graph, settings.budget, settings.seed) if start is None else np.asarray(start)
    if point.shape != layout.cardinalities.shape or ((point < 0) | (point >= layout.cardinalities)).any():
        raise InputError("the start of mean field must give each variable one of its states")
    return states_allowed(layout, point).astype(np.float64)


@subroutine
def _product(structure: Structure, marginals: Floats, factor: int, skipped: int, weights: Floats) -> None:
    """Π q_v(x_v) for each entry of a factor, over all its slots except `skipped`."""
    weights[0], filled = 1.0, 1
    for slot in range(structure.scope_offsets[factor + 1] - 1, structure.scope_offsets[factor] - 1, -1):
        start = structure.state_offsets[structure.scope_variables[slot]]
        count = structure.cardinalities[structure.scope_variables[slot]]
        for k in range(count - 1, -1, -1):
            share = 1.0 if slot == skipped else marginals[start + k]
            for entry in range(filled):
                possible = share > 0 and weights[entry] > 0
                weights[k * filled + entry] = max(share * weights[entry], TINY) if possible else 0.0
        filled *= count


@kernel
def product_beliefs(structure: Structure, marginals: Floats, beliefs: Floats) -> None:
    for factor in range(len(structure.table_offsets) - 1):
        _product(structure, marginals, factor, -1, beliefs[structure.table_offsets[factor] :])


@kernel
def update_marginals(
    structure: Structure, theta: Floats, marginals: Floats, variables: Ints, weights: Floats, scores: Floats
) -> float:
    residual = 0.0
    for variable in variables:
        start = structure.state_offsets[variable]
        count = structure.cardinalities[variable]
        for k in range(count):
            scores[k] = 0.0
        for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
            slot = structure.incident_slots[place]
            factor, stride = structure.slot_factors[slot], structure.strides[slot]
            _product(structure, marginals, factor, slot, weights)
            first, entry = structure.table_offsets[factor], 0
            while first + entry < structure.table_offsets[factor + 1]:
                for k in range(count):
                    for _ in range(stride):
                        if weights[entry] > 0:
                            scores[k] += weights[entry] * theta[first + entry]
                        entry += 1
        peak, total = peak_of(scores, count), 0.0
        for k in range(count):
            scores[k] = np.exp(scores[k] - peak)
            total += scores[k]
        if total == 0:
            continue
        for k in range(count):
            residual = max(residual, abs(scores[k] / total - marginals[start + k]))
            marginals[start + k] = scores[k] / total
    return residual
