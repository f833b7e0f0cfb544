"""Bounds on ln Z of dense spins, by summing out one after another (Jaakkola and Jordan 1996).

A spin whose field is t leaves ln 2 cosh t, which is replaced by a parabola above it or below it.
As t is linear in the later spins, and s² = 1, what remains is again a quadratic form in spins.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.matrices import UNDERFLOW
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, sum_down, sum_up
from polytope.proof.spins import spin_form

LEAST_TANGENT, MOST_TANGENT = 2.0**-10, 2.0**60
CURVATURE_ERROR = 2.0**-36  # relative: 1 − exp(−2ξ) magnifies the error of `exp` by at most 2^9

Parabola = tuple[float, float, float]  # (a, b, c) of a·t²/2 + b·t + c, with a ≥ 0
Choice = Callable[[float, Floats], Parabola]  # from a tangent, and the coefficients of the field


@rule
def parabolas_above(problem: Problem, order: Ints, tangents: Floats) -> Bound:
    """An upper bound. The parabola of spin `order[k]` touches ln 2 cosh at ±`tangents[k]`."""
    require(np.all(tangents >= LEAST_TANGENT), "a tangent is too small")
    summed = summed_in_turn(problem, order, tangents, above)
    return problem.bound(-math.inf, sum_up([*summed.terms, summed.error]))


@rule
def parabolas_below(problem: Problem, order: Ints, tangents: Floats) -> Bound:
    """A lower bound. The parabola of spin `order[k]` touches ln 2 cosh at `tangents[k]`."""
    summed = summed_in_turn(problem, order, tangents, below)
    return problem.bound(sum_down([*summed.terms, -summed.error]), math.inf)


class SummedSpins(NamedTuple):
    rows: Floats  # each spin's field: a coefficient for each later spin, and last the constant
    terms: list[float]  # they add up to the bound
    error: float


def summed_in_turn(problem: Problem, order: Ints, tangents: Floats, choose: Choice) -> SummedSpins:
    """The computed rows are exact for a form whose coefficients differ by their rounding errors."""
    form, count = spin_form(problem), problem.layout.variable_count
    require(np.array_equal(np.sort(order), np.arange(count)), "the order does not list each variable once")
    require(len(tangents) == count, "each variable needs a tangent")
    require(np.all(np.abs(tangents) <= MOST_TANGENT), "a tangent is too large")

    rows = np.triu(np.column_stack([form.couplings[np.ix_(order, order)], form.fields[order]]), 1)
    given = np.abs(rows).sum()
    curvatures, slopes, intercepts = np.zeros((3, count))
    for k in range(count):
        problem.budget.require()
        rows[k, k + 1 :] += (curvatures[:k] * rows[:k, k]) @ rows[:k, k + 1 :]
        rows[k, -1] += slopes[:k] @ rows[:k, k]
        curvatures[k], slopes[k], intercepts[k] = choose(tangents[k], rows[k, k + 1 :])
    constants = curvatures * (rows**2).sum(axis=1) / 2 + slopes * rows[:, -1]

    # Each product on its way into a coefficient or a constant meets fewer than count + 4 roundings.
    reaches = np.abs(rows).sum(axis=1)
    sizes = given + curvatures @ reaches**2 + np.abs(slopes) @ reaches
    require(math.isfinite(sizes), "the fields overflow")
    error = sum_up([form.error, (count + 4) * EPSILON * sizes, UNDERFLOW])
    return SummedSpins(rows, [form.constant, *intercepts, *constants], error)


def above(tangent: float, _: Floats) -> Parabola:
    """ln 2 cosh t is concave in t², so it lies below its tangent in t² for every t."""
    value, slope = _log_cosh(tangent)
    intercept = value - slope * tangent / 2 + 8 * LIBRARY_ERROR * (1 + tangent)
    return slope / tangent * (1 + CURVATURE_ERROR), 0.0, intercept


def below(tangent: float, field: Floats) -> Parabola:
    """The tangent at ξ, bent up by a·(t − ξ)²/2 as far as the field's range allows. Mean field has a = 0.

    If a ≤ sech² ξ, then going out from ξ the gap to ln 2 cosh is first convex and then concave. So it is
    nowhere negative on a range around ξ if it is not at both ends.
    """
    spread = np.abs(field[:-1]).sum() + 1e-3  # which also keeps the ends apart from ξ
    reach = spread + abs(field[-1]) + abs(tangent)
    spread += (len(field) + 4) * EPSILON * reach
    ends = min(field[-1] - spread, tangent - 1e-3), max(field[-1] + spread, tangent + 1e-3)
    value, slope = _log_cosh(tangent)
    error = 16 * LIBRARY_ERROR * (1 + reach)  # of the gap to the tangent line, anywhere on the range

    curvature = 1 - slope**2 - 4 * LIBRARY_ERROR
    if curvature > 0:
        for end in ends:
            gap = _log_cosh(end)[0] - value - slope * (end - tangent) - error
            curvature = min(curvature, 2 * gap / (end - tangent) ** 2 * (1 - 4 * EPSILON))
    curvature = max(curvature, 0.0)
    intercept = value - slope * tangent + curvature * tangent**2 / 2
    return curvature, slope - curvature * tangent, intercept - error * (1 + curvature * reach)


def _log_cosh(field: float) -> tuple[float, float]:
    """ln 2 cosh t to within 2·LIBRARY_ERROR·(1 + |t|), and tanh t to within LIBRARY_ERROR."""
    decay = np.exp(-2 * abs(field))
    return abs(field) + np.log(1 + decay), math.copysign((1 - decay) / (1 + decay), field)
