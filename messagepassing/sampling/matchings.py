"""Perfect matchings A of a weighted bipartite graph, with p(A) ∝ exp(−Σ_u w(u, A(u))).

A state is a permutation. The graph holds one table for each u, θ_u(v) = −w(u, v), and the samplers
keep the states distinct. A sweep is n proposals.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.display import Displayed
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings, Stop
from messagepassing.kernels import Structure, kernel, subroutine
from messagepassing.model import Model
from messagepassing.sampling.chains import CHAINS, run_chains
from messagepassing.sampling.sampler import Sampler, Sweeps, record
from messagepassing.validation import MAX_LOG_MAGNITUDE, are_entries


@dataclass(frozen=True, eq=False)
class Matches(Displayed):
    """What `sample_matchings` returns. Every number is an estimate."""

    marginals: Floats | None  # [u, v]: the probability that u is matched to v; None if time ran out at once
    converged: bool
    stop: Stop
    iterations: int
    residual: float | None  # the largest standard error
    details: dict[str, object]


class MatchingSampler(Sampler):
    @classmethod
    def of(cls, costs: ArrayLike) -> MatchingSampler:
        """The sampler for the square matrix w. An infinite cost forbids a match."""
        matrix = np.asarray(costs, np.float64)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
            raise InputError(f"the costs must be a square matrix, not of shape {matrix.shape}")
        if not are_entries(-matrix, log=True).all():
            raise InputError(f"a cost must be inf or lie within ±{MAX_LOG_MAGNITUDE:g}")
        size = len(matrix)
        model = Model.from_tables([size] * size, [(np.arange(size)[:, None], -matrix)], log=True)
        return cls(FactorGraph.of(model)[0])

    def levelled(self) -> MatchingSampler:
        """The same distribution, with the least cost taken out of each row and then each column.

        Otherwise no walk reaches a column that is costly for every row, though some row must take it.
        """
        logs = self._logs
        for axis in (1, 0):
            logs = logs - np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0.0)
        return type(self)(FactorGraph(self.graph.layout, logs.ravel()))

    @property
    def _logs(self) -> Floats:
        return self.graph.theta.reshape(self.graph.layout.variable_count, -1)

    @property
    def log_state_count(self) -> float:
        return math.lgamma(len(self._logs) + 1)

    def uniform_state(self, rng: Generator) -> Ints:
        return rng.permutation(len(self._logs))

    def possible_state(self, rng: Generator, budget: Budget) -> Ints | None:
        noise = np.where(self.graph.theta > -np.inf, rng.random(len(self.graph.theta)), -np.inf)
        return self.mode(noise, rng, budget)

    def mode(self, unary: Floats, rng: Generator, budget: Budget) -> Ints | None:
        from scipy.optimize import linear_sum_assignment

        order = self.uniform_state(rng)  # so that ties fall at random
        try:
            return order[linear_sum_assignment(-unary.reshape(self._logs.shape)[:, order])[1]]
        except ValueError:  # every matching uses a forbidden match
            return None


class ChainFlipping(MatchingSampler):
    """Walk u → v with probability ∝ exp(−w(u, v)), and from v to its partner, until the walk meets itself.

    Flipping the cycle it closed is a proposal with acceptance ratio exactly 1 (Dellaert and others 2003).
    Any two matchings differ by such cycles, so the chain is irreducible even with forbidden matches.
    """

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        sweeps = Sweeps(state, betas, visits, scores)
        _flipping_sweeps(self.structure, self.graph.theta, np.argsort(state), sweeps, rng)


class Swaps(MatchingSampler):
    """Metropolis, proposing that two nodes exchange partners. They may be one node, so it is aperiodic."""

    def _sweep(self, state: Ints, betas: Floats, rng: Generator, visits: Floats, scores: Floats) -> None:
        _swapping_sweeps(self.structure, self.graph.theta, Sweeps(state, betas, visits, scores), rng)

    def irreducible(self, budget: Budget) -> bool | None:
        return bool((self._logs > -np.inf).all()) or None


PROPOSALS: dict[str, type[MatchingSampler]] = {"chain-flipping": ChainFlipping, "swap": Swaps}


def sample_matchings(
    costs: ArrayLike,
    settings: Settings | None = None,
    *,
    proposal: str = "chain-flipping",
    chains: int = CHAINS,
) -> Matches:
    """The probability of each match, given the square matrix of costs w."""
    if proposal not in PROPOSALS:
        raise InputError(f"there is no proposal {proposal} (there are {', '.join(PROPOSALS)})")
    sampler = PROPOSALS[proposal].of(costs).levelled()
    beliefs = run_chains(sampler, settings or Settings(), chains=chains)
    if beliefs.stop == Stop.CONTRADICTION:
        raise InputError("every perfect matching uses a forbidden match")
    size = sampler.graph.layout.variable_count
    marginals = None if beliefs.marginals is None else beliefs.marginals.reshape(size, size)
    details = dict(beliefs.details)
    return Matches(marginals, beliefs.converged, beliefs.stop, beliefs.iterations, beliefs.residual, details)


@subroutine
def _accumulate(logs: Floats, beta: float, totals: Floats) -> None:
    """The running sums of exp(β logs) along each row, up to a factor."""
    for u in range(len(logs)):
        peak = -np.inf
        total = 0.0
        for v in range(len(logs)):
            peak = max(peak, logs[u, v])
        for v in range(len(logs)):
            total += math.exp(beta * (logs[u, v] - peak))
            totals[u, v] = total


@kernel
def _flipping_sweeps(
    structure: Structure, theta: Floats, partners: Ints, sweeps: Sweeps, rng: Generator
) -> None:
    """`partners` is kept at the inverse of the state."""
    state = sweeps.state
    size = len(state)
    totals = np.empty((size, size))
    choices = np.empty_like(state)
    last_walks = np.full(size, -1)
    for sweep, beta in enumerate(sweeps.betas):
        if sweep == 0 or beta != sweeps.betas[sweep - 1]:
            _accumulate(theta.reshape(size, size), beta, totals)
        for walk in range(sweep * size, (sweep + 1) * size):
            u = int(rng.random() * size)
            while last_walks[u] != walk:
                last_walks[u] = walk
                choices[u] = np.searchsorted(totals[u], rng.random() * totals[u, size - 1], side="right")
                u = partners[choices[u]]
            while state[u] != choices[u]:
                v = state[u] = choices[u]
                displaced = partners[v]
                partners[v] = u
                u = displaced
        record(structure, theta, sweeps, sweep)


@kernel
def _swapping_sweeps(structure: Structure, theta: Floats, sweeps: Sweeps, rng: Generator) -> None:
    state = sweeps.state
    size = len(state)
    logs = theta.reshape(size, size)
    for sweep, beta in enumerate(sweeps.betas):
        for _ in range(size):
            a, b = int(rng.random() * size), int(rng.random() * size)
            loss = logs[a, state[a]] + logs[b, state[b]] - logs[a, state[b]] - logs[b, state[a]]
            if beta * loss <= rng.standard_exponential():
                state[a], state[b] = state[b], state[a]
        record(structure, theta, sweeps, sweep)
