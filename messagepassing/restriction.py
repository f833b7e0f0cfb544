"""Keep some states of each variable, and bring the factors to normal form. Indices only, no arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, outer_sums, ranges
from messagepassing.layout import Layout


@dataclass(frozen=True, eq=False)
class Restriction:
    """Old entry `sources[k]` is added to new entry `targets[k]`; the one past the end is the constant."""

    old: Layout
    new: Layout
    variables: Ints  # the old index of each new variable
    states: Ints  # the old flat index of each new state
    first_states: Ints  # the first kept state of each old variable
    sources: Ints
    targets: Ints

    def add_up(self, entries: Floats) -> Floats:
        """The new tables, followed by the constant."""
        sums = np.bincount(self.targets, entries[self.sources], self.new.entry_count + 1)
        return sums.astype(np.float64, copy=False)

    def assignment(self, restricted: Ints) -> Ints:
        """An assignment in the old terms. −1, for no state, stays."""
        flat = self.states[self.new.state_offsets[:-1] + np.maximum(restricted, 0)]
        full = self.first_states.copy()
        full[self.variables] = np.where(restricted < 0, -1, flat - self.old.state_offsets[self.variables])
        return full

    @property
    def decoder(self) -> Callable[[Ints], Ints]:
        """`assignment`, which keeps nothing alive that is as large as the tables."""
        return replace(self, sources=np.zeros(0, np.int64), targets=np.zeros(0, np.int64)).assignment

    def marginals(self, restricted: Floats) -> Floats:
        """Flat marginals in the old terms."""
        full = np.zeros(self.old.state_count)
        full[self.old.state_offsets[:-1] + self.first_states] = 1.0
        full[self.states] = restricted
        return full


def states_allowed(layout: Layout, assignment: Ints) -> Bools:
    """The states that agree with a partial assignment, in which −1 leaves a variable free."""
    chosen = assignment[layout.state_variables]
    return (chosen < 0) | (chosen == ranges(0, layout.cardinalities))


def restrict(old: Layout, kept: Bools, *, drop_fixed: bool = False) -> Restriction:
    """Restrict to the `kept` states, of which each variable needs one.

    In the new layout factor v is variable v's own table. The others follow by arity and then by scope:
    each has two or more variables, ascending, none with a single state, and no two have equal scopes.
    Variables left with one state keep their numbers, unless `drop_fixed` removes them.
    """
    kept_states = np.flatnonzero(kept)
    owners = old.state_variables[kept_states]
    counts = np.bincount(owners, minlength=old.variable_count)
    old_numbers = kept_states - old.state_offsets[owners]
    stays = counts > 1 if drop_fixed else counts > 0
    placement = _place_factors(old, counts, stays)
    sources, targets = _map_entries(old, placement, counts, old_numbers)
    variables = np.flatnonzero(stays)
    states = kept_states[stays[owners]]
    first_states = old_numbers[offsets_of(counts)[:-1]]
    return Restriction(old, placement.new, variables, states, first_states, sources, targets)


def kept_apart(merging: Restriction) -> Restriction:
    """The same restriction, but old factors on one scope of two or more variables stay separate.

    Merging those removes a loop, which changes BP's fixed points. Merging unary factors changes nothing.
    """
    merged = merging.new
    count = merged.variable_count
    owners = merging.old.entry_factors[merging.sources]
    homes = np.zeros(merging.old.factor_count, np.int64)
    homes[owners] = np.append(merged.entry_factors, -1)[merging.targets]  # −1 for a constant
    is_coupling = homes >= count
    apart = merged.only(np.append(np.arange(count), homes[is_coupling]))
    shifts = np.where(homes < 0, apart.entry_count - merged.entry_count, 0)
    shifts[is_coupling] = apart.table_offsets[count:-1] - merged.table_offsets[homes[is_coupling]]
    return replace(merging, new=apart, targets=merging.targets + shifts[owners])


class _Placement(NamedTuple):
    new: Layout
    factors: Ints  # the new factor that each old one is added to
    strides: Ints  # of each old slot in that factor, and 0 if its variable is left with one state


def _place_factors(old: Layout, counts: Ints, stays: Bools) -> _Placement:
    """Strike the variables with one state from each scope, sort it, and merge equal scopes."""
    new_numbers = np.cumsum(stays) - 1
    slots = np.flatnonzero(counts[old.scope_variables] > 1)
    keys = old.slot_factors[slots] * old.variable_count + old.scope_variables[slots]
    slots = slots[np.argsort(keys, kind="stable")]
    arities = np.bincount(old.slot_factors[slots], minlength=old.factor_count)
    new, factors = merge_scopes(counts[stays], arities, new_numbers[old.scope_variables[slots]])
    strides = np.zeros(len(old.scope_variables), np.int64)
    strides[slots] = new.strides[ranges(new.scope_offsets[factors], arities)]
    return _Placement(new, factors, strides)


def _map_entries(old: Layout, placement: _Placement, counts: Ints, states: Ints) -> tuple[Ints, Ints]:
    """The old and the new entry of each kept joint state. Variable v keeps the next `counts[v]` `states`."""
    new, factors, strides = placement
    sizes = np.append(new.sizes, 1)[factors]
    starts, first_states = offsets_of(sizes), offsets_of(counts)

    def places(table_starts: Ints, irregular: Bools, strides: Ints, states: Ints) -> Ints:
        """An entry's place is Σ stride · state. In a regular table, that counts up from 0."""
        entries, chosen = ranges(table_starts, sizes), np.flatnonzero(irregular)
        if len(chosen):
            slots = old.slots_of(chosen)
            variables = old.scope_variables[slots]
            widths = counts[variables]
            terms = strides[slots].repeat(widths) * states[ranges(first_states[variables], widths)]
            sums = outer_sums(old.arities[chosen], widths, terms)
            sums += table_starts[chosen].repeat(sizes[chosen])
            entries[ranges(starts[chosen], sizes[chosen])] = sums
        return entries

    # A table is reordered if the new strides of its remaining variables do not fall from slot to slot.
    remaining = np.flatnonzero(strides)
    owners = old.slot_factors[remaining]
    rises = (np.diff(strides[remaining]) > 0) & (np.diff(owners) == 0)
    reordered = np.zeros(old.factor_count, bool)
    reordered[owners[1:][rises]] = True
    sources = places(old.table_offsets[:-1], sizes != old.sizes, old.strides, states)
    return sources, places(new.table_offsets[factors], reordered, strides, ranges(0, counts))


def merge_scopes(cardinalities: Ints, arities: Ints, variables: Ints) -> tuple[Layout, Ints]:
    """The normal layout of ascending scopes, and each scope's factor in it (one past the end if empty)."""
    count = len(cardinalities)
    first_slots = offsets_of(arities)[:-1]
    homes = np.zeros(len(arities), np.int64)
    homes[arities == 1] = variables[first_slots[arities == 1]]
    blocks = [np.arange(count)[:, None]]
    total = count
    for arity in np.flatnonzero(np.bincount(arities)[2:]) + 2:
        rows = np.flatnonzero(arities == arity)
        scopes = variables[first_slots[rows, None] + np.arange(arity)]
        ranks = scopes[:, 0]
        for column in scopes.T[1:]:
            _, firsts, ranks = np.unique(ranks * count + column, return_index=True, return_inverse=True)
        homes[rows] = total + ranks
        blocks.append(scopes[firsts])
        total += len(firsts)
    homes[arities == 0] = total
    offsets = offsets_of(np.concatenate([np.full(len(block), block.shape[1]) for block in blocks]))
    return Layout(cardinalities, offsets, np.concatenate([block.ravel() for block in blocks])), homes
