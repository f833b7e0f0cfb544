"""The tangents that make Jaakkola and Jordan's recursive upper bound on ln Z least, by Newton's method.

Take spins s with θ = hᵀs + sᵀJs/2, and a diagonal D with P = D − J positive definite. Cholesky's pivots p
write sᵀPs as Σ p_i (s_i − μ_i)², where μ_i is linear in the later spins. So summing them in turn gives

    ln Z ≤ tr D / 2 + hᵀP⁻¹h / 2 + Σ g(p_i),    g(p) = max over m of  ln 2 cosh(p·m) − p·(1 + m²)/2

which is convex in D. It is exact to second order in weak couplings, and for strong ones it tends to the
semidefinite bound on the maximum. A barrier −b·ln p keeps the pivots from 0.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve, lapack

from messagepassing.arrays import Floats
from messagepassing.budget import Budget

MEAN_ITERATIONS = 30  # of Newton's method from m = 1, which only a pivot near 1 needs
CURVATURE = 1.5  # on the Hessian's cheap form, which is between a half and the whole of the true one
SUFFICIENT_DECREASE, LEAST_STEP = 0.1, 1e-6


class _Point(NamedTuple):
    diagonal: Floats
    factor: Floats
    pivots: Floats
    means: Floats  # the best m for each pivot
    value: float


class JaakkolaJordan:
    """The spins are summed in the order of their numbers."""

    def __init__(self, couplings: Floats, fields: Floats) -> None:
        self._couplings, self._fields = couplings, fields
        strengths = np.sqrt((couplings**2).sum(axis=1))
        scale = 1.0
        while True:
            point = self._at(1 + np.abs(fields) + scale * strengths)
            if point and point.pivots.min() >= 1 / 2:
                break
            scale *= 2
        self._point = point

    @property
    def value(self) -> float:
        return self._point.value

    @property
    def tangents(self) -> Floats:
        """The field at which each spin's ln 2 cosh touches its parabola."""
        return self._point.pivots * self._point.means

    def descend(self, barrier: float, budget: Budget) -> float:
        """One damped step. Returns the decrease that it promised, or 0 if it found none."""
        point = self._point
        gradient, hessian = self._derivatives(barrier)
        try:
            step = -cho_solve(cho_factor(hessian, check_finite=False), gradient, check_finite=False)
        except LinAlgError:
            return 0.0
        promised, length = -float(gradient @ step), 1.0
        while length >= LEAST_STEP and not budget.spent:
            if trial := self._at(point.diagonal + length * step):
                gain = point.value - trial.value + barrier * np.log(trial.pivots / point.pivots).sum()
                if gain >= SUFFICIENT_DECREASE * length * promised:
                    self._point = trial
                    return promised
            length /= 2
        return 0.0

    def _at(self, diagonal: Floats) -> _Point | None:
        factor, failed = lapack.dpotrf(np.diag(diagonal) - self._couplings, lower=True, overwrite_a=True)
        if failed:
            return None
        pivots = factor.diagonal() ** 2
        means = _spontaneous_means(pivots)
        whitened = lapack.dtrtrs(factor, self._fields, lower=True)[0]
        sums = np.logaddexp(pivots * means, -pivots * means) - pivots * (1 + means**2) / 2
        value = float((diagonal.sum() + whitened @ whitened) / 2 + sums.sum())
        return _Point(diagonal, factor, pivots, means, value) if math.isfinite(value) else None

    def _derivatives(self, barrier: float) -> tuple[Floats, Floats]:
        """With P = L Lᵀ, ∂p_i/∂D_j = p_i·(L⁻¹)_ij², and g′(p) = (m² − 1)/2."""
        point = self._point
        inverse = lapack.dtrtri(point.factor, lower=True)[0]
        weighted = inverse * np.sqrt(point.pivots * (1 - point.means**2) / 2 + barrier)[:, None]
        covariance, spread = inverse.T @ inverse, weighted.T @ weighted
        centre = covariance @ self._fields
        gradient = (1 - centre**2) / 2 - spread.diagonal()
        return gradient, (CURVATURE * spread + np.outer(centre, centre)) * covariance


def _spontaneous_means(pivots: Floats) -> Floats:
    """The greatest m with m = tanh(p·m), which is 0 unless p is above 1."""
    is_ordered = pivots > 1
    strong, means = pivots[is_ordered], np.zeros(len(pivots))
    found = np.ones(len(strong))
    for _ in range(MEAN_ITERATIONS):
        image = np.tanh(strong * found)
        found -= (found - image) / np.maximum(1 - strong * (1 - image**2), 1e-15)
    means[is_ordered] = found
    return means
