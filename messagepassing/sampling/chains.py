"""Marginals from several chains, with the diagnostics that say how far to trust them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.errors import InputError
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.sampling.diagnostics import autocorrelation_time, r_hat, trace_r_hat
from messagepassing.sampling.sampler import Sampler
from messagepassing.threads import on_threads

CHAINS = 4
MAX_CHAINS = 1024
MAX_R_HAT = 1.01
TOLERANCE = 0.003  # for the largest standard error of a marginal
DEFAULT_WORK = 10**9  # entries read by all chains together: a few seconds
MIN_SWEEPS = 8
LEAST_DEFAULT_SWEEPS = 64
SWEEPS_BEFORE_STOPPING = 2048
MAX_SWEEPS = 2**24
BYTES_PER_NUMBER = 64  # for each score and each count, with the diagnostics' temporaries


@dataclass(frozen=True, eq=False)
class Round:
    """A stretch of every chain. Rows are the chains' halves, in order."""

    scores: Floats  # θ(x) after each sweep
    frequencies: Floats  # of each state

    @property
    def standard_error(self) -> float:
        """The largest over all marginals, from the spread of the halves."""
        return float(self.frequencies.std(axis=0, ddof=1).max(initial=0)) / math.sqrt(len(self.frequencies))

    @property
    def r_hat(self) -> float:
        """The largest over θ(x) and every state's indicator. θ(x) alone cannot tell mirrored modes apart."""
        of_states = r_hat(self.frequencies, self.frequencies * (1 - self.frequencies), self.scores.shape[1])
        return float(of_states.max(initial=trace_r_hat(self.scores)))


def run_chains(sampler: Sampler, settings: Settings, *, chains: int = CHAINS) -> Beliefs:
    """Run rounds of doubling length, and estimate from the last: the earlier ones are the burn-in.

    It stops when R-hat ≤ 1.01 and every standard error is within the tolerance, or at `iterations` sweeps
    of each chain. Given `iterations` and no tolerance, it makes them all.
    """
    if not 1 <= chains <= MAX_CHAINS:
        raise InputError(f"the number of chains must be from 1 to {MAX_CHAINS:,}, not {chains}")
    affordable = DEFAULT_WORK // (chains * sampler.sweep_cost)
    limit = settings.iterations or int(np.clip(affordable, LEAST_DEFAULT_SWEEPS, MAX_SWEEPS))
    if not MIN_SWEEPS <= limit <= MAX_SWEEPS:
        raise InputError(f"a chain makes from {MIN_SWEEPS} to {MAX_SWEEPS:,} sweeps, not {limit:,}")
    tolerance = TOLERANCE if settings.tolerance is None and not settings.iterations else settings.tolerance
    budget = settings.budget
    numbers_per_chain = sampler.graph.layout.state_count + (settings.iterations or 0)
    if BYTES_PER_NUMBER * chains * numbers_per_chain > budget.memory:
        raise InputError(f"{chains} chains do not fit in memory: use fewer chains or iterations")

    rngs = np.random.default_rng(settings.seed).spawn(chains)
    states = _starting_states(sampler, rngs, budget)
    if not states:
        return Beliefs(Stop.TIME_LIMIT if budget.spent else Stop.CONTRADICTION, 0)
    irreducible = sampler.irreducible(budget)

    last, sweeps, stop = None, 0, Stop.ITERATION_LIMIT
    for half in _half_lengths(limit):
        try:
            budget.require(BYTES_PER_NUMBER * chains * half)
            parts = on_threads(partial(_run_halves, sampler, half), zip(states, rngs, strict=True), budget)
        except OverBudget:
            stop = Stop.TIME_LIMIT if budget.spent else stop
            break
        last = Round(*map(np.concatenate, zip(*parts, strict=True)))
        sweeps += 2 * half
        precise = last.standard_error <= (np.inf if tolerance is None else tolerance)
        may_stop = sweeps >= (limit - 1 if tolerance is None else min(SWEEPS_BEFORE_STOPPING, limit - 1))
        if may_stop and precise and last.r_hat <= MAX_R_HAT:
            stop = Stop.CONVERGED
            break
    return Beliefs(stop, 0) if last is None else _summary(last, sweeps, stop, irreducible)


def _starting_states(sampler: Sampler, rngs: list[Generator], budget: Budget) -> list[Ints]:
    """A state of positive weight for each generator, or none at all if the first search fails."""
    states: list[Ints] = []
    for rng in rngs:
        state = sampler.possible_state(rng, budget)
        if state is None and not states:
            break
        states.append(states[0].copy() if state is None else state)
    return states


def _half_lengths(sweeps: int) -> list[int]:
    """Half the length of each round. Each is as long as all before it, and together they make `sweeps`."""
    ends = [sweeps // 2]
    while ends[-1] >= 4:
        ends.append(ends[-1] // 2)
    return np.diff([0, *reversed(ends)]).tolist()


def _run_halves(
    sampler: Sampler, half: int, chain: tuple[Ints, Generator], budget: Budget
) -> tuple[Floats, Floats]:
    state, rng = chain
    visits = np.zeros((2, sampler.graph.layout.state_count))
    scores = [sampler.advance(state, np.ones(half), rng, budget, counts) for counts in visits]
    return np.array(scores), visits / half


def _summary(last: Round, sweeps: int, stop: Stop, irreducible: bool | None) -> Beliefs:
    largest_r_hat, chains = last.r_hat, len(last.scores) // 2
    if irreducible is False or (stop != Stop.TIME_LIMIT and largest_r_hat > MAX_R_HAT):
        stop = Stop.NOT_MIXED
    elif irreducible is None and stop == Stop.CONVERGED:
        stop = Stop.MIXING_UNPROVED
    details = {
        "chains": chains,
        "samples": last.scores.size,
        "r_hat": largest_r_hat,
        "autocorrelation_time": autocorrelation_time(last.scores.reshape(chains, -1)),
        "irreducible": {True: "proved", False: "refuted", None: "unproved"}[irreducible],
    }
    return Beliefs(
        stop, sweeps, last.standard_error, marginals=last.frequencies.mean(axis=0), details=details
    )
