"""A binary pairwise sum without zeros, as a dense quadratic form in spins: −1 for state 0, and +1 for 1."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats
from polytope.proof.derivation import Problem, require
from polytope.proof.matrices import UNDERFLOW
from polytope.proof.rounding import EPSILON, sum_down, sum_up

PLACE_BYTES = 64  # the arrays behind each place of the matrix


class SpinForm(NamedTuple):
    """θ(s) is within `error` of constant + Σ_i fields_i s_i + Σ_{i<j} couplings_ij s_i s_j."""

    couplings: Floats  # symmetric, with a diagonal of 0
    fields: Floats
    constant: float
    error: float


def suits_spins(problem: Problem) -> bool:
    graph = problem.graph
    is_quadratic = graph.is_pairwise and np.all(problem.layout.cardinalities == 2)
    is_positive = not graph.has_zeros and graph.constant > -np.inf
    return bool(is_quadratic and is_positive and len(problem.maximised) and not problem.maximised.any())


def spin_form(problem: Problem) -> SpinForm:
    """A quarter of each entry goes into each of four coefficients, or half into each of two.

    On its way it meets fewer roundings than 8 and twice the most slots that a variable has.
    """
    require(suits_spins(problem), "the problem is not a binary pairwise sum without zeros")
    layout, theta, count = problem.layout, problem.graph.theta, problem.layout.variable_count
    problem.budget.require(PLACE_BYTES * count**2)
    firsts, seconds = layout.scope_variables[count:].reshape(-1, 2).T
    downs, ups = theta[: 2 * count].reshape(-1, 2).T / 2
    down_down, down_up, up_down, up_up = theta[2 * count :].reshape(-1, 4).T / 4

    couplings = np.zeros((count, count))
    np.add.at(couplings, (firsts, seconds), down_down - down_up - up_down + up_up)
    fields, constants = ups - downs, ups + downs
    np.add.at(fields, firsts, up_up + up_down - down_up - down_down)
    np.add.at(fields, seconds, up_up - up_down + down_up - down_down)
    np.add.at(constants, firsts, up_up + up_down + down_up + down_down)
    constants = np.append(constants, problem.graph.constant)
    low, high = sum_down(constants), sum_up(constants)

    roundings = 2 * np.bincount(layout.scope_variables).max() + 8
    of_entries = (1 + len(problem.radii) * EPSILON) * problem.radii.sum()
    error = sum_up([of_entries, roundings * EPSILON * np.abs(theta).sum(), high, -low, UNDERFLOW])
    return SpinForm(couplings + couplings.T, fields, low, error)
