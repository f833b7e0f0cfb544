"""The auxiliary-variable sampler for pairwise models: draw which edges hold as constraints, then obey them.

A feature with coefficient b > 0 has the auxiliary variable u ~ Uniform[0, exp(b · feature)]. All that matters
is whether u > 1, which makes the feature a constraint. That has probability 1 − exp(−b) where the feature is
active, and 0 where it is not. Given u, x follows the variables' own tables, subject to the constraints.
"""

import numpy as np
from numpy.random import Generator

from messagepassing import FactorGraph, InputError
from messagepassing.arrays import Floats
from messagepassing.kernels import kernel
from messagepassing.sampling.sampler import Pairs, Sampler, Sweeps, draw, edge_score, record
from messagepassing.tables import minima


class Auxiliary(Sampler):
    """One feature 1[x_i = k, x_j = l] for each entry, with coefficient θ_ij(k, l) − min θ_ij.

    A constraint freezes both its variables, and the rest are redrawn independently. Reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        require_positive_pairs(graph, "auxiliary")
        self._floors = minima(graph.layout, graph.theta)[graph.layout.variable_count :]

    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        _freezing_sweeps(self._pairs, self._floors, sweeps, rng)


def require_positive_pairs(graph: FactorGraph, name: str) -> None:
    """The refusals name no variable, since it could be a structured factor's helper."""
    if not graph.is_pairwise:
        raise InputError(f"{name} needs a pairwise model, but a factor joins more variables: use gibbs")
    if (graph.theta[graph.layout.state_count :] == -np.inf).any():
        raise InputError(f"{name} needs positive couplings, but one has a zero: use gibbs")


@kernel
def _freezing_sweeps(pairs: Pairs, floors: Floats, sweeps: Sweeps, rng: Generator) -> None:
    state, offsets = sweeps.state, pairs.state_offsets
    frozen = np.zeros(len(state), np.bool_)
    logs = np.empty(offsets[-1])
    for sweep, beta in enumerate(sweeps.betas):
        for edge in range(len(floors)):
            if rng.standard_exponential() < beta * (edge_score(pairs, state, edge) - floors[edge]):
                frozen[pairs.ends[edge, 0]] = frozen[pairs.ends[edge, 1]] = True
        for variable in range(len(state)):
            if not frozen[variable]:
                count = offsets[variable + 1] - offsets[variable]
                for k in range(count):
                    logs[k] = pairs.theta[offsets[variable] + k]
                state[variable] = draw(logs, count, beta, rng)
            frozen[variable] = False
        record(pairs, sweeps, sweep)
