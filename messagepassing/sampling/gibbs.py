"""Gibbs sampling: each variable in turn is redrawn from its distribution given all the others."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Floats, Indices, Ints
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.kernels import Structure, kernel, structure_of
from messagepassing.sampling.irreducibility import connected_by_single_changes
from messagepassing.sampling.sampler import Sampler, Sweeps, draw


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
        return connected_by_single_changes(self.graph, budget)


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
