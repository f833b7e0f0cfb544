"""Perfect matchings A of a weighted bipartite graph, with p(A) ∝ exp(−Σ_u w(u, A(u))).

A state is a permutation. The graph holds one table for each u, θ_u(v) = −w(u, v), and the samplers
keep the states distinct. A sweep is n proposals.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy
from numpy.random import Generator
from numpy.typing import ArrayLike

from messagepassing import Beliefs, Budget, FactorGraph, InputError, Settings, Stop
from messagepassing.arguments import real_numbers
from messagepassing.arrays import Floats, Ints
from messagepassing.display import Displayed
from messagepassing.kernels import kernel
from messagepassing.sampling.chains import CHAINS, run_chains
from messagepassing.sampling.sampler import Pairs, Sampler, Sweeps, record
from messagepassing.scopes import singletons
from messagepassing.tables import finite
from messagepassing.validation import MAX_LOG_MAGNITUDE, are_entries


@dataclass(frozen=True, eq=False)
class Matches(Beliefs, Displayed):
    """`marginals[u, v]` estimates the probability that u is matched to v. It is None if time ran out."""


class MatchingSampler(Sampler):
    @classmethod
    def of(cls, costs: ArrayLike) -> Self:
        """The sampler for the square matrix w. An infinite cost forbids a match.

        The least cost of each row and then of each column moves into the constant. Otherwise no walk
        reaches a column that is costly for every row, though some row must take it.
        """
        logs = -real_numbers(costs, "the costs")
        if logs.ndim != 2 or logs.shape[0] != logs.shape[1] or not logs.size:
            raise InputError(f"the costs must be a square matrix, not of shape {logs.shape}")
        if not are_entries(logs, log=True).all():
            raise InputError(f"a cost must be inf or lie within ±{MAX_LOG_MAGNITUDE:g}")
        row_peaks = finite(logs.max(axis=1, keepdims=True))
        column_peaks = finite((logs - row_peaks).max(axis=0))
        layout = singletons(np.full(len(logs), len(logs)), np.arange(len(logs)))
        constant = row_peaks.sum() + column_peaks.sum()
        return cls(FactorGraph(layout, (logs - row_peaks - column_peaks).ravel(), constant))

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
        order = self.uniform_state(rng)  # so that ties fall at random
        try:
            return order[scipy.optimize.linear_sum_assignment(-unary.reshape(self._logs.shape)[:, order])[1]]
        except ValueError:  # every matching uses a forbidden match
            return None


class ChainFlipping(MatchingSampler):
    """Walk u → v with probability ∝ exp(−w(u, v)), and from v to its partner, until the walk meets itself.

    Flipping the cycle it closed is a proposal with acceptance ratio exactly 1 (Dellaert and others 2003).
    Any two matchings differ by such cycles, so the chain is irreducible even with forbidden matches.
    """

    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        _flipping_sweeps(self._pairs, np.argsort(sweeps.state), sweeps, rng)


class Swaps(MatchingSampler):
    """Metropolis, proposing that two nodes exchange partners. They may be one node, so it is aperiodic."""

    def _sweep(self, sweeps: Sweeps, rng: Generator) -> None:
        _swapping_sweeps(self._pairs, sweeps, rng)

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
    sampler = PROPOSALS[proposal].of(costs)
    beliefs = run_chains(sampler, settings or Settings(), chains=chains)
    if beliefs.stop == Stop.NO_START:
        raise InputError("every perfect matching uses a forbidden match")
    marginals = None if beliefs.marginals is None else beliefs.marginals.reshape(np.shape(costs))
    return Matches(**vars(replace(beliefs, marginals=marginals)))


@kernel
def _flipping_sweeps(pairs: Pairs, partners: Ints, sweeps: Sweeps, rng: Generator) -> None:
    """`partners` is kept at the inverse of the state. Each row's largest log is 0, so no sum overflows."""
    state = sweeps.state
    size = len(state)
    totals = np.empty((size, size))  # the running sums of each row's weights
    choices = np.empty_like(state)
    last_walks = np.full(size, -1)
    for sweep, beta in enumerate(sweeps.betas):
        if sweep == 0 or beta != sweeps.betas[sweep - 1]:
            for u, logs in enumerate(pairs.theta.reshape(size, size)):
                totals[u] = np.exp(beta * logs).cumsum()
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
        record(pairs, sweeps, sweep)


@kernel
def _swapping_sweeps(pairs: Pairs, sweeps: Sweeps, rng: Generator) -> None:
    state = sweeps.state
    size = len(state)
    logs = pairs.theta.reshape(size, size)
    for sweep, beta in enumerate(sweeps.betas):
        for _ in range(size):
            a, b = int(rng.random() * size), int(rng.random() * size)
            loss = logs[a, state[a]] + logs[b, state[b]] - logs[a, state[b]] - logs[b, state[a]]
            if beta * loss <= rng.standard_exponential():
                state[a], state[b] = state[b], state[a]
        record(pairs, sweeps, sweep)
