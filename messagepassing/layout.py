"""The flat layout of a list of factors, which every table, belief and message follows.

    variable v has the states    state_offsets[v] : state_offsets[v + 1]
    factor f has the slots       scope_offsets[f] : scope_offsets[f + 1]
    slot s holds the variable    scope_variables[s]
    factor f has the entries     table_offsets[f] : table_offsets[f + 1]

The entry that an assignment x selects in f is table_offsets[f] + Σ_s strides[s] · x[scope_variables[s]],
so the last variable of a scope varies fastest. All arrays are read-only, contiguous int64.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from messagepassing.arrays import Ints, frozen, offsets_of, outer_sums, owners_of, ranges

REMEMBERED_TERMS = 2**20  # the indices of larger sets of arcs would outweigh the tables themselves


@dataclass(frozen=True, eq=False)
class Layout:
    cardinalities: Ints
    scope_offsets: Ints
    scope_variables: Ints
    _latest_arcs: dict[tuple, tuple[Ints, Ints, Ints]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        for array in (self.cardinalities, self.scope_offsets, self.scope_variables):
            frozen(array)

    @property
    def variable_count(self) -> int:
        return len(self.cardinalities)

    @property
    def factor_count(self) -> int:
        return len(self.scope_offsets) - 1

    @property
    def state_count(self) -> int:
        return int(self.state_offsets[-1])

    @property
    def entry_count(self) -> int:
        return int(self.table_offsets[-1])

    @property
    def pairs_per_variable(self) -> float:
        """The density of the pairwise factors, which is below 3 on a planar graph."""
        return np.count_nonzero(self.arities == 2) / max(self.variable_count, 1)

    @cached_property
    def state_offsets(self) -> Ints:
        return frozen(offsets_of(self.cardinalities))

    @cached_property
    def state_variables(self) -> Ints:
        """The variable of each state."""
        return frozen(owners_of(self.cardinalities))

    @cached_property
    def arities(self) -> Ints:
        return frozen(np.diff(self.scope_offsets))

    @cached_property
    def slot_factors(self) -> Ints:
        """The factor of each slot."""
        return frozen(owners_of(self.arities))

    @cached_property
    def sizes(self) -> Ints:
        """The number of entries in each table."""
        sizes = np.ones(self.factor_count, np.int64)
        np.multiply.at(sizes, self.slot_factors, self.cardinalities[self.scope_variables])
        return frozen(sizes)

    @cached_property
    def table_offsets(self) -> Ints:
        return frozen(offsets_of(self.sizes))

    @cached_property
    def entry_factors(self) -> Ints:
        """The factor of each entry."""
        return frozen(owners_of(self.sizes))

    @cached_property
    def strides(self) -> Ints:
        """For each slot, the product of the cardinalities after it in its scope."""
        strides = np.ones(len(self.scope_variables), np.int64)
        for from_end in range(2, self.arities.max(initial=0) + 1):
            slots = self.scope_offsets[1:][self.arities >= from_end] - from_end
            strides[slots] = strides[slots + 1] * self.cardinalities[self.scope_variables[slots + 1]]
        return frozen(strides)

    @cached_property
    def incidence(self) -> tuple[Ints, Ints]:
        """(offsets, slots): variable v sits in slots[offsets[v] : offsets[v + 1]], in ascending order."""
        degrees = np.bincount(self.scope_variables, minlength=self.variable_count)
        return frozen(offsets_of(degrees)), frozen(np.argsort(self.scope_variables, kind="stable"))

    def scope(self, factor: int) -> Ints:
        return self.scope_variables[self.scope_offsets[factor] : self.scope_offsets[factor + 1]]

    def scopes(self) -> list[list[int]]:
        """Every factor's variables, as lists for loops in Python."""
        variables, ends = self.scope_variables.tolist(), self.scope_offsets.tolist()
        return [variables[start:end] for start, end in pairwise(ends)]

    def neighbour_pairs(self) -> Ints:
        """A row (u, v) with u < v for each two variables that share a factor, in ascending order."""
        slots = np.arange(len(self.scope_variables))
        later = self.scope_offsets[self.slot_factors + 1] - slots - 1
        firsts = np.repeat(self.scope_variables, later)
        seconds = self.scope_variables[ranges(slots + 1, later)]
        keys = np.sort(np.minimum(firsts, seconds) * self.variable_count + np.maximum(firsts, seconds))
        return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], self.variable_count))

    def table(self, entries: np.ndarray, factor: int) -> np.ndarray:
        """A view of one factor's part of `entries`, with an axis for each variable of its scope."""
        flat = entries[self.table_offsets[factor] : self.table_offsets[factor + 1]]
        return flat.reshape(self.cardinalities[self.scope(factor)])

    def per_variable(self, states: np.ndarray) -> tuple[np.ndarray, ...]:
        """Views of a flat array over states, one for each variable."""
        if self.variable_count and not np.ptp(self.cardinalities) and states.shape == (self.state_count,):
            return tuple(states.reshape(self.variable_count, -1))  # twice as fast
        return tuple(states[start:end] for start, end in pairwise(self.state_offsets.tolist()))

    def best_states(self, scores: np.ndarray) -> Ints:
        """For each variable, its first state with the highest of the flat scores."""
        starts = self.state_offsets[:-1]
        best = np.flatnonzero(scores == np.maximum.reduceat(scores, starts)[self.state_variables])
        return best[np.searchsorted(best, starts)] - starts

    def slots_of(self, factors: Ints) -> Ints:
        return ranges(self.scope_offsets[factors], self.arities[factors])

    def entries_of(self, factors: Ints) -> Ints:
        return ranges(self.table_offsets[factors], self.sizes[factors])

    def selected_entries(self, assignment: Ints) -> Ints:
        """The entry that a full assignment selects in each factor."""
        steps = offsets_of(self.strides * assignment[self.scope_variables])
        return self.table_offsets[:-1] + np.diff(steps[self.scope_offsets])

    def weighted_states(self, factors: Ints, weights: Ints) -> Ints:
        """Σ_s weights[s] · x_s at each of `entries_of(factors)`, with a weight for each of their slots."""
        counts = self.cardinalities[self.scope_variables[self.slots_of(factors)]]
        return outer_sums(self.arities[factors], counts, np.repeat(weights, counts) * ranges(0, counts))

    def projection(self, parents: Ints, children: Ints) -> Ints:
        """For each of `entries_of(parents)`, the place in `entries_of(children)` that agrees with it.

        These are the consistency constraints Σ_{x_p ~ x_c} b_p(x_p) = b_c(x_c), one row per place.
        Raises ValueError unless each child's scope lies inside its parent's.
        """

        def arc_and_variable(factors: Ints) -> Ints:
            variables = self.scope_variables[self.slots_of(factors)]
            return owners_of(self.arities[factors]) * self.variable_count + variables

        available, wanted = arc_and_variable(parents), arc_and_variable(children)
        order = np.argsort(available, kind="stable")
        found = np.searchsorted(available, wanted, sorter=order)
        if (found == len(order)).any() or (available[order[found]] != wanted).any():
            raise ValueError("a child's scope is not inside its parent's")
        weights = np.zeros(len(available), np.int64)
        weights[order[found]] = self.strides[self.slots_of(children)]
        starts = offsets_of(self.sizes[children])[:-1]
        return np.repeat(starts, self.sizes[parents]) + self.weighted_states(parents, weights)

    def arc_entries(self, parents: Ints, children: Ints) -> tuple[Ints, Ints, Ints]:
        """`entries_of(parents)`, `entries_of(children)` and the projection. The latest are remembered."""
        key = parents.tobytes(), children.tobytes()
        found = self._latest_arcs.get(key)
        if found is None:
            places = frozen(self.projection(parents, children))
            found = frozen(self.entries_of(parents)), frozen(self.entries_of(children)), places
            self._latest_arcs.clear()
            if len(places) <= REMEMBERED_TERMS:
                self._latest_arcs[key] = found
        return found

    def only(self, factors: Ints) -> "Layout":
        """The layout of these factors alone, on the same variables."""
        variables = self.scope_variables[self.slots_of(factors)]
        return Layout(self.cardinalities, offsets_of(self.arities[factors]), variables)

    def extended(self, arities: Ints, variables: Ints) -> "Layout":
        """This layout followed by more factors."""
        offsets = offsets_of(np.concatenate([self.arities, arities]))
        return Layout(self.cardinalities, offsets, np.concatenate([self.scope_variables, variables]))
