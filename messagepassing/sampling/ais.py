"""ln Z by annealed importance sampling (Neal 2001), or with resampling by sequential Monte Carlo.

A particle starts uniform, at β_0 = 0, and makes one sweep at each of β_1 < … < β_T = 1. Its weight,

    w = (number of assignments) · exp Σ_t (β_t − β_{t−1}) θ(x_{t−1}),

has mean Z however badly the sampler mixes. Zeros would kill nearly every particle at the first step, so on
the way they are small positive numbers, and a particle that ends on one gets the weight 0. The size of those
numbers and the schedule come from pilot runs, which the estimate does not use, so it stays unbiased.

That mean can rest on paths too rare for any particle to take, and then the weights agree on too low a value.
Scouts look for such paths from the other end, by annealing backwards from modes opposed to the estimate.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from messagepassing import Beliefs, Budget, FactorGraph, InputError, OverBudget, Settings, Stop
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import clock
from messagepassing.sampling.chains import LOOSEST_TOLERANCE, opposed_modes
from messagepassing.sampling.sampler import Chain, Sampler
from messagepassing.tables import finite, maxima, minima, spreads
from messagepassing.threads import on_threads

ISLANDS = 8  # independent populations; particles are resampled within their own
MAX_PARTICLES = 2**20
PILOT_PARTICLES = 8
PILOT_STEPS = (8, 1024)  # the least and the most
LEAST_SURVIVAL = 0.75  # the share of a pilot's particles that must end on no zero
DEFAULT_WORK = 10**9  # entries read by all particles together: a few seconds
DEFAULT_STEPS = (16, 2**13)  # the least and the most
MAX_STEPS = 2**24
TIME_SHARE = 0.6  # of the time left, that the schedule is planned to take
RESAMPLING_CHANCES = 64
SWEEPS_AT_TARGET = 1 / 8  # for the marginals, as a share of the steps
MIN_EFFECTIVE_SHARE = 0.1  # with fewer effective particles, the standard error cannot be trusted
ENOUGH_EFFECTIVE = 64  # unless there are this many
LEAST_PENALTY = 6.0  # in nats
PENALTIES = 6  # how many are tried
SCOUTS = 16
MAX_SCOUT_SHARE = 0.05  # of all the particles' weight, that the path of one scout may have
LEAST_SCOUT_WEIGHT = 6  # in mean particles; with few particles an ordinary path has more than that share


class Island(NamedTuple):
    log_weights: Floats  # their exponentials have mean Z
    marginals: Floats
    resamplings: int


def anneal(kernel: Sampler, settings: Settings, particles: int, resample: bool, confidence: float) -> Beliefs:
    """Estimate ln Z and the marginals, with `iterations` steps from β = 0 to 1.

    By Markov's inequality the estimate exceeds Z / δ with probability at most δ, whatever the model. So
    `probable_lower`, which is ln(estimate) + ln(1 − confidence), lies below ln Z with that confidence.
    """
    if not ISLANDS <= particles <= MAX_PARTICLES or particles % ISLANDS:
        rule = f"a multiple of {ISLANDS} up to {MAX_PARTICLES:,}"
        raise InputError(f"particles must be {rule}, not {particles}")
    if not 0 < confidence < 1:
        raise InputError(f"the confidence must lie between 0 and 1, not {confidence}")
    affordable = DEFAULT_WORK // (particles * kernel.sweep_cost)
    steps = settings.iterations or int(np.clip(affordable, *DEFAULT_STEPS))
    budget, layout = settings.budget, kernel.graph.layout
    if steps > MAX_STEPS:
        raise InputError(f"annealing makes at most {MAX_STEPS:,} steps, not {steps:,}")
    if 8 * particles * (layout.variable_count + steps / RESAMPLING_CHANCES) > budget.memory:
        raise InputError(f"{particles} particles do not fit in memory: use fewer")
    pilot_rng, *rngs, scout_rng = np.random.default_rng(settings.seed).spawn(ISLANDS + 2)
    try:
        soft, betas = plan(kernel, steps, particles, pilot_rng, budget)
    except OverBudget:
        return Beliefs(Stop.TIME_LIMIT, 0)
    run = partial(_run_island, kernel, soft, betas, particles // ISLANDS, resample)
    islands = [island for island in on_threads(run, rngs, budget) if island]
    if len(islands) < 2:
        return Beliefs(Stop.TIME_LIMIT, 0)
    result = _summary(islands, len(betas) - 1, confidence)
    cut_short = len(islands) < ISLANDS or len(betas) - 1 < steps
    if result.log_z is not None and result.marginals is not None and result.stop is not Stop.NOT_MIXED:
        try:
            scouts = opposed_modes(kernel, result.marginals, SCOUTS, scout_rng, budget)
            starts = zip(scouts, scout_rng.spawn(len(scouts)), strict=True)
            paths = on_threads(partial(_weigh_backwards, soft, betas), starts, budget)
        except OverBudget:
            return _without_errors(result, Stop.TIME_LIMIT)
        allowed = max(MAX_SCOUT_SHARE * particles, LEAST_SCOUT_WEIGHT)
        if max(paths, default=-np.inf) - math.log(allowed) > result.log_z:
            result = _without_errors(result, Stop.NOT_MIXED)
    return replace(result, stop=Stop.TIME_LIMIT) if cut_short else result


def plan(
    sampler: Sampler, steps: int, particles: int, rng: Generator, budget: Budget
) -> tuple[Sampler, Floats]:
    """The sampler with its zeros softened, and a schedule of at most `steps` that fits the time left."""
    graph = sampler.graph
    pilot_steps = int(np.clip(steps // 4, *PILOT_STEPS))
    surely_enough = 4 * LEAST_PENALTY + spreads(graph.layout, graph.theta).sum()
    for penalty in np.geomspace(LEAST_PENALTY, surely_enough, PENALTIES):
        soft = type(sampler)(softened(graph, penalty)) if graph.has_zeros else sampler
        # Even steps while β is too small for any table to matter, and even ratios from there on.
        scale = spreads(graph.layout, soft.graph.theta).max(initial=1)
        grid = np.expm1(np.linspace(0, math.log1p(scale), pilot_steps + 1)) / scale
        started = clock()
        states = [soft.uniform_state(rng) for _ in range(PILOT_PARTICLES)]
        scores = np.array([soft.advance(state, grid[1:], rng, budget).scores for state in states])
        sweep_seconds = (clock() - started) / scores.size
        if np.mean([graph.score(state) > -np.inf for state in states]) >= LEAST_SURVIVAL:
            break
    step_seconds = sweep_seconds * particles * (1 + SWEEPS_AT_TARGET) / min(budget.threads, ISLANDS)
    affordable = TIME_SHARE * budget.seconds_left / max(step_seconds, 1e-9)
    return soft, _even_schedule(grid, scores.std(axis=0), int(min(steps, max(affordable, 1))))


def softened(graph: FactorGraph, penalty: float) -> FactorGraph:
    """Each zero becomes its table's least entry, less the penalty, and less ln of the number of zeros."""
    layout, is_zero = graph.layout, graph.theta == -np.inf
    highest = finite(maxima(layout, graph.theta))
    lowest = minima(layout, np.where(is_zero, highest[layout.entry_factors], graph.theta))
    floors = lowest - penalty - math.log(is_zero.sum())
    return FactorGraph(layout, np.where(is_zero, floors[layout.entry_factors], graph.theta), graph.constant)


