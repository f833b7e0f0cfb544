"""Auxiliary-variable samplers for pairwise models: draw which edges hold as constraints, then obey them.

A feature with coefficient b > 0 has the auxiliary variable u ~ Uniform[0, exp(b · feature)]. All that matters
is whether u > 1, which makes the feature a constraint. That has probability 1 − exp(−b) where the feature is
active, and 0 where it is not. Given u, x follows the variables' own tables, subject to the constraints.
"""

from typing import NoReturn

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Bools, Floats, Ints, ranges
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.kernels import find_root, kernel
from messagepassing.sampling.sampler import Sampler, draw

POTTS_TOLERANCE = 1e-12  # relative to the table, for the rounding of logarithms


class Auxiliary(Sampler):
    """One feature 1[x_i = k, x_j = l] for each entry, with coefficient θ_ij(k, l) − min θ_ij.

    A constraint freezes both its variables, and the rest are redrawn independently. Reversible.
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        self._ends = _edges(graph, "auxiliary")
        layout = graph.layout
        self._tables = layout.table_offsets[layout.variable_count : -1]
        self._floors = np.minimum.reduceat(graph.theta, self._tables)

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        layout = self.graph.layout
        model = (self.graph.theta, layout.state_offsets, self._ends, self._tables, self._floors)
        buffers = (np.zeros(len(state), bool), np.empty(layout.cardinalities.max(initial=1)))
        _freezing_sweeps(state, betas, rng, visits, scores, *model, *buffers)


class SwendsenWang(Sampler):
    """One feature for each edge of a Potts model, θ_ij(k, l) = a(k) + b(l) + J · 1[k = l]. Reversible.

    The feature is 1[x_i = x_j] if J > 0, and 1[x_i ≠ x_j] otherwise. Constraints tie the variables into
    clusters, and each cluster adds one shift to all its states, modulo their number, drawn according to its
    fields. Every binary pairwise model without zeros has this form (Swendsen and Wang 1987).
    """

    def __init__(self, graph: FactorGraph) -> None:
        super().__init__(graph)
        self._ends = _edges(graph, "swendsen-wang")
        self._fields, self._couplings = _potts_form(graph, self._ends)

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        model = (self._fields, self.graph.layout.state_offsets, self._ends, self._couplings)
        buffers = (np.empty_like(state), np.empty_like(state), np.empty_like(self._fields))
        _cluster_sweeps(state, betas, rng, visits, scores, *model, *buffers)


def _edges(graph: FactorGraph, name: str) -> Ints:
    """The two variables of each coupling."""
    layout = graph.layout
    for factor in np.flatnonzero(layout.arities > 2)[:1]:
        _refuse(
            f"{name} needs a pairwise model, but one factor joins variables {layout.scope(factor).tolist()}"
        )
    for entry in np.flatnonzero(graph.theta[layout.state_count :] == -np.inf)[:1]:
        first, second = layout.scope(layout.entry_factors[layout.state_count + entry])
        _refuse(f"{name} needs positive couplings, but that of variables {first} and {second} has a zero")
    return graph.arcs[1].reshape(-1, 2)


def _refuse(reason: str, others: str = "gibbs") -> NoReturn:
    raise InputError(f"{reason}: use {others}")


def _potts_form(graph: FactorGraph, ends: Ints) -> tuple[Floats, Floats]:
    """(fields, J) with θ(x) = constant + Σ_v fields(x_v) + Σ_ij J_ij · 1[x_i = x_j]."""
    layout, theta = graph.layout, graph.theta

    def require(holds: Bools, edges: Ints) -> None:
        for first, second in ends[edges[~holds][:1]]:
            reason = f"the coupling of variables {first} and {second} depends on more than whether they agree"
            _refuse(f"swendsen-wang needs an Ising or Potts model, but {reason}", "auxiliary or gibbs")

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
def _freezing_sweeps(
    state: Ints,
    betas: Floats,
    rng: Generator,
    visits: Floats,
    scores: Floats,
    theta: Floats,
    offsets: Ints,
    ends: Ints,
    tables: Ints,
    floors: Floats,
    frozen: Bools,
    logs: Floats,
) -> None:
    for sweep in range(len(betas)):
        for edge in range(len(ends)):
            i, j = ends[edge, 0], ends[edge, 1]
            entry = tables[edge] + state[i] * (offsets[j + 1] - offsets[j]) + state[j]
            if rng.standard_exponential() < betas[sweep] * (theta[entry] - floors[edge]):
                frozen[i] = frozen[j] = True
        score = 0.0
        for variable in range(len(state)):
            first, count = offsets[variable], offsets[variable + 1] - offsets[variable]
            if not frozen[variable]:
                for k in range(count):
                    logs[k] = theta[first + k]
                state[variable] = draw(logs, count, betas[sweep], rng)
            frozen[variable] = False
            visits[first + state[variable]] += 1.0
            score += theta[first + state[variable]]
        for edge in range(len(ends)):
            i, j = ends[edge, 0], ends[edge, 1]
            score += theta[tables[edge] + state[i] * (offsets[j + 1] - offsets[j]) + state[j]]
        scores[sweep] = score


@kernel
def _cluster_sweeps(
    state: Ints,
    betas: Floats,
    rng: Generator,
    visits: Floats,
    scores: Floats,
    fields: Floats,
    offsets: Ints,
    ends: Ints,
    couplings: Floats,
    parents: Ints,
    shifts: Ints,
    totals: Floats,
) -> None:
    """A cluster's root is its least variable, so a pass in order meets each root before its members."""
    for sweep in range(len(betas)):
        for variable in range(len(state)):
            parents[variable] = variable
        for edge in range(len(ends)):
            i, j = ends[edge, 0], ends[edge, 1]
            coefficient = couplings[edge] if state[i] == state[j] else -couplings[edge]
            if rng.standard_exponential() < betas[sweep] * coefficient:
                i, j = find_root(parents, i), find_root(parents, j)
                parents[max(i, j)] = min(i, j)
        for variable in range(len(state)):
            root = parents[variable] = parents[parents[variable]]
            first, count = offsets[variable], offsets[variable + 1] - offsets[variable]
            for shift in range(count):
                others = 0.0 if root == variable else totals[offsets[root] + shift]
                totals[offsets[root] + shift] = others + fields[first + (state[variable] + shift) % count]
        score = 0.0
        for variable in range(len(state)):
            first, count = offsets[variable], offsets[variable + 1] - offsets[variable]
            if parents[variable] == variable:
                shifts[variable] = draw(totals[first:], count, betas[sweep], rng)
            state[variable] = (state[variable] + shifts[parents[variable]]) % count
            visits[first + state[variable]] += 1.0
            score += fields[first + state[variable]]
        for edge in range(len(ends)):
            score += couplings[edge] * (state[ends[edge, 0]] == state[ends[edge, 1]])
        scores[sweep] = score
