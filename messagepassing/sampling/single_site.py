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
        layout = graph.layout
        offsets, slots = layout.incidence
        indices = (layout.state_offsets, offsets, layout.slot_factors[slots], layout.strides[slots])
        self._indices = tuple(array.astype(np.uint32) for array in indices)
        self._most_states = int(layout.cardinalities.max(initial=1))

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        selected = self.graph.layout.selected_entries(state).astype(np.uint32)
        logs = np.empty(self._most_states)
        _sweeps(state, betas, rng, visits, scores, self.graph.theta, *self._indices, selected, logs)

    def irreducible(self, budget: Budget) -> bool | None:
        return connected_by_single_changes(self.graph, budget)


@kernel
def _sweeps(
    state: Ints,
    betas: Floats,
    rng: Generator,
    visits: Floats,
    scores: Floats,
    theta: Floats,
    state_offsets: Indices,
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
            count, old = np.int64(state_offsets[variable + 1] - state_offsets[variable]), state[variable]
            if count == 2:
                loss = 0.0
                for slot in range(first, last):
                    entry = selected[factors[slot]]
                    loss += theta[entry] - theta[np.uint32(entry + (1 - 2 * old) * strides[slot])]
                new = old ^ (rng.random() * (1.0 + math.exp(beta * loss)) < 1.0)
            else:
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
