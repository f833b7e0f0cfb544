"""The rule behind semidefinite bounds: a square is never negative."""

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from polytope.proof.derivation import Interval, Problem, require, rule
from polytope.proof.rounding import Balls, accumulate
from polytope.proof.rules.shifts import BYTES_PER_TERM, with_scopes

MAX_COEFFICIENT, MAX_FORMS = 2**20, 2**11  # so that three sums of products are exact in doubles
MAX_EXPONENT = 400
FORMS_PER_POLL = 256


@rule
def add_squares(problem: Problem, coefficients: Ints, exponent: int) -> Problem:
    """θ(x) += 2^exponent · Σ_k (c_k + Σ_v c_k[x_v])², as a new factor on each pair of variables.

    Each form k has a whole coefficient for each state, and then its constant.
    """
    layout, states = problem.layout, problem.layout.state_count
    require(abs(exponent) <= MAX_EXPONENT, "the exponent is out of range")
    gram = _exact_gram(problem.budget, _validated_forms(coefficients, states + 1)) * 2.0**exponent

    scopes = np.transpose(np.triu_indices(layout.variable_count, 1))
    wide = with_scopes(problem, np.full(len(scopes), 2), scopes.ravel())
    owners = layout.state_variables
    firsts, seconds = np.nonzero(owners[:, None] < owners)  # the two states of each new entry
    by_scope = np.lexsort((owners[seconds], owners[firsts]))  # stable, so the second varies fastest
    pairs = Balls.exact(2 * gram[firsts, seconds][by_scope])
    unary = gram.diagonal()[:-1] + 2 * gram[-1, :-1]
    own = Balls.exact(np.append(unary, gram[-1, -1]))
    targets = np.concatenate([np.arange(wide.entry_count + 1), np.arange(states), [wide.entry_count]])
    terms = Balls.joined(problem.entries, pairs, problem.constant, own)
    return problem.child(accumulate(wide.entry_count + 1, targets, terms), Interval.upper_only, wide)


def _validated_forms(coefficients: Ints, width: int) -> Floats:
    require(len(coefficients) % width == 0, f"each form needs {width} coefficients")
    require(len(coefficients) <= MAX_FORMS * width, "there are too many forms")
    require(np.all(np.abs(coefficients) <= MAX_COEFFICIENT), "a coefficient is too large")
    return coefficients.reshape(-1, width).astype(np.float64)


def _exact_gram(budget: Budget, forms: Floats) -> Floats:
    gram = np.zeros((1, 1))  # it grows to its size once the budget has allowed that
    for block in np.array_split(forms, len(forms) // FORMS_PER_POLL + 1):
        budget.require(BYTES_PER_TERM * (forms.shape[1] - 1) ** 2)
        gram = gram + block.T @ block
    return gram
