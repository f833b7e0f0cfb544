"""Swendsen-Wang (1987): the auxiliary-variable method with one feature for each edge of a Potts model."""

import numpy as np
from numpy.random import Generator

from messagepassing import FactorGraph, InputError
from messagepassing.arrays import Bools, Floats, Ints, ranges
from messagepassing.kernels import find_root, kernel
from messagepassing.sampling.auxiliary import require_positive_pairs
from messagepassing.sampling.sampler import Pairs, Sampler, Sweeps, draw, record

POTTS_TOLERANCE = 1e-12  # relative to the table, for the rounding of logarithms


class SwendsenWang(Sampler):
    """For couplings θ_ij(k, l) = a(k) + b(l) + J · 1[k = l], as every binary one without zeros is.

    The feature is 1[x_i = x_j] if J > 0, and 1[x_i ≠ x_j] otherwise. Constraints tie the variables into
    clusters, and each cluster adds one shift to all its states, modulo their number, drawn according to its
    fields. Reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        require_positive_pairs(graph, "swendsen-wang")
        self._fields, self._couplings = _potts_form(graph)

    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        _cluster_sweeps(self._pairs, self._fields, self._couplings, sweeps, rng)


def _potts_form(graph: FactorGraph) -> tuple[Floats, Floats]:
    """(fields, J) with θ(x) = constant + Σ_v fields(x_v) + Σ_ij J_ij · 1[x_i = x_j]."""
    layout, theta = graph.layout, graph.theta
    ends = graph.arcs[1].reshape(-1, 2)

    def require(holds: Bools, edges: Ints) -> None:
        if not holds.all():
            first, second = ends[edges[np.argmin(holds)]]
            fault = f"the coupling of variables {first} and {second} depends on more than whether they agree"
            advice = "use auxiliary or gibbs"
            raise InputError(f"swendsen-wang needs an Ising or Potts model, but {fault}: {advice}")

    counts = layout.cardinalities[ends[:, 0]]
    require(counts == layout.cardinalities[ends[:, 1]], np.arange(len(ends)))
    starts = layout.table_offsets[layout.variable_count : -1]
    couplings = (theta[starts] + theta[starts + counts + 1] - theta[starts + 1] - theta[starts + counts]) / 2

    edges = layout.entry_factors[layout.state_count :] - layout.variable_count
    rows, columns = np.divmod(ranges(0, counts**2), counts[edges])
    rest = theta[layout.state_count :] - couplings[edges] * (rows == columns)
    corners = starts[edges] - layout.state_count
    by_row = rest[corners + rows * counts[edges]]
    by_column = rest[corners + columns] - rest[corners]
    scales = 1 + np.maximum.reduceat(np.abs(theta), starts)
    require(np.abs(rest - by_row - by_column) <= POTTS_TOLERANCE * scales[edges], edges)

    fields = graph.unary.copy()
    np.add.at(fields, layout.state_offsets[ends[edges, 0]] + rows, by_row * (columns == 0))
    np.add.at(fields, layout.state_offsets[ends[edges, 1]] + columns, by_column * (rows == 0))
    return fields, couplings


@kernel
def _cluster_sweeps(pairs: Pairs, fields: Floats, couplings: Floats, sweeps: Sweeps, rng: Generator) -> None:
    """A cluster's root is its least variable, so a pass in order meets each root before its members."""
    state, offsets = sweeps.state, pairs.state_offsets
    counts = np.diff(offsets)
    parents = np.empty_like(state)
    shifts = np.empty_like(state)
    totals = np.empty(len(fields))  # at a root's states: its cluster's fields under each shift
    for sweep, beta in enumerate(sweeps.betas):
        for variable in range(len(state)):
            parents[variable] = variable
        for edge, coupling in enumerate(couplings):
            i, j = pairs.ends[edge, 0], pairs.ends[edge, 1]
            coefficient = coupling if state[i] == state[j] else -coupling
            if rng.standard_exponential() < beta * coefficient:
                i, j = find_root(parents, i), find_root(parents, j)
                parents[max(i, j)] = min(i, j)
        for variable, count in enumerate(counts):
            root = parents[variable] = parents[parents[variable]]
            for shift in range(count):
                others = 0.0 if root == variable else totals[offsets[root] + shift]
                field = fields[offsets[variable] + (state[variable] + shift) % count]
                totals[offsets[root] + shift] = others + field
        for variable, count in enumerate(counts):
            if parents[variable] == variable:
                shifts[variable] = draw(totals[offsets[variable] :], count, beta, rng)
            state[variable] = (state[variable] + shifts[parents[variable]]) % count
        record(pairs, sweeps, sweep)
