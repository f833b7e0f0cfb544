"""Marginals from several chains, with diagnostics, which can refute mixing but never prove it.

Runs from random starts can all fall into the mode with the widest basin, and then agree on a wrong answer.
So scouts start in modes of positive weight that are opposed to the estimate, to see whether it missed one.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import numpy as np
from numpy.random import Generator

from messagepassing import Beliefs, Budget, InputError, OverBudget, Settings, Stop
from messagepassing.arrays import Floats, Ints
from messagepassing.sampling.sampler import Chain, Sampler
from messagepassing.threads import on_threads

CHAINS = 4
MAX_CHAINS = 1024
MAX_R_HAT = 1.01
TOLERANCE = 0.003  # for the largest standard error of a marginal
LOOSEST_TOLERANCE = 0.025  # the same, where only `iterations` is given
DEFAULT_WORK = 10**9  # entries read by all chains together: a few seconds
DEFAULT_SWEEPS = (64, 2**20)  # the least and the most
MIN_SWEEPS = 8
SCOUTS = (8, 64)  # the least and the most
FIRST_SCOUT_SWEEPS = 16
SCOUT_REACH = 0.02  # a scout has returned within this of every marginal, plus 2 deviations of a half chain
FORCE = 1e9  # in nats
PULLS = (FORCE, 0.1, 30.0, 4.0)  # from one that overrides the model to one that only breaks its ties
RARE = 0.01  # states below this probability are about equally likely aims
SWEEPS_BEFORE_STOPPING = 2048
MAX_SWEEPS = 2**24
BYTES_PER_NUMBER = 64  # for each score and each count, with the diagnostics' temporaries
ROUNDING = 1e-12  # relative differences in a trace below this are not variation


@dataclass(frozen=True, eq=False)
class Round:
    """A stretch of every chain. Rows are the chains' halves, in order."""

    scores: Floats  # θ(x) after each sweep
    frequencies: Floats  # of each state

    @property
    def marginals(self) -> Floats:
        return self.frequencies.mean(axis=0)

    @property
    def standard_error(self) -> float:
        """The largest over all marginals, from the halves' spread, but at least that of independent draws."""
        of_halves = self.frequencies.var(axis=0, ddof=1) / len(self.frequencies)
        independent = self.marginals * (1 - self.marginals) / self.scores.size
        return math.sqrt(np.maximum(of_halves, independent).max(initial=0))

    def r_hat(self, stray: Floats | None = None) -> float:
        """The largest over θ(x) and every state's indicator. θ(x) alone cannot tell mirrored modes apart."""
        runs = self.frequencies if stray is None else np.vstack([self.frequencies, stray])
        of_states = r_hat(runs, runs * (1 - runs), self.scores.shape[1])
        return float(of_states.max(initial=trace_r_hat(self.scores)))


