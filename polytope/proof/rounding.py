"""Arithmetic that accounts for its own errors. −inf is exact throughout.

Sums, differences and products of doubles are taken to round to nearest, as IEEE 754 says.
NumPy's `exp` and `log` are taken to be right to a relative `LIBRARY_ERROR`, except where `exp` underflows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Bools, Floats, Ints

EPSILON = 2.0**-52  # twice the largest relative error of one rounding
LIBRARY_ERROR = 2.0**-48  # at least 16 units in the last place


class Balls(NamedTuple):
    """Real numbers, each within `radius` of `middle`. The radius of −inf is 0."""

    middle: Floats
    radius: Floats

    @staticmethod
    def exact(values: Floats) -> Balls:
        return Balls(values, np.zeros(len(values)))

    @staticmethod
    def between(lows: Floats, highs: Floats) -> Balls:
        """Balls that hold the intervals, whose two ends are both finite or both −inf."""
        balls, wide = Balls.exact(highs.copy()), lows < highs
        lows, highs = lows[wide], highs[wide]
        balls.middle[wide] = middle = (lows + highs) / 2
        balls.radius[wide] = np.nextafter(np.maximum(highs - middle, middle - lows), np.inf)
        return balls

    @staticmethod
    def joined(*parts: Balls) -> Balls:
        return Balls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def at(self, places: Ints | slice) -> Balls:
        return Balls(self.middle[places], self.radius[places])

    def highs(self) -> Floats:
        ends = self.middle + self.radius
        return np.nextafter(ends, np.inf, out=ends, where=self.radius > 0)

    def lows(self) -> Floats:
        ends = self.middle - self.radius
        return np.nextafter(ends, -np.inf, out=ends, where=self.radius > 0)


def magnitudes(values: Floats) -> Floats:
    """|value|, with 0 for −inf."""
    return np.abs(values, out=np.zeros(np.shape(values)), where=values != -np.inf)


def logs_of(weights: Floats) -> Balls:
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    return Balls(logs, 2 * LIBRARY_ERROR * magnitudes(logs))


def products(balls: Balls, factors: Floats | float) -> Balls:
    """Finite balls times exact numbers. EPSILON is twice what rounding needs; 2^−1070 covers underflow."""
    middle, radius = balls.middle * factors, balls.radius * np.abs(factors)
    return Balls(middle, radius + EPSILON * (np.abs(middle) + 2 * radius) + 2.0**-1070)


class RunningSums:
    """A sum at each of `size` places, to which terms are added in any number of blocks.

    Adding k doubles in any order errs by less than (k − 1)·EPSILON·Σ|term|, with nearly a factor of
    two to spare for the roundings in this formula. Whole numbers below 2^53 add up exactly.
    """

    def __init__(self, size: int) -> None:
        self._sums = Balls(np.zeros(size), np.zeros(size))
        self._scale = np.zeros(size)
        self._counts = np.zeros(size)
        self._whole = True

    def add(self, targets: Ints | slice, terms: Balls) -> None:
        if not isinstance(targets, slice) and (
            len(targets) != len(terms.middle) or targets.min(initial=0) < 0
        ):
            raise ValueError("each term needs a target in range")  # NumPy would broadcast, or wrap around
        totals = self._sums.middle, self._sums.radius, self._scale, self._counts
        addends: list[Floats | float] = [terms.middle, terms.radius, np.abs(terms.middle), 1.0]
        for total, values in zip(totals, addends, strict=True):
            if isinstance(targets, slice):
                total[targets] += values
            else:
                np.add.at(total, targets, values)
        self.share_pass_with(terms)

    def share_pass_with(self, terms: Balls) -> None:
        """The sums count as exact only if these terms are whole too."""
        self._whole = self._whole and are_whole(terms.middle)

    def finished(self) -> Balls:
        """The sums. It works in place, so nothing may be added afterwards."""
        sums, radius = self._sums
        scale, additions = self._scale, self._counts
        zero = sums == -np.inf
        scale[zero] = 0
        if self._whole:
            scale[scale < 2.0**53] = 0
        additions -= additions > 0
        additions *= EPSILON
        scale += 2 * radius
        additions *= scale
        radius += additions
        radius[zero] = 0
        return self._sums


def accumulate(size: int, targets: Ints, terms: Balls) -> Balls:
    """For each of `size` places, the sum of the terms that target it."""
    sums = RunningSums(size)
    sums.add(targets, terms)
    return sums.finished()


def are_whole(values: Floats) -> bool:
    """Whether every value is a whole number or −inf. A sample settles most cases."""
    return all((part == np.rint(part)).all() for part in (values[:: 1 + len(values) // 64], values))


def sum_up(values: ArrayLike) -> float:
    """The least double that is not below the exact sum. An exact zero (−inf) outweighs no bound (+inf)."""
    terms = np.ravel(values).tolist()
    return -math.inf if -math.inf in terms else _directed_sum(terms, math.inf)


def sum_down(values: ArrayLike) -> float:
    """The greatest double that is not above the exact sum."""
    return _directed_sum(np.ravel(values).tolist(), -math.inf)


def _directed_sum(terms: list[float], direction: float) -> float:
    nearest = math.fsum(terms)
    remainder = math.fsum([*terms, -nearest]) if math.isfinite(nearest) else 0.0
    return math.nextafter(nearest, direction) if remainder and remainder * direction > 0 else nearest


def reduce_runs(values: Floats, offsets: Ints, summed: Bools | bool, side: int) -> Floats:
    """ln Σ exp over each `summed` run of values, and the maximum of each other; side +1 rounds up, −1 down.

    No run is empty. The largest of a run's k scaled terms is exactly 1, so their subtractions, `exp`s,
    underflows and sum, and the `log`, together move the result by less than 2k·LIBRARY_ERROR.
    """
    tops, counts = np.maximum.reduceat(values, offsets[:-1]), np.diff(offsets)
    summed = summed & (counts > 1) & np.isfinite(tops)
    if summed.any():
        counts = counts * summed
        scaled = np.exp(values[np.repeat(summed, np.diff(offsets))] - np.repeat(tops, counts))
        counts = counts[summed]
        logs = np.log(np.add.reduceat(scaled, np.cumsum(counts) - counts)) + side * 2 * counts * LIBRARY_ERROR
        tops[summed] = np.nextafter(tops[summed] + logs, side * np.inf)
    return tops


def log_sum(values: ArrayLike, side: int) -> float:
    """ln Σ exp of one or more values; side +1 rounds up, −1 down."""
    flat = np.ravel(np.asarray(values, np.float64))
    return float(reduce_runs(flat, np.array([0, len(flat)]), True, side)[0])
