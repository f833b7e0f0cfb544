"""Gibbs sampling: each variable in turn is redrawn from its distribution given all the others."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Bools, Floats, Indices, Ints
from messagepassing.connectivity import components
from messagepassing.kernels import Structure, kernel, structure_of
from messagepassing.sampling.sampler import Sampler, Sweeps, draw

MAX_GROUP_ASSIGNMENTS = 2**16  # that are enumerated to test irreducibility


class Neighbours(NamedTuple):
    """A binary pairwise model. The places of v are its own table, then earlier and later neighbours."""

    tables: Floats  # [place, state of the neighbour, state of v]
    state_offsets: Indices
    offsets: Indices  # of each variable's places
    middles: Indices  # the place of its first later neighbour
    variables: Indices  # the neighbour at each place


class Gibbs(Sampler):
    """x_v ~ exp(β Σ_{f ∋ v} θ_f(x_f)) for v = 0, 1, … . It applies to any model.

    Each update is reversible. The sweep, with its fixed order, is invariant but not reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        self._neighbours = _neighbours(graph) if graph.is_binary and graph.is_pairwise else None

    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        if self._neighbours:
            _ising_sweeps(self._neighbours, sweeps, rng)
        else:
            layout = self.graph.layout
            selected = layout.selected_entries(sweeps.state)
            _gibbs_sweeps(structure_of(layout), self.graph.theta, selected, sweeps, rng)

    def irreducible(self, budget: Budget) -> bool | None:
        """Whether changes of one variable at a time connect a feasible graph's assignments. None if unknown.

        Only couplings with zeros matter, and they tie the variables into independent groups. A group is
        connected if each variable has a safe state, which it can move to whatever the others are: then all
        assignments lead to the one made of safe states. Other groups are enumerated, where they are small.
        """
        graph, _ = self.graph.restricted(self.graph.unary > -np.inf)
        layout = graph.layout
        constraints = np.unique(layout.entry_factors[graph.theta == -np.inf])
        if not len(constraints):
            return True
        if budget.spent:
            return None
        has_safe_state = np.logical_or.reduceat(_safe_states(graph, constraints), layout.state_offsets[:-1])
        slots = layout.slots_of(constraints)
        groups = components(layout.scope_variables[slots], layout.slot_factors[slots], layout.factor_count)
        variable_groups = groups[: layout.variable_count]
        log_sizes = np.bincount(variable_groups, np.log2(layout.cardinalities))
        doubtful = np.unique(variable_groups[~has_safe_state])
        small = doubtful[log_sizes[doubtful] <= np.log2(MAX_GROUP_ASSIGNMENTS)]
        for group in small:
            if budget.spent:
                return None
            members = np.flatnonzero(groups == group)
            if not _is_connected(_possible_assignments(graph, members)):
                return False
        return True if len(small) == len(doubtful) else None


def _neighbours(graph: FactorGraph) -> Neighbours:
    layout = graph.layout
    offsets, slots = layout.incidence
    factors = layout.slot_factors[slots]
    firsts, lasts = layout.scope_offsets[factors], layout.scope_offsets[factors + 1] - 1
    others = np.where(slots == firsts, lasts, firsts)
    owners, variables = layout.scope_variables[slots], layout.scope_variables[others]
    rows = layout.table_offsets[factors, None] + np.outer(layout.strides[others] * (others != slots), [0, 1])
    tables = graph.theta.take(np.dstack([rows, rows + layout.strides[slots, None]]), mode="clip")
    tables[layout.cardinalities[owners] == 1, :, 1] = -np.inf
    middles = offsets[:-1] + np.bincount(owners[variables <= owners])
    indices = layout.state_offsets, offsets, middles, variables
    return Neighbours(tables, *(array.astype(np.uint32) for array in indices))


@kernel
def _ising_sweeps(neighbours: Neighbours, sweeps: Sweeps, rng: Generator) -> None:
    """x_v = 1 if its log-odds exceed logistic noise. A factor is scored at its last variable."""
    state, tables = sweeps.state, neighbours.tables
    for sweep, beta in enumerate(sweeps.betas):
        score = 0.0
        noise = rng.logistic(size=len(state))  # drawn ahead, so that no call interrupts the updates
        for variable in range(len(state)):
            off = on = later_gain = 0.0
            for place in range(neighbours.offsets[variable], neighbours.middles[variable]):
                other = np.uint32(state[neighbours.variables[place]])
                off += tables[place, other, 0]
                on += tables[place, other, 1]
            for place in range(neighbours.middles[variable], neighbours.offsets[variable + 1]):
                other = np.uint32(state[neighbours.variables[place]])
                later_gain += tables[place, other, 1] - tables[place, other, 0]
            new = np.uint32(beta * (on - off + later_gain) > noise[variable])
            state[variable] = new
            sweeps.visits[neighbours.state_offsets[variable] + new] += 1.0
            score += (off, on)[new]
        sweeps.scores[sweep] = score


