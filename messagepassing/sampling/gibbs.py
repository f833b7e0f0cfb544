"""Gibbs sampling: each variable in turn is redrawn from its distribution given all the others."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.kernels import kernel
from messagepassing.sampling.irreducibility import connected_by_single_changes
from messagepassing.sampling.sampler import Sampler, draw

Indices = NDArray[np.uint32]  # unsigned, so that numba does not test each one for wrapping round


class Gibbs(Sampler):
    """x_v ~ exp(β Σ_{f ∋ v} θ_f(x_f)) for v = 0, 1, … . It applies to any model.

    Each update is reversible. The sweep, with its fixed order, is invariant but not reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        self._is_ising = graph.is_binary and graph.is_pairwise
        self._arrays = _neighbourhoods(graph) if self._is_ising else _incidence(graph)

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        layout = self.graph.layout
        if self._is_ising:
            arrays = (*self._arrays, np.empty(len(state)), np.empty(2))
            _ising_sweeps(state, betas, rng, visits, scores, *arrays)
        else:
            selected = layout.selected_entries(state).astype(np.uint32)
            arrays = (*self._arrays, selected, np.empty(layout.cardinalities.max()))
            _sweeps(state, betas, rng, visits, scores, *arrays)

    def irreducible(self, budget: Budget) -> bool | None:
        return connected_by_single_changes(self.graph, budget)


def _incidence(graph: FactorGraph) -> tuple[np.ndarray, ...]:
    layout = graph.layout
    offsets, slots = layout.incidence
    indices = (offsets, layout.slot_factors[slots], layout.strides[slots])
    return graph.theta, layout.state_offsets, *(array.astype(np.uint32) for array in indices)


def _neighbourhoods(graph: FactorGraph) -> tuple[np.ndarray, ...]:
    """Each variable's slots in turn, as tables[slot, state of the neighbour, own state].

    Its own table comes first, as if it were its own neighbour; then the earlier neighbours; then the later.
    """
    layout = graph.layout
    offsets, slots = layout.incidence
    factors = layout.slot_factors[slots]
    others = layout.scope_offsets[factors] + layout.scope_offsets[factors + 1] - 1 - slots
    variables, neighbours = layout.scope_variables[slots], layout.scope_variables[others]
    entries = layout.table_offsets[factors, None, None] + np.outer(layout.strides[slots], [0, 1])[:, None, :]
    entries = entries + np.outer(layout.strides[others] * (others != slots), [0, 1])[:, :, None]
    tables = graph.theta.take(entries, mode="clip")
    tables[layout.cardinalities[variables] == 1, :, 1] = -np.inf
    middles = offsets[:-1] + np.bincount(variables[neighbours <= variables], minlength=layout.variable_count)
    return tables, *(
        array.astype(np.uint32) for array in (layout.state_offsets, offsets, middles, neighbours)
    )


@kernel
def _ising_sweeps(
    state: Ints,
    betas: Floats,
    rng: Generator,
    visits: Floats,
    scores: Floats,
    tables: Floats,
    state_offsets: Indices,
    slot_offsets: Indices,
    middles: Indices,
    neighbours: Indices,
    noise: Floats,
    settled: Floats,
) -> None:
    """The same sweep on a binary pairwise model: x_v = 1 if its log-odds exceed logistic noise.

    No branch depends on a random number, which is why `settled`, v's part of θ(x), is read by index.
    """
    for sweep in range(len(betas)):
        for variable in range(len(state)):
            uniform = rng.random()
            noise[variable] = math.log(uniform / (1.0 - uniform))
        beta, score = betas[sweep], 0.0
        for variable in range(len(state)):
            middle = np.uint64(middles[variable])
            off = on = later_gain = 0.0
            for slot in range(np.uint64(slot_offsets[variable]), middle):
                other = np.uint32(state[neighbours[slot]])
                off += tables[slot, other, 0]
                on += tables[slot, other, 1]
            for slot in range(middle, np.uint64(slot_offsets[variable + 1])):
                other = np.uint32(state[neighbours[slot]])
                later_gain += tables[slot, other, 1] - tables[slot, other, 0]
            new = np.uint32(beta * (on - off + later_gain) > noise[variable])
            state[variable] = new
            visits[state_offsets[variable] + new] += 1.0
            settled[0], settled[1] = off, on
            score += settled[new]
        scores[sweep] = score


@kernel
def _sweeps(
    state: Ints,
    betas: Floats,
    rng: Generator,
    visits: Floats,
    scores: Floats,
    theta: Floats,
    state_offsets: Ints,
    slot_offsets: Indices,
    factors: Indices,
    strides: Indices,
    selected: Indices,
    logs: Floats,
) -> None:
    """`selected` is kept at the entry that the state selects in each factor."""
    for sweep in range(len(betas)):
        beta = betas[sweep]
        for variable in range(len(state)):
            first, last = slot_offsets[variable], slot_offsets[variable + 1]
            count, old = state_offsets[variable + 1] - state_offsets[variable], state[variable]
            for k in range(count):
                logs[k] = 0.0
            for slot in range(first, last):
                entry, stride = selected[factors[slot]], strides[slot]
                for k in range(count):
                    logs[k] += theta[np.uint32(entry + (k - old) * stride)]
            new = draw(logs, count, beta, rng)
            if new != old:
                state[variable] = new
                for slot in range(first, last):
                    selected[factors[slot]] += (new - old) * strides[slot]
            visits[np.uint32(state_offsets[variable] + new)] += 1.0
        score = 0.0
        for entry in selected:
            score += theta[entry]
        scores[sweep] = score
