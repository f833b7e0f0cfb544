"""Feldman's inequalities for parity checks and for their sums, and Gaussian elimination over GF(2).

A check on the bits N rules out each word of the wrong parity. With S the ones of such a word,

    Σ_{i in S} (1 − x_i) + Σ_{i in N \\ S} x_i ≥ 1

These describe the convex hull of the check's solutions (Feldman, Wainwright and Karger 2005).
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, in_runs
from messagepassing.budget import Budget
from messagepassing.codes.checks import Checks
from messagepassing.kernels import kernel
from messagepassing.layout import Layout

VIOLATION = 1e-6
WORDS_PER_CALL = 10**8  # of elimination, between two looks at the clock
BYTES_PER_CELL = 24  # of the matrix, once its reduced rows are listed


class Inequalities(NamedTuple):
    words: Layout  # the bits N of each inequality, ascending
    ones: Bools  # for each slot, whether it is in S
    sources: Layout  # the given checks that each one's check is the sum of


class Echelon(NamedTuple):
    """Sums of the given checks, in which each pivot's bit occurs only once."""

    checks: Checks
    sources: Layout
    pivots: Ints  # a bit for each check, or −1


def violated(checks: Checks, point: Floats, sources: Layout | None = None) -> Inequalities:
    """A check has at most one violated inequality: that of the nearest word of the wrong parity."""
    layout = checks.layout
    ones, distances = np.empty(len(layout.scope_variables), bool), np.empty(len(checks.odd))
    _nearest_wrong_words(layout.scope_offsets, layout.scope_variables, checks.odd, point, ones, distances)
    chosen = np.flatnonzero(distances < 1 - VIOLATION)
    own = sources.only(chosen) if sources else Layout(chosen[:0], np.arange(len(chosen) + 1), chosen)
    return Inequalities(layout.only(chosen), ones[layout.slots_of(chosen)], own)


def violated_by_sums(checks: Checks, point: Floats, budget: Budget) -> Inequalities:
    """Cuts from redundant checks, found by eliminating the most fractional bits (Zhang and Siegel 2012)."""
    doubts = np.minimum(point, 1 - point)
    is_fractional = doubts > VIOLATION
    layout = checks.layout
    rows = np.unique(layout.slot_factors[is_fractional[layout.scope_variables]])
    columns = np.argsort(-doubts, kind="stable")[: np.count_nonzero(is_fractional)]
    reduced = echelon(checks, rows, columns, budget)
    return violated(reduced.checks, point, reduced.sources)


def ordered_statistics(checks: Checks, word: Ints, order: Ints, budget: Budget) -> Ints | Inequalities:
    """The solution that differs from `word` only in the first independent bits of the order.

    If there is none, some checks sum to 0 = 1, and this returns that inequality.
    """
    reduced = echelon(checks, np.arange(len(checks.odd)), order, budget)
    layout = reduced.checks.layout
    parities = np.bincount(layout.slot_factors, word[layout.scope_variables], len(checks.odd)) % 2
    wrong = parities != reduced.checks.odd
    if len(absurd := np.flatnonzero(wrong & (reduced.pivots < 0))[:1]):
        return Inequalities(layout.only(absurd), np.zeros(0, bool), reduced.sources.only(absurd))
    solution = word.copy()
    solution[reduced.pivots[wrong]] ^= 1
    return solution


def echelon(checks: Checks, rows: Ints, columns: Ints, budget: Budget) -> Echelon:
    """Gauss–Jordan elimination of some checks, with pivots from the columns in turn."""
    layout, count = checks.layout.only(rows), checks.layout.variable_count
    width = 64 * (1 + (count + len(rows)) // 64)
    budget.require(BYTES_PER_CELL * len(rows) * width)
    cells = np.zeros((len(rows), width), bool)  # the bits, then the identity, and last the parity
    cells[layout.slot_factors, layout.scope_variables] = True
    cells[np.arange(len(rows)), count + np.arange(len(rows))] = True
    cells[:, -1] = checks.odd[rows]
    packed, pivots = np.packbits(cells, axis=1, bitorder="little"), np.full(len(rows), -1)
    for run in in_runs(columns, np.full(len(columns), cells.size // 64), WORDS_PER_CALL):
        budget.require()
        _eliminate(packed, packed.view(np.uint64), run, pivots)
    cells = np.unpackbits(packed, axis=1, bitorder="little").view(bool)
    owners, places = np.divmod(np.flatnonzero(cells), width)
    odd, is_bit, is_source = cells[:, -1].copy(), places < count, (places >= count) & (places < width - 1)
    sums = Checks.of_cells(layout.cardinalities, owners[is_bit], places[is_bit], odd)
    sources = Checks.of_cells(rows[:0], owners[is_source], rows[places[is_source] - count], odd)
    return Echelon(sums, sources.layout, pivots)


@kernel
def _nearest_wrong_words(
    offsets: Ints, bits: Ints, odd: Bools, point: Floats, ones: Bools, distances: Floats
) -> None:
    for check in range(len(odd)):
        distance, largest, doubtful, parity = 0.0, -np.inf, -1, False
        for slot in range(offsets[check], offsets[check + 1]):
            value = point[bits[slot]]
            ones[slot] = value > 0.5
            parity ^= value > 0.5
            doubt = min(value, 1 - value)
            distance += doubt
            if doubt > largest:
                largest, doubtful = doubt, slot
        if parity == odd[check]:
            distance += 1 - 2 * largest
            if doubtful >= 0:
                ones[doubtful] = not ones[doubtful]
        distances[check] = distance


@kernel
def _eliminate(octets: np.ndarray, words: np.ndarray, columns: Ints, pivots: Ints) -> None:
    """`octets` and `words` are two views of one packed matrix."""
    for column in columns:
        place, mask = column >> 3, 1 << (column & 7)
        for pivot in range(len(pivots)):
            if pivots[pivot] < 0 and octets[pivot, place] & mask:
                pivots[pivot] = column
                for row in range(len(pivots)):
                    if row != pivot and octets[row, place] & mask:
                        for word in range(words.shape[1]):
                            words[row, word] ^= words[pivot, word]
                break
