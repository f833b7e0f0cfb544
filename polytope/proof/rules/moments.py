"""The relaxations that keep the moment matrix Y = E[z zᵀ] positive semidefinite, from above and from below.

`messagepassing.moments.indices` defines z, Y, its minimal form M, the expansion L and the numbering B.
Adding uniform noise U to x gives H(x) = h(x + U), and no density has more entropy than the Gaussian of its
covariance (Wainwright and Jordan 2006). So for d variables, with D = diag(1/12, …, 1/12, 0),

    H(x) ≤ ½ ln det(Bᵀ M B + D) + d/2 · ln 2πe.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.moments.indices import FREE, ONE, ZERO, MomentIndices, with_constants
from polytope.proof import matrices
from polytope.proof.derivation import Bound, Interval, Problem, require, rule
from polytope.proof.rounding import EPSILON, Balls, accumulate, logs_of, products, sum_down, sum_up
from polytope.proof.rules.feasibility import Polytope, feasible_point
from polytope.proof.rules.maxima import least_score
from polytope.proof.rules.optima import require_reparameterisation
from polytope.proof.rules.relaxed import Relaxed
from polytope.proof.rules.shifts import BYTES_PER_TERM

LOG_2_PI_E = 2.837877066409345, 2.837877066409346  # below and above
BYTES_PER_PLACE = 200  # of Y: its indices, and the balls of the products


@dataclass(frozen=True, eq=False)
class MomentRelaxation(Relaxed):
    """max constant + ⟨θ, b⟩ over local beliefs whose moment matrix has a positive semidefinite completion.

    `sdp-cycle` adds the cycle inequalities, and `log-det` adds the Gaussian entropy to the objective.
    """

    KEY = "moments"
    TASKS: ClassVar = {"sdp": "map", "sdp-cycle": "map", "log-det": "pr"}

    def polytope(self, indices: MomentIndices) -> Polytope:
        return Polytope(indices.layout, *indices.arcs, self.name == "sdp-cycle")


def _indices(problem: Problem) -> MomentIndices:
    indices = MomentIndices(problem.layout)
    pairs = np.square(problem.layout.arities).sum()
    problem.budget.require(BYTES_PER_PLACE * indices.order**2 + BYTES_PER_TERM * pairs)
    return indices


@rule
def add_moments(problem: Problem, multipliers: Floats, factor: Floats | None = None) -> Problem:
    """θ(x) += zᵀ Λ z + a constant, so much that E[what is added] ≥ 0 whenever M ⪰ 0.

    Each multiplier weighs z_r z_c at one known place of Y. With a triangular `factor` F, the expectation is
    at least the Gaussian entropy, so every variable of the result is maximised.
    """
    indices = _indices(problem)
    rows, columns = indices.known
    require(len(multipliers) == len(rows), f"the moment matrix has {len(rows)} known places")
    root = None if factor is None else _validated_triangle(factor, indices.numbering.shape[1])

    allowance = _allowance(indices, multipliers, root, problem.budget)
    layout, own = indices.layout, problem.layout.entry_count
    entries = indices.entries[rows, columns]
    used = entries != ZERO
    targets = np.where(entries == ONE, layout.entry_count, entries)[used]
    terms = Balls.joined(
        problem.entries, Balls.exact(np.append(multipliers[used], allowance)), problem.constant
    )
    targets = np.concatenate([np.arange(own), targets, np.full(2, layout.entry_count)])
    tables = accumulate(layout.entry_count + 1, targets, terms)
    return problem.child(tables, Interval.upper_only, layout, problem.maximised | (root is not None))


def _validated_triangle(factor: Floats, order: int) -> Floats:
    require(len(factor) == order * (order + 1) // 2, f"the factor must be a triangle of {order} rows")
    root = np.zeros((order, order))
    root[np.tril_indices(order)] = factor
    require(np.all(root.diagonal() > 0), "the factor's diagonal is not positive")
    return root


def _allowance(indices: MomentIndices, multipliers: Floats, root: Floats | None, budget: Budget) -> float:
    """The constant. The sum below is twice ⟨Λ, Y⟩ = ⟨Lᵀ Λ L, M⟩, less the linear part of the entropy.

    It is at least its least eigenvalue times the trace of M, and that trace is at most d + 1.
    """
    triangle = np.zeros((indices.order, indices.order))
    triangle[indices.known] = multipliers
    doubled = matrices.congruent(matrices.exactly(triangle + triangle.T), indices.expansion)
    twice = [0.0]
    if root is not None:
        budget.require()
        forms = matrices.matrix_product(matrices.exactly(indices.numbering), matrices.exactly(root))
        doubled = matrices.difference(doubled, matrices.gram(forms))
        twice = _tangent_terms(root)
    budget.require()
    deficit = max(-matrices.least_eigenvalue(doubled), 0.0)
    return math.nextafter(sum_up(twice + [deficit] * indices.numbering.shape[1]) / 2, math.inf)


def _tangent_terms(root: Floats) -> list[float]:
    """With Γ = F Fᵀ, ln det Z ≤ ⟨Γ, Z⟩ − ln det Γ − (d + 1). These are its constants, and d · ln 2πe."""
    varying = len(root) - 1
    squares = products(Balls.exact(root[:-1].ravel()), root[:-1].ravel())
    noise = math.nextafter(sum_up(squares.highs()) / 12, math.inf)
    logs = logs_of(root.diagonal().copy()).lows()
    return [noise, *(-2 * logs).tolist(), -(varying + 1.0), *[LOG_2_PI_E[1]] * varying]


@rule
def moment_upper(problem: Problem, bound: Bound) -> Bound:
    """The optimum is at most a bound whose steps hold at every point of the relaxation."""
    term = problem.term(MomentRelaxation)
    upper, last = bound.about(problem.origin).upper, bound.step
    assert last is not None
    require(last.rule == "factorwise", f"`{last.rule}` does not hold for the relaxation")
    first = last
    while first.premises[0] is not problem.step:
        problem.budget.require()
        first = first.premises[0]
    require(first.rule == "add_moments", "the first step is not `add_moments`")
    require(
        ("factor" in first.arguments) == (term.name == "log-det"), "only `log-det` has a factor, and it must"
    )
    require_reparameterisation(
        replace(problem, step=first), last.premises[0], term.polytope(_indices(problem))
    )
    # No entropy here is negative, so no point is worth less than the least score.
    return problem.finding(optimum=(-math.inf, upper if upper >= least_score(problem) else -math.inf))


@rule
def moment_point(
    problem: Problem,
    counts: Ints,
    total: int,
    completion: Ints,
    kept: Bools,
    relations: Ints,
    divisor: int,
    order: Ints | None = None,
) -> Bound:
    """The optimum is at least the objective at b = counts / total, with `completion` in M's free places.

    No rounded arithmetic shows a singular matrix to be semidefinite. So each row of M that is not `kept`
    is given as a combination of those that are, and only these must be positive definite.
    """
    term, indices = problem.term(MomentRelaxation), _indices(problem)
    value = feasible_point(problem, term.polytope(indices), counts, total, order).value
    matrix = _validated_matrix(indices, counts, total, completion)
    _validate_relations(matrix, total, kept, relations, divisor, problem.budget)
    core = matrices.exactly(matrix[np.ix_(kept, kept)].astype(np.float64))
    require(
        matrices.least_eigenvalue(core) >= 0, "the moment matrix is not shown to be positive semidefinite"
    )
    if term.name == "log-det":
        problem.budget.require()
        value = sum_down([value, _least_gaussian_entropy(indices, matrix / total)])
    return problem.finding(optimum=(value, math.inf))


def _validated_matrix(indices: MomentIndices, counts: Ints, total: int, completion: Ints) -> Ints:
    """M times the total."""
    matrix = with_constants(counts, total)[indices.minimal_entries]
    rows, columns = np.nonzero(np.triu(indices.minimal_entries == FREE))
    require(len(completion) == len(rows), f"the moment matrix has {len(rows)} free places")
    require(np.all(np.abs(completion) <= total), "a free place is beyond ±1")
    matrix[rows, columns] = matrix[columns, rows] = completion
    return matrix


def _validate_relations(
    matrix: Ints, total: int, kept: Bools, relations: Ints, divisor: int, budget: Budget
) -> None:
    """divisor · M[not kept] = relations · M[kept], in whole numbers that cannot overflow."""
    require(len(kept) == len(matrix) and kept.any(), "each row needs a flag, and one must be kept")
    core, others = matrix[kept], matrix[~kept]
    require(len(relations) == len(others) * len(core), "each row that is not kept needs its combination")
    combinations = relations.reshape(len(others), len(core))
    largest = np.abs(combinations).sum(axis=1, dtype=float).max(initial=divisor)
    require(divisor > 0 and largest * total <= 2.0**62, "a combination is too large")
    for row, combination in zip(others, combinations, strict=True):
        budget.require()
        used = np.flatnonzero(combination)
        require(np.array_equal(divisor * row, combination[used] @ core[used]), "a combination is wrong")


def _least_gaussian_entropy(indices: MomentIndices, matrix: Floats) -> float:
    """Each place of the matrix, and 1/12, has been rounded once."""
    varying = indices.numbering.shape[1] - 1
    noise = np.diag(np.append(np.full(varying, 1 / 12), 0.0))
    moments = matrices.congruent(Balls(matrix, EPSILON * np.abs(matrix)), indices.numbering)
    noisy = matrices.difference(moments, Balls(-noise, EPSILON * noise))
    return sum_down([matrices.least_log_determinant(noisy), *[LOG_2_PI_E[0]] * varying]) / 2