def _even_schedule(grid: Floats, deviations: Floats, steps: int) -> Floats:
    """Steps of equal Δβ · sd_β(θ), which minimise the variance of ln w for a sampler that mixes at once.

    A share follows the pilot's own grid, in case the pilot missed something.
    """
    lengths = deviations * np.diff(grid)
    floor = 0.1 * lengths.mean()
    lengths += floor if floor > 0 else 1.0
    distances = np.concatenate([[0.0], np.cumsum(lengths)])
    betas = np.interp(np.linspace(0, distances[-1], steps + 1), distances, grid)
    betas[-1] = 1.0
    return betas


def weigh(sampler: Sampler, state: Ints, betas: Floats, rng: Generator, budget: Budget) -> float:
    """Move a particle from betas[0] to betas[-1], and return what that adds to its log-weight."""
    before = sampler.graph.score(state)
    scores = sampler.advance(state, betas[1:], rng, budget).scores
    return float(np.diff(betas) @ np.append(before, scores[:-1]))


def _weigh_backwards(sampler: Sampler, betas: Floats, scout: Chain, budget: Budget) -> float:
    """The log-weight of a path that ends in the scout's mode (Burda, Grosse and Salakhutdinov 2015)."""
    state, rng = scout
    sampler.advance(state, np.ones(math.ceil(len(betas) * SWEEPS_AT_TARGET)), rng, budget)
    return sampler.log_state_count - weigh(sampler, state, betas[::-1].copy(), rng, budget)


