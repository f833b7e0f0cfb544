"""Symmetric matrices of balls: their products, and proved bounds on eigenvalues and determinants.

LAPACK only suggests a factor L. What is proved rests on the size of A − L Lᵀ, found by matrix products.
"""

import math

import numpy as np

from messagepassing.arrays import Floats
from polytope.proof.derivation import require
from polytope.proof.rounding import EPSILON, Balls, logs_of, sum_down

UNDERFLOW = 2.0**-1000  # more than the underflows in any one sum of products


def exactly(matrix: Floats) -> Balls:
    return Balls(matrix, np.zeros(matrix.shape))


def transposed(matrix: Balls) -> Balls:
    return Balls(matrix.middle.T, matrix.radius.T)


def difference(first: Balls, second: Balls) -> Balls:
    middle, radius = first.middle - second.middle, first.radius + second.radius
    return Balls(middle, radius + EPSILON * (np.abs(middle) + 2 * radius))


def matrix_product(first: Balls, second: Balls) -> Balls:
    """A sum of k products errs by less than k·EPSILON·Σ|product| in any order, with a factor of 2 to spare.

    The radius is itself such a sum, of terms that are not negative, and is raised to match.
    """
    error = (first.middle.shape[1] + 4) * EPSILON
    sizes = np.abs(second.middle)
    radius = np.abs(first.middle) @ (error * sizes + second.radius + UNDERFLOW)
    if first.radius.any():
        radius += first.radius @ (sizes + second.radius)
    return Balls(first.middle @ second.middle, (1 + error) * radius + UNDERFLOW)


def congruent(matrix: Balls, basis: Floats) -> Balls:
    """basisᵀ · matrix · basis."""
    return matrix_product(exactly(basis.T), matrix_product(matrix, exactly(basis)))


def gram(factor: Balls) -> Balls:
    return matrix_product(factor, transposed(factor))


def least_eigenvalue(matrix: Balls) -> float:
    """A lower bound for each symmetric A in the balls: if A = σI + L Lᵀ + E, none is below σ − ‖E‖."""
    values, vectors = np.linalg.eigh(matrix.middle)
    least = float(values.min())
    shifted = difference(matrix, exactly(least * np.eye(len(values))))
    return sum_down([least, -_distance(shifted, vectors * np.sqrt(values - least))])


def least_log_determinant(matrix: Balls) -> float:
    """A lower bound for each symmetric A in the balls, which must be clearly positive definite.

    With A ⪰ λI and L Lᵀ ⪯ A + δI ⪯ (1 + δ/λ)·A, it is 2·Σ ln L_ii − n·δ/λ.
    """
    least = least_eigenvalue(matrix)
    require(least > 0, "a matrix is not shown to be positive definite")
    factor = np.tril(np.linalg.cholesky(matrix.middle))
    loss = math.nextafter(_distance(matrix, factor) / least, math.inf)
    logs = logs_of(np.abs(factor.diagonal())).lows()
    return sum_down(np.append(2 * logs, np.full(len(factor), -loss)))


def _distance(matrix: Balls, factor: Floats) -> float:
    """At least ‖A − L Lᵀ‖. No eigenvalue of a symmetric matrix exceeds its largest sum of |row|."""
    rest = difference(matrix, gram(exactly(factor)))
    largest = float((np.abs(rest.middle) + rest.radius).sum(axis=1).max())
    require(math.isfinite(largest), "a matrix is too large")
    return largest * (1 + (len(factor) + 4) * EPSILON)
