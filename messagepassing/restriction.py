"""Keep some states of each variable, and bring the factors to normal form. Indices only, no arithmetic."""

from dataclasses import dataclass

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
    counts = np.bincount(old.state_variables[kept_states], minlength=old.variable_count)
    starts = offsets_of(counts)[:-1]
    old_states = kept_states - old.state_offsets[old.state_variables[kept_states]]
    stays = counts > int(drop_fixed)

    free_slots = np.flatnonzero(counts[old.scope_variables] > 1)
    factors = old.slot_factors[free_slots]
    variables = (np.cumsum(stays) - 1)[old.scope_variables[free_slots]]
    order = np.argsort(factors * old.variable_count + variables, kind="stable")
    arities = np.bincount(factors, minlength=old.factor_count)
    new, homes = merge_scopes(counts[stays], arities, variables[order])

    new_strides = np.zeros(len(old.scope_variables), np.int64)
    new_strides[free_slots[order]] = new.strides[ranges(new.scope_offsets[homes], arities)]
    sizes = np.append(new.sizes, 1)[homes]
    sources = ranges(old.table_offsets[:-1], sizes)
    targets = ranges(new.table_offsets[homes], sizes)

    # That copies each table as it is. Those that lose states or reorder their axes need their indices.
    differs = sizes != old.sizes
    differs[factors[new_strides[free_slots] != old.strides[free_slots]]] = True
    changed = np.flatnonzero(differs)
    slots = old.slots_of(changed)
    places = ranges(offsets_of(sizes)[changed], sizes[changed])
    slot_counts = counts[old.scope_variables[slots]]
    slots, new_states = np.repeat(slots, slot_counts), ranges(0, slot_counts)
    old_terms = old.strides[slots] * old_states[starts[old.scope_variables[slots]] + new_states]
    in_order = ranges(0, sizes[changed])
    sources[places] += outer_sums(old.arities[changed], slot_counts, old_terms) - in_order
    targets[places] += (
        outer_sums(old.arities[changed], slot_counts, new_strides[slots] * new_states) - in_order
    )
    states = kept_states[np.repeat(stays, counts)]
    return Restriction(old, new, np.flatnonzero(stays), states, old_states[starts], sources, targets)


def merge_scopes(cardinalities: Ints, arities: Ints, variables: Ints) -> tuple[Layout, Ints]:
    """The normal layout of ascending scopes, and each scope's factor in it (one past the end if empty)."""
    count, first_slots = len(cardinalities), offsets_of(arities)[:-1]
    homes = np.zeros(len(arities), np.int64)
    homes[arities == 1] = variables[first_slots[arities == 1]]
    blocks, total = [np.arange(count)[:, None]], count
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
