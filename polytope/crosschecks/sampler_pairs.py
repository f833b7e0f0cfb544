"""Pairs for the samplers: estimates against the checker's intervals, and kernels against their target.

A sampler that has not mixed is not broken, so an estimate that is off is a finding. What can fail is a
statement that holds however slowly the sampler mixes, and a correct one fails it at most at `ERROR_RATE`.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from messagepassing import Beliefs
from messagepassing.arrays import Floats, flattened
from messagepassing.sampling.chains import run_chains
from messagepassing.sampling.exact import conditionals, draw
from messagepassing.sampling.methods import SAMPLERS, ais
from messagepassing.sampling.sampler import Sampler
from polytope.crosschecks.case import INFEASIBLE, Case, Pair, number, shared
from polytope.crosschecks.checks import Broken, Check, Skip, Unconverged, finding, identity
from polytope.crosschecks.markov import check_samples
from polytope.provers.solution import Solution
from polytope.provers.solving import solve

ERROR_RATE = 1e-9
STANDARD_ERRORS = 6  # that an estimate may lie outside a certified interval
SWEEPS, STEPS, SAMPLES = 4096, 500, 2000
MOST_ASSIGNMENTS = 256
WIDEST_REFERENCE = 0.01  # an estimate inside a wider interval may still be far from the truth
LOOSEST_AGREEMENT = 0.1  # however large the standard error is
ROUNDING = 1e-9
SAMPLER_BYTES_PER_ENTRY = 80  # while one is set up
State = tuple[int, ...]


@shared
def _certified(case: Case) -> Solution:
    """Proved intervals for the marginals, and for ln Z less the graph's constant."""
    if case.reused.sums is not None:
        return case.reused.sums
    seconds = max(case.budget.seconds_left / 2, 0.01)
    solution = solve(
        case.model, "mar", time_limit=seconds, memory=case.budget_beside_copy().memory, threads=1
    )
    if solution.interrupted:
        raise KeyboardInterrupt
    if solution.error:
        raise Broken(f"solve crashed: {solution.error}")
    if solution.status == "infeasible":
        raise Skip(INFEASIBLE)
    return solution


def _compared(result: Beliefs, estimates: Floats, intervals: Floats, resolution: float) -> Check:
    """Estimates against certified intervals, given as a row of lower and a row of upper ends."""
    allowed = STANDARD_ERRORS * number(result.residual) + resolution
    margin = f"{STANDARD_ERRORS} standard errors"
    outside = np.abs(estimates - np.clip(estimates, *intervals)).max(initial=0)
    width = np.ptp(intervals, axis=0).max(initial=0)
    if not width <= WIDEST_REFERENCE:
        if outside > allowed:
            return finding(outside, f"it is at least this far off, which is over {margin}")
        raise Skip(f"the certified interval is too wide to tell: {width:.2g}")
    difference = np.abs(estimates - intervals.mean(axis=0)).max(initial=0)
    if not math.isfinite(allowed):
        raise Unconverged(finding(difference, f"it has no standard error, and stopped with: {result.stop}"))
    if outside > allowed:
        cause = "which its diagnostics missed" if result.converged else f"and it stopped with: {result.stop}"
        return finding(difference, f"over {margin} from what is certified, {cause}")
    if difference > LOOSEST_AGREEMENT:
        return finding(difference, "it has not mixed well, so its standard error says little")
    return identity(difference, f"within {margin} of what is certified", allowed + width)


def _sampler(case: Case, name: str) -> Sampler:
    case.budget.require(SAMPLER_BYTES_PER_ENTRY * case.graph.layout.entry_count)
    return SAMPLERS[name](case.graph)


def chains_against_marginals(name: str, case: Case) -> Check:
    sampler = _sampler(case, name)
    bounds = _certified(case).marginals
    assert bounds is not None
    intervals = np.array([flattened(bounds.lower), flattened(bounds.upper)])
    if np.isin(intervals, (0, 1)).all():
        raise Skip("no free variable's marginal was certified in time")
    result = run_chains(sampler, case.settings(iterations=SWEEPS))
    if result.marginals is None:
        raise Skip(f"the chains gave no estimate ({result.stop})")
    return _compared(result, result.marginals, intervals, STANDARD_ERRORS / result.details["samples"])


def annealing_against_certified_sum(case: Case) -> Check:
    certified = _certified(case)
    interval = case.graph.constant + np.array([[certified.lower], [certified.upper]])
    result = ais(case.graph, case.settings(iterations=STEPS), confidence=1 - ERROR_RATE)
    if result.log_z is None:
        raise Skip(f"annealing gave no estimate ({result.stop})")
    rounding = ROUNDING * (1 + abs(result.log_z))
    if result.details["probable_lower"] > interval.max() + rounding:
        note = "an unbiased estimate of Z is almost never this far above it"
        return identity(result.log_z - interval.max(), note, rounding)
    return _compared(result, np.array([result.log_z]), interval, rounding)


def kernel_against_its_target(name: str, case: Case) -> Check:
    sampler = _sampler(case, name)

    def step(state: State, rng: np.random.Generator) -> State:
        moved = np.array(state, np.int64)
        sampler.advance(moved, np.ones(1), rng, case.budget)
        return tuple(moved.tolist())

    return _keeps_target(case, step, "one sweep from exact samples gives exact samples")


def exact_samples_against_their_target(case: Case) -> Check:
    steps = cache(partial(conditionals, case.graph, case.budget))  # only once the model is known to be small

    def step(_: State, rng: np.random.Generator) -> State:
        while not len(drawn := draw(steps(), 1, rng, case.budget)):
            case.budget.require()
        return tuple(drawn[0].tolist())

    return _keeps_target(case, step, "the samples fit the enumerated distribution")


def _keeps_target(case: Case, step: Callable[[Any, np.random.Generator], State], claim: str) -> Check:
    cardinalities = case.graph.layout.cardinalities
    if np.log2(cardinalities).sum() > np.log2(MOST_ASSIGNMENTS):
        raise Skip(f"there are more than {MOST_ASSIGNMENTS} assignments")
    states = list(itertools.product(*map(range, cardinalities)))
    scores = np.array([case.graph.score(np.array(state, np.int64)) for state in states])
    if scores.max() == -np.inf:
        raise Skip(INFEASIBLE)
    target = np.exp(scores - scores.max())
    fit = check_samples(step, states, target, samples=SAMPLES, error_rate=ERROR_RATE, seed=case.seed)
    note = f"{claim}; the difference is 1 − p"
    return Check(fit.passed, 1 - fit.p_value, False, note if fit.passed else fit.worst)


PAIRS: dict[str, Pair] = {
    **{f"{name} vs its target": partial(kernel_against_its_target, name) for name in SAMPLERS},
    "exact samples vs their target": exact_samples_against_their_target,
    "ais vs certified ln Z": annealing_against_certified_sum,
    **{f"{name} vs certified marginals": partial(chains_against_marginals, name) for name in SAMPLERS},
}
