"""The fixed-point equations ν = T(ν) of a free energy, and their derivatives, as balls.

An arc a from α down to β has a log-message ν_a(x) for each entry x of β, and b_α ∝ exp(θ_α/κ_α + Σ_a ν_a).

    m_a(x) = ln Σ over the entries of α that agree with x of exp(θ_α/κ_α + Σ_{a' ≠ a} ν_a')
    T_a(x) = (θ_β(x) + Σ_{a' into β} κ_α' m_a'(x)) / W_β − m_a(x),   W_β = κ_β + Σ_{a' into β} κ_α'

Both ν and T are taken less their values at β's pivot, an entry that has a belief. That leaves an unknown
for each other message that is not zero. A cell is an arc with an entry of its parent.
"""

from functools import cached_property

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from polytope.proof.derivation import require, require_indices
from polytope.proof.rounding import Balls, accumulate
from polytope.proof.rules.given_beliefs import FreeEnergy
from polytope.proof.rules.shifts import spread
from polytope.proof.sparse_balls import (
    BYTES_PER_PRODUCT,
    SparseBalls,
    log_sums_and_shares,
    negated,
    reciprocals,
    times,
)


class Support:
    """The entries that arc consistency leaves, and how zero messages give rise to others."""

    def __init__(self, energy: FreeEnergy) -> None:
        self.energy = energy
        arcs = energy.layout.arc_entries(energy.parents, energy.children)
        self.cell_entries, self.message_entries, self.cell_messages = arcs
        self.message_arcs = owners_of(energy.layout.sizes[energy.children])
        zero = energy.theta.middle == -np.inf
        self.possible = ~spread(zero, [arcs], len(zero), energy.budget)
        self.ruled_out = ~self.possible[self.message_entries]

    def live_cells(self, zero: Bools) -> Bools:
        """The cells whose term of m is not zero, when these messages are."""
        own = zero[self.cell_messages]
        counts = np.bincount(self.cell_entries[own], minlength=len(self.possible))
        return self.possible[self.cell_entries] & (counts[self.cell_entries] == own)

    def empty_sums(self, zero: Bools) -> Bools:
        """Where m is zero."""
        return np.bincount(self.cell_messages[self.live_cells(zero)], minlength=len(zero)) == 0

    def next_zeros(self, zero: Bools) -> Bools:
        """Where plain BP's T is zero: at an entry that is ruled out, or where another arc's m is zero."""
        empty = self.empty_sums(zero)
        counts = np.bincount(self.message_entries[empty], minlength=len(self.possible))
        return self.ruled_out | (counts[self.message_entries] > empty)


