"""What every sampler is: a Markov kernel that leaves p_β(x) ∝ exp(β θ(x)) invariant, for any β > 0."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from messagepassing import Budget, FactorGraph, marginalmap, maxproduct
from messagepassing.arrays import Floats, Indices, Ints
from messagepassing.budget import STEPS_PER_CALL
from messagepassing.kernels import subroutine

Chain = tuple[Ints, Generator]  # a state, and the randomness that moves it


class Sweeps(NamedTuple):
    """A stretch of a chain: `state` moves by a sweep at each β, and where each sweep ends is recorded."""

    state: Ints
    betas: Floats
    visits: Floats  # gains 1 at the flat state of every variable
    scores: Floats  # θ(x)


class Pairs(NamedTuple):
    """The couplings of a pairwise model. Edge e selects the entry starts[e] + widths[e] · x_i + x_j."""

    theta: Floats
    state_offsets: Indices
    ends: Indices  # a row (i, j) for each edge
    starts: Indices
    widths: Indices


class Sampler(ABC):
    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph

    @abstractmethod
    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        """Run the kernel. Its scores leave out the graph's constant."""

    def advance(self, state: Ints, betas: Floats, rng: Generator, budget: Budget | None = None) -> Sweeps:
        """Move a state of positive weight in place, by one sweep for each β. It may raise OverBudget."""
        visits = np.zeros(self.graph.layout.state_count)
        scores = np.empty(len(betas))
        stride = max(1, STEPS_PER_CALL // self.sweep_cost)
        for start in range(0, len(betas), stride):
            if budget:
                budget.require()
            part = slice(start, start + stride)
            self._sweep(Sweeps(state, betas[part], visits, scores[part]), rng)
        return Sweeps(state, betas, visits, scores + self.graph.constant)

    @cached_property
    def _pairs(self) -> Pairs:
        layout, ends = self.graph.layout, self.graph.arcs[1].reshape(-1, 2)
        starts = layout.table_offsets[layout.variable_count : -1]
        indices = layout.state_offsets, ends, starts, layout.cardinalities[ends[:, 1]]
        return Pairs(self.graph.theta, *(array.astype(np.uint32) for array in indices))

    @cached_property
    def sweep_cost(self) -> int:
        """About how many entries a sweep reads. Drawing among states costs as much as four entries each."""
        layout = self.graph.layout
        return 10 + 4 * layout.state_count + int(layout.cardinalities[layout.scope_variables].sum())

    @property
    def log_state_count(self) -> float:
        """ln Z at β = 0."""
        return math.fsum(np.log(self.graph.layout.cardinalities))

    def uniform_state(self, rng: Generator) -> Ints:
        """An exact sample at β = 0."""
        return rng.integers(self.graph.layout.cardinalities)

    def possible_state(self, rng: Generator, budget: Budget) -> Ints | None:
        """A state of positive weight, drawn widely so that chains start apart. None if none was found."""
        state = self.uniform_state(rng)
        if self.graph.score(state) == -np.inf and not budget.spent:
            state = marginalmap.feasible_point(self.graph, rng, budget)
        if self.graph.score(state) > -np.inf:
            return state
        return None if budget.spent else self.mode(self.graph.unary, rng, budget)

    def mode(self, unary: Floats, rng: Generator, budget: Budget) -> Ints | None:
        """A state that scores well with these tables for the variables' own. None if it has weight zero."""
        theta = np.append(unary, self.graph.theta[len(unary) :])
        state = maxproduct.decode(FactorGraph(self.graph.layout, theta), budget, int(rng.integers(2**32)))
        return state if self.graph.score(state) > -np.inf else None

    def irreducible(self, budget: Budget) -> bool | None:
        """Whether every state of positive weight can reach every other. None if that is not known."""
        return True


@subroutine
def edge_score(pairs: Pairs, state: Ints, edge: int) -> float:
    i, j = pairs.ends[edge, 0], pairs.ends[edge, 1]
    return pairs.theta[np.uint64(pairs.starts[edge] + pairs.widths[edge] * state[i] + state[j])]


@subroutine
def record(pairs: Pairs, sweeps: Sweeps, sweep: int) -> None:
    """Note the visits and the score of the state in which this sweep ended."""
    score = 0.0
    for variable in range(len(sweeps.state)):
        flat = np.uint64(pairs.state_offsets[variable] + sweeps.state[variable])
        sweeps.visits[flat] += 1.0
        score += pairs.theta[flat]
    for edge in range(len(pairs.ends)):
        score += edge_score(pairs, sweeps.state, edge)
    sweeps.scores[sweep] = score


@subroutine
def draw(logs: Floats, count: int, beta: float, rng: Generator) -> int:
    """An index k < count, with probability ∝ exp(β logs[k]). It overwrites `logs`."""
    peak = -np.inf
    for k in range(count):
        peak = max(peak, logs[k])
    total = 0.0
    for k in range(count):
        total += math.exp(beta * (logs[k] - peak))
        logs[k] = total
    point = rng.random() * total
    chosen = 0
    for k in range(count - 1):
        chosen += logs[k] <= point
    return chosen
