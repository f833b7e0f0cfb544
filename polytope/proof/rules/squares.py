"""The rule behind semidefinite bounds: a square is never negative."""

from __future__ import annotations

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.layout import Layout
from polytope.proof.derivation import Problem, require, rule, upper_only
from polytope.proof.rounding import Balls, accumulate
from polytope.proof.rules.shifts import BYTES_PER_TERM, with_scopes

MAX_COEFFICIENT, MAX_FORMS = 2**20, 2**11  # so that three sums of products are exact in doubles
MAX_EXPONENT = 400


def pair_states(layout: Layout, pairs: Ints) -> tuple[Ints, Ints]:
    """The two flat states at each of `entries_of(pairs)`, for factors of two variables."""
    scopes = np.repeat(
        layout.scope_variables[layout.slots_of(pairs)].reshape(-1, 2), layout.sizes[pairs], axis=0
    )
    first, second = (
        layout.weighted_states(pairs, np.tile(weights, len(pairs))) for weights in ([1, 0], [0, 1])
    )
    return layout.state_offsets[scopes[:, 0]] + first, layout.state_offsets[scopes[:, 1]] + second


@rule
def add_squares(problem: Problem, coefficients: Ints, exponent: int) -> Problem:
    """θ(x) += 2^exponent · Σ_k (c_k + Σ_v c_k[x_v])², as a new factor on each pair of variables.

    Each form k has a whole coefficient for each state, and then its constant.
    """
    layout, states = problem.layout, problem.layout.state_count
    require(len(coefficients) % (states + 1) == 0, f"each form needs {states + 1} coefficients")
    require(len(coefficients) <= MAX_FORMS * (states + 1), "there are too many forms")
    require(np.all(np.abs(coefficients) <= MAX_COEFFICIENT), "a coefficient is too large")
    require(abs(exponent) <= MAX_EXPONENT, "the exponent is out of range")
    problem.budget.require(BYTES_PER_TERM * states**2)
    forms = coefficients.reshape(-1, states + 1).astype(np.float64)
    gram = forms.T @ forms * 2.0**exponent

    scopes = np.transpose(np.triu_indices(layout.variable_count, 1))
    wide = with_scopes(problem, np.full(len(scopes), 2), scopes.ravel())
    pairs = Balls.exact(2 * gram[pair_states(wide, np.arange(layout.factor_count, wide.factor_count))])
    own = Balls.exact(np.append((gram.diagonal() + 2 * gram[-1])[:-1], gram[-1, -1]))
    targets = np.concatenate([np.arange(wide.entry_count + 1), np.arange(states), [wide.entry_count]])
    terms = Balls.joined(problem.entries, pairs, problem.constant, own)
    return problem.child(accumulate(wide.entry_count + 1, targets, terms), upper_only, wide)
