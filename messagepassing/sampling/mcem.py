"""Marginal MAP by Monte Carlo EM (Wei and Tanner 1990): the E-step averages Gibbs samples."""

from contextlib import suppress

import numpy as np
from numpy.random import Generator

from messagepassing import Beliefs, Budget, FactorGraph, InputError, OverBudget, Settings, Stop
from messagepassing.arrays import Ints
from messagepassing.marginalmap import Split, best_of, feasible_point
from messagepassing.sampling.gibbs import Gibbs

ITERATIONS = 20
SEARCH_SHARE = 0.7  # of the time; the rest is for the values of the answers
WARMING = np.geomspace(0.02, 1, 200)  # the β of each sweep that leads to a start
SAMPLE_SWEEPS = np.ones(2)
GROWTH = 8  # samples added at each iteration, so that noise first explores and then fades
MOST_SAMPLES = 96


def monte_carlo_em(graph: FactorGraph, settings: Settings, *, restarts: int = 4) -> Beliefs:
    """x ← argmax of the mean of θ(x, z) over samples z from p(z | x), from `restarts` annealed starts.

    The steps are noisy and have no test of convergence, so it never counts as converged.
    """
    if restarts < 1:
        raise InputError(f"restarts must be at least 1, not {restarts}")
    split = Split(graph, settings)
    rng = np.random.default_rng(settings.seed)
    budget = settings.budget.fraction(SEARCH_SHARE)
    joint = Gibbs(graph)
    answers = []
    iterations = 0
    with suppress(OverBudget):
        for _ in range(restarts):
            budget.require()
            state = feasible_point(graph, rng, budget)
            if graph.score(state) == -np.inf:
                continue
            answers.append(state)  # each step changes it in place
            joint.advance(state, WARMING, rng, budget)
            for iteration in range(1, (settings.iterations or ITERATIONS) + 1):
                _step(split, state, min(GROWTH * iteration, MOST_SAMPLES), rng, budget)
                iterations += 1
    return best_of(split, answers, Stop.TIME_LIMIT if budget.spent else Stop.ITERATION_LIMIT, iterations)


def _step(split: Split, state: Ints, samples: int, rng: Generator, budget: Budget) -> None:
    """One E-step and one M-step, on an assignment of all variables that keeps a positive weight."""
    summed = split.summed
    sampler = Gibbs(split.conditioned(state))
    hidden = state[summed.variables]
    counts = np.zeros(summed.layout.entry_count)
    for _ in range(samples):
        sampler.advance(hidden, SAMPLE_SWEEPS, rng, budget)
        counts[summed.layout.selected_entries(hidden)] += 1
    state[summed.variables] = hidden
    best = split.maximisation(counts / samples)
    if best is not None and split.graph.score(moved := np.where(summed.variables, state, best)) > -np.inf:
        state[:] = moved
