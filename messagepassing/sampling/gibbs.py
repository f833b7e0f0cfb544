"""Gibbs sampling: each variable in turn is redrawn from its distribution given all the others."""

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.kernels import Structure, kernel
from messagepassing.sampling.irreducibility import connected_by_single_changes
from messagepassing.sampling.sampler import Sampler, Sweeps, draw


class Gibbs(Sampler):
    """x_v ~ exp(β Σ_{f ∋ v} θ_f(x_f)) for v = 0, 1, … . It applies to any model.

    Each update is reversible. The sweep, with its fixed order, is invariant but not reversible.
    """

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        layout = self.graph.layout
        sweeps = Sweeps(state, betas, visits, scores)
        logs = np.empty(layout.cardinalities.max(initial=1))
        _gibbs_sweeps(self.structure, self.graph.theta, sweeps, rng, layout.selected_entries(state), logs)

    def irreducible(self, budget: Budget) -> bool | None:
        return connected_by_single_changes(self.graph, budget)


@kernel
def _gibbs_sweeps(
    structure: Structure, theta: Floats, sweeps: Sweeps, rng: Generator, selected: Ints, logs: Floats
) -> None:
    """`selected` is kept at the entry that the state selects in each factor.

    Indices are made unsigned, so that numba does not test each one for wrapping round.
    """
    state = sweeps.state
    offsets = structure.incidence_offsets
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
                uniform = rng.random()
                new = int(beta * gain > np.log(uniform / (1.0 - uniform)))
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
