"""Where each second moment is among the beliefs. Indices only, no arithmetic.

Let z = (the indicator of each flat state, 1). The moment matrix Y = E[z zᵀ] is positive semidefinite. The
indicators of a variable add up to 1, so Y = L M Lᵀ, where M leaves out each variable's first state.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from messagepassing.arrays import Floats, Ints, ranges
from messagepassing.layout import Layout

ONE, ZERO, FREE = -3, -2, -1  # in place of an entry. They index the last items of `with_constants`.


def with_constants(beliefs: np.ndarray, one: float = 1) -> np.ndarray:
    return np.append(beliefs, [one, 0, 0])


@dataclass(frozen=True, eq=False)
class MomentIndices:
    """Of the layout of a `FactorGraph`. Nothing is allocated until it is used."""

    model: Layout

    @property
    def order(self) -> int:
        """That of Y."""
        return self.model.state_count + 1

    @cached_property
    def layout(self) -> Layout:
        """The model's factors, then each pair of variables that shares a factor but has none of its own."""
        model = self.model
        pairs = model.neighbour_pairs()
        present = model.only(np.flatnonzero(model.arities == 2)).scope_variables.reshape(-1, 2)
        keys = np.array([model.variable_count, 1])
        missing = pairs[~np.isin(pairs @ keys, present @ keys)]
        return model.extended(np.full(len(missing), 2), missing.ravel())

    @cached_property
    def arcs(self) -> tuple[Ints, Ints]:
        """From each coupling of `layout` to its variables, then from each wider one to its pairs."""
        layout, count = self.layout, self.layout.variable_count
        pairs, firsts, seconds = self._pairs
        pair_of = np.zeros((count, count), np.int64)
        pair_of[firsts, seconds] = pairs
        slots = layout.slots_of(np.flatnonzero(layout.arities > 2))
        later = layout.scope_offsets[layout.slot_factors[slots] + 1] - slots - 1
        slots, others = np.repeat(slots, later), ranges(slots + 1, later)
        inside = pair_of[layout.scope_variables[slots], layout.scope_variables[others]]
        parents = np.append(layout.slot_factors[count:], layout.slot_factors[slots])
        return parents, np.append(layout.scope_variables[count:], inside)

    @cached_property
    def entries(self) -> Ints:
        """For each place of Y, the entry of `layout` whose belief it is, or else ONE, ZERO or FREE."""
        layout, states = self.layout, np.arange(self.order - 1)
        entries = np.full((self.order, self.order), FREE)
        entries[:-1, :-1][layout.state_variables[:, None] == layout.state_variables] = ZERO
        entries[states, states] = entries[states, -1] = entries[-1, states] = states
        entries[-1, -1] = ONE
        pairs, firsts, seconds = self._pairs
        rows = layout.entries_of(firsts)[layout.projection(pairs, firsts)]
        columns = layout.entries_of(seconds)[layout.projection(pairs, seconds)]
        entries[rows, columns] = entries[columns, rows] = layout.entries_of(pairs)
        return entries

    @cached_property
    def known(self) -> tuple[Ints, Ints]:
        """The rows and the columns of the places of Y, on and above the diagonal, that are not free."""
        rows, columns = np.nonzero(np.triu(self.entries != FREE))
        return rows, columns

    @cached_property
    def minimal(self) -> Ints:
        """The rows of Y that make M."""
        return np.setdiff1d(np.arange(self.order), self.model.state_offsets[:-1])

    @cached_property
    def minimal_entries(self) -> Ints:
        """`entries`, for the places of M."""
        return self.entries[np.ix_(self.minimal, self.minimal)]

    @cached_property
    def expansion(self) -> Floats:
        """L, in which each first state is 1 less the variable's other states."""
        firsts, columns = self.model.state_offsets[:-1], np.arange(len(self.minimal))
        expansion = np.zeros((self.order, len(columns)))
        expansion[self.minimal, columns] = expansion[firsts, -1] = 1
        expansion[firsts[self.model.state_variables[self.minimal[:-1]]], columns[:-1]] = -1
        return expansion

    @cached_property
    def numbering(self) -> Floats:
        """B, such that Bᵀ M B holds the moments of (x, 1), where x numbers the states of each variable.

        Variables of one state are left out.
        """
        variables = self.model.state_variables[self.minimal[:-1]]
        varying, columns = np.unique(variables, return_inverse=True)
        numbering = np.zeros((len(self.minimal), len(varying) + 1))
        numbering[np.arange(len(variables)), columns] = (
            self.minimal[:-1] - self.model.state_offsets[variables]
        )
        numbering[-1, -1] = 1
        return numbering

    @property
    def _pairs(self) -> tuple[Ints, Ints, Ints]:
        """The factors of two variables, the first variable of each, and the second."""
        pairs = np.flatnonzero(self.layout.arities == 2)
        firsts, seconds = self.layout.only(pairs).scope_variables.reshape(-1, 2).T
        return pairs, firsts, seconds
