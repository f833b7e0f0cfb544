"""The auxiliary-variable sampler for pairwise models: draw which edges hold as constraints, then obey them.

A feature with coefficient b > 0 has the auxiliary variable u ~ Uniform[0, exp(b · feature)]. All that matters
is whether u > 1, which makes the feature a constraint. That has probability 1 − exp(−b) where the feature is
active, and 0 where it is not. Given u, x follows the variables' own tables, subject to the constraints.
"""

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.kernels import Structure, kernel
from messagepassing.sampling.sampler import Sampler, Sweeps, draw, record, selected_entry
from messagepassing.tables import minima


class Auxiliary(Sampler):
    """One feature 1[x_i = k, x_j = l] for each entry, with coefficient θ_ij(k, l) − min θ_ij.

    A constraint freezes both its variables, and the rest are redrawn independently. Reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        require_positive_pairs(graph, "auxiliary")
        self._floors = minima(graph.layout, graph.theta)

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        sweeps = Sweeps(state, betas, visits, scores)
        _freezing_sweeps(self.structure, self.graph.theta, self._floors, sweeps, rng)


def require_positive_pairs(graph: FactorGraph, name: str) -> None:
    layout = graph.layout
    if not graph.is_pairwise:
        scope = layout.scope(int(np.argmax(layout.arities > 2))).tolist()
        raise InputError(f"{name} needs a pairwise model, but one factor joins variables {scope}: use gibbs")
    is_zero = graph.theta[layout.state_count :] == -np.inf
    if is_zero.any():
        first, second = layout.scope(layout.entry_factors[layout.state_count + np.argmax(is_zero)])
        fault = f"that of variables {first} and {second} has a zero"
        raise InputError(f"{name} needs positive couplings, but {fault}: use gibbs")


@kernel
def _freezing_sweeps(
    structure: Structure, theta: Floats, floors: Floats, sweeps: Sweeps, rng: Generator
) -> None:
    state = sweeps.state
    frozen = np.zeros(len(state), np.bool_)
    logs = np.empty(structure.state_offsets[-1])
    for sweep, beta in enumerate(sweeps.betas):
        for edge in range(len(state), len(floors)):
            coefficient = theta[selected_entry(structure, state, edge)] - floors[edge]
            if rng.standard_exponential() < beta * coefficient:
                slot = structure.scope_offsets[edge]
                frozen[structure.scope_variables[slot]] = True
                frozen[structure.scope_variables[slot + 1]] = True
        for variable, count in enumerate(structure.cardinalities):
            if not frozen[variable]:
                for k in range(count):
                    logs[k] = theta[structure.state_offsets[variable] + k]
                state[variable] = draw(logs, count, beta, rng)
            frozen[variable] = False
        record(structure, theta, sweeps, sweep)
