"""Products of balls, and sparse matrices of them. Every midpoint here is finite, unless it says otherwise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from polytope.proof.derivation import require
from polytope.proof.rounding import EPSILON, Balls, accumulate, reduce_runs

BYTES_PER_PRODUCT = 160  # the temporary arrays behind one term that is multiplied, sorted and added
TINY = 1e-300  # more than any operation loses to underflow
SHARE_ERROR = 2.0**-42  # relative: LIBRARY_ERROR, and the rounding of an exponent that is above −746


def raised(values: Floats) -> Floats:
    """Upper bounds on non-negative numbers, each computed with under 2³¹ roundings and no subtraction."""
    return values * (1 + 2.0**-20) + TINY


def sizes_of(balls: Balls) -> Floats:
    """|midpoint| + radius, which is still to be `raised`."""
    return np.abs(balls.middle) + balls.radius


def negated(balls: Balls) -> Balls:
    return Balls(-balls.middle, balls.radius)


def times(left: Balls, right: Balls) -> Balls:
    middle = left.middle * right.middle
    radius = sizes_of(left) * right.radius + left.radius * np.abs(right.middle)
    return Balls(middle, raised(radius + EPSILON * np.abs(middle)))


def reciprocals(balls: Balls) -> Balls:
    """|1/x − 1/m| ≤ 2r/m² wherever |x − m| ≤ r ≤ |m|/2."""
    require(np.all(np.abs(balls.middle) > 2 * balls.radius + 1e-100), "a divisor may be 0")
    middle = 1 / balls.middle
    return Balls(middle, raised(np.abs(middle) * (2 * balls.radius * np.abs(middle) + EPSILON)))


def log_sums_and_shares(logs: Balls, counts: Ints) -> tuple[Balls, Balls]:
    """ln Σ exp over each run of logs, and each term's share of its sum. No run is empty, or holds −inf."""
    lows, highs, offsets = logs.lows(), logs.highs(), offsets_of(counts)
    least, most = reduce_runs(lows, offsets, True, -1), reduce_runs(highs, offsets, True, +1)
    smallest = np.exp(lows - np.repeat(most, counts)) * (1 - SHARE_ERROR)
    largest = np.exp(np.minimum(highs - np.repeat(least, counts), 0)) * (1 + SHARE_ERROR)
    middle = (smallest + largest) / 2
    return Balls.between(least, most), Balls(middle, raised(largest - smallest) / 2 + EPSILON * middle + TINY)


class SparseBalls(NamedTuple):
    """A matrix with `height` rows, whose entries are listed by row. Repeated places add up."""

    height: int
    rows: Ints
    columns: Ints
    values: Balls

    @staticmethod
    def summed(height: int, rows: Ints, columns: Ints, values: Balls) -> SparseBalls:
        """From terms in any order, with each place listed once."""
        width = int(columns.max(initial=0)) + 1
        places, targets = np.unique(rows * width + columns, return_inverse=True)
        return SparseBalls(height, places // width, places % width, accumulate(len(places), targets, values))

    def entries_in(self, rows: Ints, budget: Budget) -> tuple[Ints, Ints]:
        """For each entry of each of these rows in turn: its row's place in `rows`, and its own place."""
        counts = np.bincount(self.rows, minlength=self.height)
        budget.require(BYTES_PER_PRODUCT * counts[rows].sum(dtype=float))
        return owners_of(counts[rows]), ranges(offsets_of(counts)[rows], counts[rows])

    def product(self, right: SparseBalls, budget: Budget) -> SparseBalls:
        """With a term for each pair of entries, so that places may repeat."""
        firsts, seconds = right.entries_in(self.columns, budget)
        budget.require()
        values = times(self.values.at(firsts), right.values.at(seconds))
        return SparseBalls(self.height, self.rows[firsts], right.columns[seconds], values)

    def applied(self, vector: Balls) -> Balls:
        return accumulate(self.height, self.rows, times(self.values, vector.at(self.columns)))

    def weighted(self, weights: Floats, vector: Floats) -> Floats:
        """An upper bound on W·vector, where W has these weights for entries. Nothing is negative."""
        sums = np.bincount(self.rows, raised(weights * vector[self.columns]), self.height)
        return raised(sums.astype(np.float64, copy=False))
