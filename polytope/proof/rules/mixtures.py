"""The rule behind tree-reweighted bounds (Wainwright, Jaakkola and Willsky 2005): V is convex in θ."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from messagepassing.arrays import Bools, Ints
from polytope.proof.derivation import Interval, Junction, Parts, Problem, require, rule
from polytope.proof.rounding import EPSILON, Balls, magnitudes, sum_up
from polytope.proof.rules.shifts import BYTES_PER_TERM


@rule
def mixture(problem: Problem, shares: Ints, members: Bools) -> Parts:
    """Write θ = Σ_k w_k θ_k, with w_k = shares[k] / Σ shares. Then V ≤ Σ_k w_k V(part k).

    `members` holds a flag for each coupling, for each part in turn. Part k has the constant, the variables'
    own tables, and θ_f / ρ_f for its couplings f, where ρ_f is the sum of w over the parts that have f.
    """
    layout, count, total = problem.layout, problem.layout.variable_count, sum(shares.tolist())
    require(np.all(shares > 0) and 0 < total <= 2**53, "the shares are not positive, or too large")
    require(len(members) == len(shares) * (layout.factor_count - count), "each coupling needs its flags")
    problem.budget.require(BYTES_PER_TERM * layout.entry_count + 8 * len(members))
    flags = members.reshape(len(shares), layout.factor_count - count)
    require(flags.any(axis=0).all(), "a coupling is in no part")
    scales = np.append(np.ones(count), total / (shares @ flags))

    def combine(parts: Sequence[Interval]) -> Interval:
        uppers = [part.upper for part in parts]
        if -math.inf in uppers or math.inf in uppers:
            return Interval(upper=sum_up(uppers))
        mean = sum(share * Fraction(upper) for share, upper in zip(shares.tolist(), uppers, strict=True))
        return Interval(upper=math.nextafter(float(mean / total), math.inf))

    def make(index: int) -> Problem:
        factors = np.flatnonzero(np.append(np.ones(count, bool), flags[index]))
        entries = problem.entries.at(layout.entries_of(factors))
        scaled = _scaled(entries, np.repeat(scales[factors], layout.sizes[factors]))
        tables = Balls.joined(scaled, problem.constant)
        return problem.child(tables, lambda _: Interval(), layout.only(factors))

    return Parts(Junction(problem.origin, len(shares), combine), make, keeps=(scales,))


def _scaled(entries: Balls, scales: np.ndarray) -> Balls:
    """The products with real numbers of 1 or more, of which `scales` are the roundings.

    A scale and a product round once each, for which 4·EPSILON leaves room to spare; 2^−1070 covers underflow.
    """
    middle, radius = entries.middle * scales, entries.radius * scales
    radius += 4 * EPSILON * (magnitudes(middle) + radius) + 2.0**-1070
    radius[middle == -np.inf] = 0
    return Balls(middle, radius)