@kernel
def _gibbs_sweeps(
    structure: Structure, theta: Floats, selected: Ints, sweeps: Sweeps, rng: Generator
) -> None:
    """`selected` is kept at the entry that the state selects in each factor.

    Indices are made unsigned, so that numba does not test each one for wrapping round.
    """
    state = sweeps.state
    offsets = structure.incidence_offsets
    logs = np.empty(structure.state_offsets[-1])
    for sweep, beta in enumerate(sweeps.betas):
        for variable in range(len(state)):
            count = structure.cardinalities[variable]
            old = state[variable]
            places = range(np.uint64(offsets[variable]), np.uint64(offsets[variable + 1]))
            if count == 2:  # the log-odds against logistic noise, which is quicker than `draw`
                gain = 0.0
                for place in places:
                    slot = np.uint64(structure.incident_slots[place])
                    stride = structure.strides[slot]
                    first = selected[np.uint64(structure.slot_factors[slot])] - old * stride
                    gain += theta[np.uint64(first + stride)] - theta[np.uint64(first)]
                new = int(beta * gain > rng.logistic())
            else:
                for k in range(count):
                    logs[k] = 0.0
                for place in places:
                    slot = np.uint64(structure.incident_slots[place])
                    stride = structure.strides[slot]
                    first = selected[np.uint64(structure.slot_factors[slot])] - old * stride
                    for k in range(count):
                        logs[k] += theta[np.uint64(first + k * stride)]
                new = draw(logs, count, beta, rng)
            if new != old:
                state[variable] = new
                for place in places:
                    slot = np.uint64(structure.incident_slots[place])
                    selected[np.uint64(structure.slot_factors[slot])] += (new - old) * structure.strides[slot]
            sweeps.visits[np.uint64(structure.state_offsets[variable] + new)] += 1.0
        score = 0.0
        for entry in selected:
            score += theta[np.uint64(entry)]
        sweeps.scores[sweep] = score


def _safe_states(graph: FactorGraph, constraints: Ints) -> Bools:
    """A state is unsafe if moving its variable to it can turn some non-zero entry into a zero."""
    layout = graph.layout
    safe = np.ones(layout.state_count, bool)
    for position in range(layout.arities[constraints].max()):
        entries = layout.entries_of(constraints[layout.arities[constraints] > position])
        factors, is_zero = layout.entry_factors[entries], graph.theta[entries] == -np.inf
        slots = layout.scope_offsets[factors] + position
        variables, strides = layout.scope_variables[slots], layout.strides[slots]
        states = (entries - layout.table_offsets[factors]) // strides % layout.cardinalities[variables]
        lines = entries - states * strides
        line_is_used = np.zeros(layout.entry_count, bool)
        line_is_used[lines[~is_zero]] = True
        safe[(layout.state_offsets[variables] + states)[is_zero & line_is_used[lines]]] = False
    return safe


def _possible_assignments(graph: FactorGraph, factors: Ints) -> Bools:
    """Which assignments the factors allow, with an axis for each variable whose own table is among them."""
    layout = graph.layout
    variables = factors[factors < layout.variable_count]
    possible = np.ones(layout.cardinalities[variables], bool)
    for factor in factors:
        shape = np.where(np.isin(variables, layout.scope(factor)), possible.shape, 1)
        possible &= (layout.table(graph.theta, factor) > -np.inf).reshape(shape)
    return possible


def _is_connected(possible: Bools) -> bool:
    """Link each possible assignment to the first possible one on its line along each axis."""
    count = int(possible.sum())
    numbers = np.full(possible.shape, count)
    numbers[possible] = np.arange(count)
    least = [numbers.min(axis=axis, keepdims=True) for axis in range(possible.ndim)]
    firsts = np.concatenate([np.broadcast_to(line, possible.shape)[possible] for line in least])
    return not components(np.tile(np.arange(count), possible.ndim), firsts, count).any()
