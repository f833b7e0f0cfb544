"""What every sampler is: a Markov kernel that leaves p_β(x) ∝ exp(β θ(x)) invariant, for any β > 0."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.random import Generator

from messagepassing import marginalmap, maxproduct
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.kernels import subroutine

WORK_PER_CALL = 5 * 10**6  # entries read between two looks at the budget


class Sampler(ABC):
    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph

    @abstractmethod
    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        """After the sweep at each β, count the states in `visits`, and put θ(x) − constant in `scores`."""

    def advance(
        self,
        state: Ints,
        betas: Floats,
        rng: Generator,
        budget: Budget | None = None,
        visits: Floats | None = None,
    ) -> Floats:
        """Move a state of positive weight in place, by one sweep for each β, and return θ(x) after each.

        After each sweep 1 is added to `visits` at the flat state of every variable.
        Raises OverBudget if the budget runs out.
        """
        scores = np.empty(len(betas))
        visits = np.zeros(self.graph.layout.state_count) if visits is None else visits
        stride = max(1, WORK_PER_CALL // self.sweep_cost)
        for start in range(0, len(betas), stride):
            if budget:
                budget.require()
            self._sweep(state, betas[start : start + stride], rng, visits, scores[start : start + stride])
        return scores + self.graph.constant

    @cached_property
    def sweep_cost(self) -> int:
        """About how many entries a sweep reads."""
        layout = self.graph.layout
        return 10 + int(layout.cardinalities[layout.scope_variables].sum())

    @property
    def log_state_count(self) -> float:
        """ln Z at β = 0."""
        return math.fsum(np.log(self.graph.layout.cardinalities))

    def uniform_state(self, rng: Generator) -> Ints:
        """An exact sample at β = 0."""
        return rng.integers(self.graph.layout.cardinalities)

    def possible_state(self, rng: Generator, budget: Budget) -> Ints | None:
        """A state of positive weight, drawn widely so that chains start apart. None if none was found."""
        graph = self.graph
        state = self.uniform_state(rng)
        if graph.score(state) > -np.inf:
            return state
        if not budget.spent:
            state = marginalmap.feasible_point(graph, rng, budget)
        if graph.score(state) == -np.inf and not budget.spent:
            state = maxproduct.decode(graph, budget)
        return state if graph.score(state) > -np.inf else None

    def irreducible(self, budget: Budget) -> bool | None:
        """Whether every state of positive weight can reach every other. None if that is not known."""
        return True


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
