"""Pairs for the samplers: estimates against the checker's intervals, and kernels against their target.

A sampler that has not mixed is not broken, so an estimate that is off is a finding. What can fail is a
statement that holds however slowly the sampler mixes, and a correct one fails it at most at `ERROR_RATE`.
"""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np

from messagepassing.arrays import flattened
from messagepassing.inference import Beliefs, Stop
from messagepassing.model import Model
from messagepassing.sampling.ais import anneal
from messagepassing.sampling.chains import run_chains
from messagepassing.sampling.methods import SAMPLERS
from polytope.crosschecks.case import Case, Pair
from polytope.crosschecks.markov import check_samples
from polytope.crosschecks.outcomes import Outcome, Skip, finding, identity
from polytope.provers.solving import Solution, solve

ERROR_RATE = 1e-9
STANDARD_ERRORS = 6  # that an estimate may lie outside a certified interval
SWEEPS, STEPS, SAMPLES = 4096, 500, 2000
MOST_ASSIGNMENTS = 256
WIDEST_MARGINAL = 0.1
ROUNDING = 1e-9


def _certified(case: Case) -> Solution:
    """Proved intervals for the marginals, and for ln Z less the graph's constant."""

    def prove() -> Solution:
        model = Model(case.graph.layout, case.graph.theta, True)
        seconds = case.budget.seconds_left / 2
        solution = solve(model, "mar", time_limit=max(seconds, 0.01), memory=case.budget.memory, threads=1)
        if solution.interrupted:
            raise KeyboardInterrupt
        if solution.status == "infeasible":
            raise Skip("no assignment has positive weight")
        return solution

    return case.shared("certified sums", prove)


def _compared(outside: float, result: Beliefs, resolution: float, what: str) -> Outcome:
    allowed = STANDARD_ERRORS * (result.residual or 0) + resolution
    if outside <= allowed and result.stop is Stop.NOT_MIXED:
        return finding(outside, f"{what}: it has not mixed, so its standard error says little")
    if outside <= allowed:
        return identity(
            outside, allowed, f"{what}: within {STANDARD_ERRORS} standard errors of what is certified"
        )
    cause = "which its diagnostics missed" if result.converged else f"and it stopped with: {result.stop}"
    return finding(outside, f"{what}: over {STANDARD_ERRORS} standard errors from what is certified, {cause}")


def chains_against_certified_marginals(name: str, case: Case) -> Outcome:
    sampler, bounds = SAMPLERS[name](case.graph), _certified(case).marginals
    assert bounds is not None
    lows, highs = flattened(bounds.lower), flattened(bounds.upper)
    layout = case.graph.layout
    if not (highs - lows < WIDEST_MARGINAL)[layout.cardinalities[layout.state_variables] > 1].any():
        raise Skip("no free variable's marginal was certified in time")
    result = run_chains(sampler, case.settings(iterations=SWEEPS))
    if result.marginals is None:
        raise Skip(f"the chains gave no estimate ({result.stop})")
    outside = float(np.abs(result.marginals - np.clip(result.marginals, lows, highs)).max())
    return _compared(outside, result, STANDARD_ERRORS / result.details["samples"], "sampled marginals")


def annealing_against_certified_sum(case: Case) -> Outcome:
    certified = _certified(case)
    lower = certified.lower + case.graph.constant
    upper = certified.upper + case.graph.constant
    result = anneal(SAMPLERS["gibbs"](case.graph), case.settings(iterations=STEPS), confidence=1 - ERROR_RATE)
    if result.log_z is None:
        raise Skip(f"annealing gave no estimate ({result.stop})")
    rounding = ROUNDING * (1 + abs(result.log_z))
    if (excess := result.details["probable_lower"] - upper) > rounding:
        return identity(excess, rounding, "an unbiased estimate of Z is almost never this far above it")
    return _compared(max(lower - result.log_z, result.log_z - upper, 0), result, rounding, "sampled ln Z")


def kernel_against_its_target(name: str, case: Case) -> Outcome:
    sampler, cardinalities = SAMPLERS[name](case.graph), case.graph.layout.cardinalities
    if np.log2(cardinalities).sum() > np.log2(MOST_ASSIGNMENTS):
        raise Skip(f"there are more than {MOST_ASSIGNMENTS} assignments")
    states = list(itertools.product(*map(range, cardinalities)))
    scores = np.array([case.graph.score(np.array(state, np.int64)) for state in states])
    if scores.max() == -np.inf:
        raise Skip("no assignment has positive weight")

    def step(state: tuple[int, ...], rng: np.random.Generator) -> tuple[int, ...]:
        moved = np.array(state, np.int64)
        sampler.advance(moved, np.ones(1), rng, case.budget)
        return tuple(moved.tolist())

    target = np.exp(scores - scores.max())
    fit = check_samples(step, states, target, samples=SAMPLES, error_rate=ERROR_RATE, seed=case.seed)
    note = (
        "one sweep from exact samples gives exact samples; the difference is 1 − p"
        if fit.passed
        else fit.worst
    )
    return Outcome(fit.passed, 1 - fit.p_value, note)


PAIRS: dict[str, Pair] = {
    **{f"{name} vs its target": partial(kernel_against_its_target, name) for name in SAMPLERS},
    "ais vs certified ln Z": annealing_against_certified_sum,
    **{
        f"{name} vs certified marginals": partial(chains_against_certified_marginals, name)
        for name in SAMPLERS
    },
}