class MessageEquations:
    """`zeros` lists further messages that are zero. `pivots` has an entry for each inner region."""

    def __init__(self, support: Support, zeros: Ints, pivots: Ints) -> None:
        self.support, self.energy = support, support.energy
        self.zeros, self.pivots = zeros, pivots
        zero = self._validated_zeros(zeros)
        self.pivot_messages = self._validated_pivots(pivots, zero)  # for each message, that at its pivot
        self.unknowns = np.flatnonzero(~zero & (self.pivot_messages != np.arange(len(zero))))
        self.count = len(self.unknowns)
        self.numbers = np.full(len(zero), -1)  # of each message among the unknowns
        self.numbers[self.unknowns] = np.arange(self.count)

        live = np.flatnonzero(support.live_cells(zero))
        cells = live[np.argsort(support.cell_messages[live], kind="stable")]
        self.cell_entries, self.cell_messages = support.cell_entries[cells], support.cell_messages[cells]
        self.believed = support.possible.copy()  # the outer entries that have a belief
        self.believed[support.cell_entries[zero[support.cell_messages]]] = False
        self.excluded = int(np.count_nonzero(support.possible & ~self.believed))  # by the further zeros

        layout, theta = self.energy.layout, self.energy.theta
        finite = Balls(np.where(support.possible, theta.middle, 0.0), theta.radius)
        self.inverses = reciprocals(self.energy.totals)
        self.scaled = times(finite, self.inverses.at(layout.entry_factors))  # an outer region's W is its κ

    def _validated_zeros(self, zeros: Ints) -> Bools:
        zero = self.support.ruled_out.copy()
        require_indices(zeros, len(zero), "a message")
        if len(zeros):
            require(self.energy.is_plain, "only plain BP may have further zeros")
            zero[zeros] = True
            require(
                np.array_equal(zero, self.support.next_zeros(zero)), "the zeros do not sustain themselves"
            )
        return zero

    def _validated_pivots(self, pivots: Ints, zero: Bools) -> Ints:
        energy, sizes = self.energy, self.energy.layout.sizes
        require(len(pivots) == energy.is_inner.sum(), "each inner region needs a pivot")
        require(np.all((pivots >= 0) & (pivots < sizes[energy.is_inner])), "a pivot is out of range")
        by_region = np.zeros(len(sizes), np.int64)
        by_region[energy.is_inner] = pivots
        by_arc = offsets_of(sizes[energy.children])[:-1] + by_region[energy.children]
        require(not (zero | self.support.empty_sums(zero))[by_arc].any(), "a pivot has no belief")
        return by_arc[self.support.message_arcs]

    @cached_property
    def selected(self) -> SparseBalls:
        """[outer entry, unknown] is 1 where the entry's log has that unknown as a term."""
        support = self.support
        cells = np.flatnonzero(self.numbers[support.cell_messages] >= 0)
        cells = cells[np.argsort(support.cell_entries[cells], kind="stable")]
        rows, columns = support.cell_entries[cells], self.numbers[support.cell_messages[cells]]
        return SparseBalls(len(support.possible), rows, columns, Balls.exact(np.ones(len(cells))))

    @cached_property
    def cavities(self) -> tuple[Ints, Ints]:
        """(cells, unknowns): the terms ν_a' of each live cell."""
        cells, places = self.selected.entries_in(self.cell_entries, self.energy.budget)
        unknowns = self.selected.columns[places]
        is_other = self.unknowns[unknowns] != self.cell_messages[cells]
        return cells[is_other], unknowns[is_other]

    @cached_property
    def mixing(self) -> SparseBalls:
        """S, for which T = S·m + a constant. It has a row for each unknown and a column for each message."""
        energy, entries, arcs = self.energy, self.support.message_entries, self.support.message_arcs
        order = np.argsort(entries, kind="stable")
        shares = times(Balls.exact(energy.counting[energy.parents]), self.inverses.at(energy.children))
        stars = SparseBalls(len(self.support.possible), entries[order], order, shares.at(arcs[order]))
        rows, places = stars.entries_in(entries[self.unknowns], energy.budget)
        is_own = stars.columns[places] == self.unknowns[rows]
        if energy.is_plain:  # its own coefficient is exactly 0, and its own m may be zero
            rows, places, is_own = rows[~is_own], places[~is_own], is_own[~is_own]
        columns, values = stars.columns[places], stars.values.at(places)
        own = np.flatnonzero(is_own)
        terms = Balls.joined(values.at(own), Balls.exact(-np.ones(len(own))))
        values.middle[own], values.radius[own] = accumulate(len(own), np.tile(np.arange(len(own)), 2), terms)

        energy.budget.require(BYTES_PER_PRODUCT * 2 * len(rows))
        both = np.arange(2 * len(rows)).reshape(2, -1).T.ravel()  # each term, then its pivot's
        columns = np.append(columns, self.pivot_messages[columns])[both]
        return SparseBalls(
            self.count, rows.repeat(2), columns, Balls.joined(values, negated(values)).at(both)
        )

    def outer_logs(self, point: Balls) -> Balls:
        """θ/κ + Σ ν at each entry. It means something at those that are outer and `believed`."""
        size, selected = len(self.believed), self.selected
        terms = Balls.joined(self.scaled, point.at(selected.columns))
        return accumulate(size, np.append(np.arange(size), selected.rows), terms)

    def sums(self, point: Floats) -> tuple[Balls, SparseBalls]:
        """m, with 0 for a zero, and its derivatives, which are conditional probabilities."""
        cells, unknowns = self.cavities
        size, count = len(self.cell_entries), len(self.numbers)
        terms = Balls.joined(self.scaled.at(self.cell_entries), Balls.exact(point[unknowns]))
        logs = accumulate(size, np.append(np.arange(size), cells), terms)
        self.energy.budget.require()
        lengths = np.bincount(self.cell_messages, minlength=count)
        totals, shares = log_sums_and_shares(logs, lengths[lengths > 0])
        sums = Balls.exact(np.zeros(count))
        sums.middle[lengths > 0], sums.radius[lengths > 0] = totals
        return sums, SparseBalls.summed(count, self.cell_messages[cells], unknowns, shares.at(cells))

    def residuals(self, point: Floats, sums: Balls) -> Balls:
        """T(ν) − ν."""
        self.energy.budget.require()
        entries = self.support.message_entries
        here, pivots = entries[self.unknowns], entries[self.pivot_messages[self.unknowns]]
        terms = self.mixing.applied(sums), self.scaled.at(here), negated(self.scaled.at(pivots))
        targets = np.tile(np.arange(self.count), 4)
        return accumulate(self.count, targets, Balls.joined(*terms, Balls.exact(-point)))

    def constraints(self) -> SparseBalls:
        """Linear forms in the beliefs and a last column of 1, which are 0 where the beliefs are consistent.

        An unknown's row is its parent's marginal less its child's belief. A row for each region follows,
        which is its total less 1. Entries that are ruled out are left out.
        """
        possible, layout, selected = self.support.possible, self.energy.layout, self.selected
        regions = self.count + np.arange(layout.factor_count)
        parts = [
            (selected.columns, selected.rows, 1.0),
            (np.arange(self.count), self.support.message_entries[self.unknowns], -1.0),
            (regions[layout.entry_factors], np.arange(len(possible)), 1.0),
            (regions, np.full(len(regions), len(possible)), -1.0),
        ]
        rows, columns, signs = map(
            np.concatenate, zip(*(np.broadcast_arrays(*p) for p in parts), strict=True)
        )
        kept = np.append(possible, True)[columns]
        return SparseBalls.summed(
            self.count + len(regions), rows[kept], columns[kept], Balls.exact(signs[kept])
        )