def resampled(log_weights: Floats, rng: Generator) -> Ints | None:
    """The parents of a new population by systematic resampling, if under half of this one is effective."""
    count = len(log_weights)
    if _effective_size(log_weights) >= count / 2:
        return None
    totals = np.cumsum(_shares(log_weights))
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1])


def _run_island(
    target: Sampler, soft: Sampler, betas: Floats, count: int, resample: bool, rng: Generator, budget: Budget
) -> Island | None:
    states = np.array([soft.uniform_state(rng) for _ in range(count)])
    log_weights = np.full(count, soft.log_state_count)
    resamplings = 0
    steps = len(betas) - 1
    stride = math.ceil(steps / RESAMPLING_CHANCES) if resample else steps
    try:
        for start in range(0, steps, stride):
            if (parents := resampled(log_weights, rng)) is not None:
                states = states[parents]
                log_weights = np.full(count, _log_mean(log_weights))
                resamplings += 1
            stretch = betas[start : start + stride + 1]
            log_weights += [weigh(soft, state, stretch, rng, budget) for state in states]
        log_weights[[target.graph.score(state) == -np.inf for state in states]] = -np.inf
        # Further sweeps at β = 1 leave the weights valid, so each particle counts many states.
        sweeps = math.ceil(steps * SWEEPS_AT_TARGET)
        marginals = np.zeros(target.graph.layout.state_count)
        for state, share in zip(states, _shares(log_weights), strict=True):
            if share > 0:
                marginals += share / sweeps * target.advance(state, np.ones(sweeps), rng, budget).visits
    except OverBudget:
        return None
    return Island(log_weights, marginals, resamplings)


def _summary(islands: list[Island], steps: int, confidence: float) -> Beliefs:
    log_weights = np.concatenate([island.log_weights for island in islands])
    log_z = _log_mean(log_weights)
    if log_z == -np.inf:
        return Beliefs(Stop.NOT_MIXED, steps, details={"particles": len(log_weights)})
    island_logs = np.array([_log_mean(island.log_weights) for island in islands])
    resamplings = sum(island.resamplings for island in islands)
    independent = island_logs if resamplings else log_weights
    error = float(np.exp(independent - log_z).std(ddof=1)) / math.sqrt(len(independent))
    effective = _effective_size(log_weights)
    shares = _shares(island_logs)
    estimates = np.array([island.marginals for island in islands])
    marginals = shares @ estimates
    variances = shares**2 @ (estimates - marginals) ** 2 * len(islands) / (len(islands) - 1)
    marginal_error = math.sqrt(variances.max(initial=0))
    details = {
        "standard_error": error,
        "marginal_standard_error": marginal_error,
        "effective_sample_size": effective,
        "particles": len(log_weights),
        "resamplings": resamplings,
        "probable_lower": log_z + math.log1p(-confidence),
        "confidence": confidence,
    }
    stop = Stop.FINISHED if marginal_error <= LOOSEST_TOLERANCE else Stop.ITERATION_LIMIT
    result = Beliefs(stop, steps, error, log_z, marginals, details=details)
    needed = min(MIN_EFFECTIVE_SHARE * len(log_weights), ENOUGH_EFFECTIVE)
    if effective < needed or _effective_size(independent) < 3:
        return _without_errors(result, Stop.NOT_MIXED)
    return result


def _without_errors(result: Beliefs, stop: Stop) -> Beliefs:
    """The spread of weights that may have missed most of Z is no standard error."""
    unknown = {"standard_error": math.inf, "marginal_standard_error": math.inf}
    return replace(result, stop=stop, residual=math.inf, details={**result.details, **unknown})


def _log_mean(log_weights: Floats) -> float:
    return float(np.logaddexp.reduce(log_weights)) - math.log(len(log_weights))


def _shares(log_weights: Floats) -> Floats:
    """The weights as fractions of their sum, or all 0."""
    if log_weights.max() == -np.inf:
        return np.zeros(len(log_weights))
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def _effective_size(log_weights: Floats) -> float:
    return 1 / float(np.square(_shares(log_weights)).sum())
