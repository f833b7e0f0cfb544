"""The semidefinite bound on a binary pairwise maximum, tightened by hypermetric inequalities.

Node v has the spin s_v = +1 if variable v is in state 0, and else −1. The last node, the ground, has +1.
"""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget
from polytope.proof.derivation import Bound, Problem, Rejected, require, require_indices, rule
from polytope.proof.matrices import UNDERFLOW
from polytope.proof.rounding import EPSILON, sum_up
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.rules.squares import MAX_EXPONENT

MAX_SIZE, MAX_MULTIPLIER, MAX_INEQUALITIES = 31, 2**20, 2**22  # so that their sums are exact in doubles
MAX_NODES = 2**12  # a factorisation cannot be interrupted
BYTES_PER_PLACE = 120  # of the matrix: its terms, its factor and their balls
BYTES_PER_PRODUCT = 40  # of two members of one inequality
PRODUCTS_PER_POLL = 2**20
# The coefficients of 1, s_a, s_b and s_a·s_b in a table on (a, b), one in each column.
WALSH = np.array([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 4


class TiedSpinForm(NamedTuple):
    """θ(x) ≤ constant + tᵀ·matrix·t for each possible x, whose spins are s = signs · t[groups].

    The matrix is symmetric, and its diagonal is 0.
    """

    groups: Ints
    signs: Ints
    matrix: Floats
    constant: float


@rule
def hypermetric(
    problem: Problem,
    stand_ins: Floats,
    sizes: Ints,
    members: Ints,
    multipliers: Ints,
    exponent: int,
    diagonal: Floats,
) -> Bound:
    """V ≤ constant + Σ diagonal − Σ_c λ_c, if Diag(diagonal) − matrix − Σ_c λ_c b_c b_cᵀ ≻ 0.

    Here λ = multipliers · 2^exponent, and b_c·t is a sum of an odd number of signed spins, so (b_c·t)² ≥ 1.
    Member k ≥ 0 is s_k, and member −1 − k is −s_k.
    """
    _validate_inequalities(problem.layout.variable_count + 1, sizes, members, multipliers, exponent)
    form = tied_spin_form(problem, stand_ins)
    require(len(diagonal) == len(form.matrix), "each group needs an entry of the diagonal")

    unit = 2.0**exponent
    squares = unit * _sum_of_squares(problem.budget, form, sizes, members, multipliers)
    slack = (np.diag(diagonal) - form.matrix) - squares  # the first difference is exact

    residual = _residual(problem.budget, slack)
    terms = np.append(diagonal, [form.constant, -unit * int(multipliers.sum()), residual])
    return problem.bound(-np.inf, sum_up(terms))


def _validate_inequalities(nodes: int, sizes: Ints, members: Ints, multipliers: Ints, exponent: int) -> None:
    require(len(sizes) <= MAX_INEQUALITIES, "there are too many inequalities")
    require_indices(sizes, MAX_SIZE + 1, "a size")
    require(np.all(sizes % 2 == 1), "a size is even")
    require(len(members) == sizes.sum(), "the sizes do not add up to the number of members")
    require_indices(members + nodes, 2 * nodes, "a member")
    require(len(multipliers) == len(sizes), "each inequality needs a multiplier")
    require_indices(multipliers, MAX_MULTIPLIER + 1, "a multiplier")
    require(abs(exponent) <= MAX_EXPONENT, "the exponent is out of range")


def tied_spin_form(problem: Problem, stand_ins: Floats) -> TiedSpinForm:
    """The problem over the groups of nodes that its zeros tie together, with a stand-in for each zero."""
    layout, count = problem.layout, problem.layout.variable_count
    require(problem.maximised.all(), "a variable is summed")
    require(np.all(layout.cardinalities == 2), "a variable does not have two states")
    require(np.all(layout.arities[count:] == 2), "a coupling does not have two variables")
    require(count < MAX_NODES, "there are too many variables")
    problem.budget.require(BYTES_PER_PLACE * (count + 1) ** 2 + BYTES_PER_TERM * layout.entry_count)
    highs = problem.entries.highs()
    zeros = highs == -np.inf
    require(len(stand_ins) == np.count_nonzero(zeros), "each zero needs a stand-in")
    highs[zeros] = stand_ins

    firsts, seconds = factor_ends(problem)
    groups, signs = _tied_groups(problem.budget, count + 1, firsts, seconds, _as_pairs(zeros, count))
    tables = _as_pairs(highs, count)
    constants, first_fields, second_fields, couplings = WALSH.T @ tables.T

    order = int(groups.max()) + 1
    fields = np.bincount(firsts, first_fields, count + 1) + np.bincount(seconds, second_fields, count + 1)
    places = groups[firsts] * order + groups[seconds]
    terms = np.zeros((order, order))
    terms += np.bincount(places, couplings * signs[firsts] * signs[seconds], order**2).reshape(order, order)
    terms[groups[-1]] += np.bincount(groups, fields * signs * signs[-1], order)
    matrix = (terms + terms.T) / 2
    np.fill_diagonal(matrix, 0)

    # An entry has four shares of a quarter. Each meets at most `additions` roundings on its way to a place
    # or to the constant, and |t_a·t_b| = 1. EPSILON is twice what one needs, which covers this formula's own.
    most_ends = int(np.bincount(groups[np.append(firsts, seconds)], minlength=1).max())
    additions = most_ends + count + 8
    error = additions * EPSILON * np.abs(tables).sum() + UNDERFLOW
    own_constants = np.bincount(firsts, constants, count + 1)
    constant = np.concatenate([problem.constant.highs(), own_constants, terms.diagonal(), [error]])
    return TiedSpinForm(groups, signs, matrix, sum_up(constant))


def factor_ends(problem: Problem) -> tuple[Ints, Ints]:
    """The two nodes of each factor. An own table joins the ground to its variable."""
    count, variables = problem.layout.variable_count, problem.layout.scope_variables
    firsts = np.append(np.full(count, count), variables[count::2])
    seconds = np.append(variables[:count], variables[count + 1 :: 2])
    return firsts, seconds


def _as_pairs(entries: np.ndarray, count: int) -> np.ndarray:
    """Four entries for each factor. An own table's depend on whether its variable agrees with the ground."""
    own = entries[: 2 * count].reshape(-1, 2)
    return np.concatenate([own[:, [0, 1, 1, 0]], entries[2 * count :].reshape(-1, 4)])


def _tied_groups(budget: Budget, nodes: int, firsts: Ints, seconds: Ints, zeros: Bools) -> tuple[Ints, Ints]:
    """A group and a sign for each node. Groups are in the order of their first nodes, whose sign is +1.

    A tie within a group is passed over, which at worst admits assignments that are impossible.
    """
    equal, opposite = zeros[:, 1] & zeros[:, 2], zeros[:, 0] & zeros[:, 3]
    leaders, signs = np.arange(nodes), np.ones(nodes, np.int64)
    for factor in np.flatnonzero(equal | opposite):
        budget.require()
        first, second = firsts[factor], seconds[factor]
        kept, merged = sorted((leaders[first], leaders[second]))
        if kept != merged:
            moved = leaders == merged
            signs[moved] *= signs[first] * signs[second] * (1 if equal[factor] else -1)
            leaders[moved] = kept
    numbers = np.cumsum(leaders == np.arange(nodes)) - 1
    return numbers[leaders], signs


def _sum_of_squares(
    budget: Budget, form: TiedSpinForm, sizes: Ints, members: Ints, multipliers: Ints
) -> Floats:
    """Σ_c multipliers[c] · b_c b_cᵀ, exactly: every partial sum is a whole number below 2^53."""
    order = len(form.matrix)
    groups = np.append(form.groups, form.groups[::-1])[members]
    signs = np.append(form.signs, -form.signs[::-1])[members].astype(np.float64)
    starts = offsets_of(sizes)
    total = np.zeros(order**2)
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        alike, most = np.flatnonzero(sizes == size), PRODUCTS_PER_POLL // size**2
        for chosen in np.split(alike, range(most, len(alike), most)):
            budget.require(BYTES_PER_PLACE * order**2 + BYTES_PER_PRODUCT * len(chosen) * size**2)
            slots = starts[chosen] + np.arange(size)[:, None]
            rows, weights = groups[slots], signs[slots]
            places = order * rows[:, None] + rows
            products = (weights * multipliers[chosen])[:, None] * weights
            total += np.bincount(places.ravel(), products.ravel(), order**2)
    return total.reshape(order, order)


def _residual(budget: Budget, slack: Floats) -> float:
    """At least −tᵀ·S·t for all spins t, where `slack` is S after one rounding.

    LAPACK only suggests a factor L. Then tᵀ·S·t = |Lᵀt|² + tᵀ(S − L Lᵀ)t ≥ −Σ |S − L Lᵀ|.
    """
    budget.require()
    try:
        factor = np.linalg.cholesky(slack)
    except np.linalg.LinAlgError as error:
        raise Rejected("the matrix is not positive definite") from error
    budget.require()
    computed = np.abs(slack - factor @ factor.T).sum()

    # A sum of m products errs by less than m·EPSILON·Σ|product|, and Σ_ijk |L_ik·L_jk| = Σ_k (Σ_i |L_ik|)².
    order = len(slack)
    product_error = order * EPSILON * np.square(np.abs(factor).sum(axis=0)).sum()
    slack_error = EPSILON * np.abs(slack).sum()
    total = float(computed + product_error + slack_error + order**2 * UNDERFLOW)
    require(math.isfinite(total), "the matrix is too large")
    return total * (1 + (order + 3) ** 2 * EPSILON)  # for the roundings of these sums, whose terms are ≥ 0