def run_chains(sampler: Sampler, settings: Settings, *, chains: int = CHAINS) -> Beliefs:
    """Run rounds of doubling length, and estimate from the last: the earlier ones are the burn-in.

    The chains have mixed if R-hat ≤ 1.01 and every scout returns to their estimate. They stop once they
    have mixed and every standard error is within the tolerance, or at `iterations` sweeps of each. Given
    `iterations` and no tolerance, they make them all.
    """
    if not 1 <= chains <= MAX_CHAINS:
        raise InputError(f"the number of chains must be from 1 to {MAX_CHAINS:,}, not {chains}")
    affordable = DEFAULT_WORK // (chains * sampler.sweep_cost)
    limit = settings.iterations or int(np.clip(affordable, *DEFAULT_SWEEPS))
    if not MIN_SWEEPS <= limit <= MAX_SWEEPS:
        raise InputError(f"a chain makes from {MIN_SWEEPS} to {MAX_SWEEPS:,} sweeps, not {limit:,}")
    tolerance = settings.tolerance
    least_sweeps = limit if settings.iterations and tolerance is None else SWEEPS_BEFORE_STOPPING
    if tolerance is None:
        tolerance = LOOSEST_TOLERANCE if settings.iterations else TOLERANCE
    budget = settings.budget
    numbers_per_chain = sampler.graph.layout.state_count + (settings.iterations or 0)
    if BYTES_PER_NUMBER * chains * numbers_per_chain > budget.memory:
        raise InputError(f"{chains} chains do not fit in memory: use fewer chains or iterations")

    *rngs, scout_rng = np.random.default_rng(settings.seed).spawn(chains + 1)
    first = sampler.possible_state(rngs[0], budget)
    if first is None:
        return Beliefs(Stop.TIME_LIMIT if budget.spent else Stop.NO_START, 0)
    others = [sampler.possible_state(rng, budget) for rng in rngs[1:]]
    states = [first.copy() if state is None else state for state in [first, *others]]
    irreducible = sampler.irreducible(budget)

    scouts: list[Ints] = []
    last = stray = None
    sweeps = 0
    stop = Stop.NOT_MIXED
    residual = math.inf  # chains that are not shown to mix have no standard error
    try:
        for half in _half_lengths(limit):
            budget.require(BYTES_PER_NUMBER * chains * half)
            parts = on_threads(partial(_run_halves, sampler, half), zip(states, rngs, strict=True), budget)
            last = Round(*map(np.concatenate, zip(*parts, strict=True)))
            sweeps += 2 * half
            is_precise = last.standard_error <= tolerance
            may_stop = sweeps >= limit - 1 or (is_precise and sweeps >= least_sweeps)
            if not may_stop or irreducible is False or last.r_hat() > MAX_R_HAT:
                continue
            count = int(np.clip(DEFAULT_WORK // (sweeps * sampler.sweep_cost), *SCOUTS))
            scouts = scouts or opposed_modes(sampler, last.marginals, count, scout_rng, budget)
            stray = _stray(sampler, scouts, last, sweeps, scout_rng, budget)
            if stray is None:
                success = Stop.CONVERGED if irreducible else Stop.MIXING_UNPROVED
                stop = success if is_precise else Stop.ITERATION_LIMIT
                residual = last.standard_error
                break
    except OverBudget:
        stop = Stop.TIME_LIMIT if budget.spent else Stop.ITERATION_LIMIT
    if last is None:
        return Beliefs(stop, 0)
    details = {
        "chains": chains,
        "samples": last.scores.size,
        "r_hat": last.r_hat(stray),
        "autocorrelation_time": autocorrelation_time(last.scores.reshape(chains, -1)),
        "irreducible": {True: "proved", False: "refuted", None: "unproved"}[irreducible],
    }
    return Beliefs(stop, sweeps, residual, marginals=last.marginals, details=details)


def opposed_modes(
    sampler: Sampler, marginals: Floats, count: int, rng: Generator, budget: Budget
) -> list[Ints]:
    """About `count` starts for scouts. Each variable aims at a state that the estimate finds rare.

    By turns, all variables are pulled to their aims, or one is held at its aim and the couplings alone
    place the others. The second finds ordered modes, however their states are numbered. One more scout
    seeks the best assignment among all the rare states, which random aims miss where states are many.
    """
    layout, unary = sampler.graph.layout, sampler.graph.unary
    if not layout.variable_count:
        return []
    states = [sampler.mode(unary - FORCE * (marginals > RARE), rng, budget)]
    for pull in islice(cycle(PULLS), count // 2):
        rarity = rng.gumbel(size=len(unary)) - np.log(marginals + RARE)
        aims = layout.state_offsets[:-1] + layout.best_states(np.where(unary > -np.inf, rarity, -np.inf))
        pulled = unary.copy()
        pulled[aims] += pull
        held = np.where(unary > -np.inf, 0.0, -np.inf)
        held[rng.choice(aims)] += FORCE
        budget.require()
        states += [sampler.mode(pulled, rng, budget), sampler.mode(held, rng, budget)]
    return [state for state in states if state is not None]


def _stray(
    sampler: Sampler, scouts: list[Ints], last: Round, sweeps: int, rng: Generator, budget: Budget
) -> Floats | None:
    """The frequencies of a scout that does not return to the estimate within `sweeps`, if there is one.

    A scout has no burn-in. So it returns only if it leaves its mode far sooner than the chains ended, and
    a mode that is left so soon, but that no chain entered, has little weight.
    """
    reach = SCOUT_REACH + 2 * last.standard_error * math.sqrt(len(last.frequencies))
    marginals = last.marginals
    for state in map(np.copy, scouts):
        visits = np.zeros(len(marginals))
        made = 0
        while made == 0 or np.abs(visits / made - marginals).max() > reach:
            if made >= sweeps:
                return visits / made
            more = max(FIRST_SCOUT_SWEEPS, made // 2)
            visits += sampler.advance(state, np.ones(more), rng, budget).visits
            made += more
    return None


def _half_lengths(sweeps: int) -> list[int]:
    """Half the length of each round. Each is as long as all before it, and together they make `sweeps`."""
    ends = [sweeps // 2]
    while ends[-1] >= 4:
        ends.append(ends[-1] // 2)
    return np.diff([0, *reversed(ends)]).tolist()


def _run_halves(sampler: Sampler, half: int, chain: Chain, budget: Budget) -> tuple[Floats, Floats]:
    state, rng = chain
    first, second = (sampler.advance(state, np.ones(half), rng, budget) for _ in range(2))
    return np.array([first.scores, second.scores]), np.array([first.visits, second.visits]) / half


def r_hat(means: Floats, variances: Floats, length: int) -> Floats:
    """√((within + between) / within), from the mean and plain variance of each run along axis 0.

    With the halves of each chain as runs this is split R-hat (Gelman and others 2013). It is 1 for a
    constant, and infinite where runs that never move disagree.
    """
    within = variances.mean(axis=0) * length / (length - 1)
    pooled = variances.mean(axis=0) + means.var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(pooled == 0, 1.0, np.sqrt(pooled / within))


def trace_r_hat(traces: Floats) -> float:
    """R-hat of one quantity, with a row for each run."""
    centred = _centred(traces)
    return float(r_hat(centred.mean(axis=1), centred.var(axis=1), traces.shape[1]))


def autocorrelation_time(traces: Floats) -> float:
    """τ = 1 + 2 Σ_t ρ(t), with a row for each chain: τ steps are worth one independent sample.

    The sum is Geyer's (1992) initial monotone sequence. Correlations are about the mean of all chains, so
    chains that disagree give a τ near their length.
    """
    centred, length = _centred(traces), traces.shape[1]
    if not centred.any():
        return 1.0
    spectrum = np.abs(np.fft.rfft(centred, 2 * length)) ** 2
    covariances = np.fft.irfft(spectrum.mean(axis=0))[: length - length % 2]
    pairs = (covariances / covariances[0]).reshape(-1, 2).sum(axis=1)
    return max(float(2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1), 1 / length)


def _centred(traces: Floats) -> Floats:
    if np.ptp(traces) <= ROUNDING * np.abs(traces).max():
        return np.zeros(traces.shape)
    return traces - traces.mean()
