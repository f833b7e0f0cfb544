"""State augmentation for marginal estimation (SAME): marginal MAP by annealing over copies of the summed.

With γ copies z_1 … z_γ that share the maximised variables x, the marginal of x is ∝ p(x)^γ, which gathers on
the answer as γ grows (Doucet, Godsill and Robert 2002). In between whole numbers the newest copy is tempered,
which lets sequential Monte Carlo weigh each step (Johansen, Doucet and Davy 2008).
"""

import math
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.random import Generator

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget, OverBudget
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.layout import Layout
from messagepassing.marginalmap.searching import best_of, feasible_point
from messagepassing.marginalmap.splitting import Split
from messagepassing.restriction import restrict
from messagepassing.sampling.ais import resampled, softened
from messagepassing.sampling.gibbs import Gibbs
from messagepassing.threads import on_threads

SEARCH_SHARE = 0.7  # of the time; the rest is for the values of the answers
DEFAULT_WORK = 7 * 10**8  # entries read in all: a few seconds
DEFAULT_SWEEPS = (2, 100)  # the least and the most at each γ
FIRST_COPY = np.geomspace(0.02, 1, 40)
LATER_COPY = np.geomspace(0.05, 1, 6)
COPIES = PARTICLES = 8  # by default; fewer copies if memory is short
MAX_COPIES = MAX_PARTICLES = 4096
ZERO_PENALTY = 16.0  # in nats
BYTES_PER_ENTRY = 200


class Copies:
    """The model with `count` copies of its summed variables. The maximised come first, then each copy."""

    def __init__(self, graph: FactorGraph, maximised: Bools, count: int) -> None:
        layout, summed = graph.layout, ~maximised
        self.graph = graph
        self.count = count
        numbers = np.argsort(np.argsort(summed, kind="stable"))
        renamed = numbers + np.outer(np.arange(count), summed) * summed.sum()
        cardinalities = np.append(
            layout.cardinalities[maximised], np.tile(layout.cardinalities[summed], count)
        )
        offsets = offsets_of(np.tile(layout.arities, count))
        repeated = Layout(cardinalities, offsets, renamed[:, layout.scope_variables].ravel())
        self._merging = restrict(repeated, np.ones(repeated.state_count, bool))

    def at(self, gamma: float) -> FactorGraph:
        """Σ_c w_c θ(x, z_c), where w_c = 1 but for the last copy, and Σ_c w_c = γ. θ must be finite."""
        weights = np.clip(gamma - np.arange(self.count), 0, 1)
        tables = np.outer(weights, self.graph.theta).ravel()
        return FactorGraph(self._merging.new, self._merging.add_up(tables)[:-1])


def annealed_mmap(
    graph: FactorGraph,
    settings: Settings,
    *,
    copies: int | None = None,
    particles: int | None = None,
    resample: bool = False,
) -> Beliefs:
    """Raise γ to `copies`, with `iterations` Gibbs sweeps at each γ, and return the best particle's answer.

    There is one chain by default. With `resample` it is sequential Monte Carlo, by default on 8 particles.
    Nothing shows that it has found the optimum, so it never counts as converged.
    """
    split = Split(graph, settings)
    layout = graph.layout
    particles = (PARTICLES if resample else 1) if particles is None else particles
    bytes_per_copy = 1 + BYTES_PER_ENTRY * layout.entry_count + 8 * abs(particles) * layout.state_count
    room = settings.budget.memory // bytes_per_copy
    copies = max(1, min(COPIES, room)) if copies is None else copies
    if not (1 <= copies <= MAX_COPIES and 1 <= particles <= MAX_PARTICLES):
        raise InputError(f"copies and particles must each be from 1 to {MAX_COPIES:,}")
    if copies > room:
        raise InputError(f"memory has room for {room} copies of this model, not {copies}")
    budget = settings.budget.fraction(SEARCH_SHARE)
    rng = np.random.default_rng(settings.seed)
    query = split.maximised.variables
    # With zeros no particle may end up possible, so one possible answer is kept in hand.
    answers = [feasible_point(graph, rng, budget)[query]] if graph.has_zeros else []

    gammas = np.append(FIRST_COPY, np.arange(1, copies)[:, None] + (LATER_COPY if resample else 1.0))
    work = particles * np.ceil(gammas).sum() * Gibbs(graph).sweep_cost
    sweeps = settings.iterations or int(np.clip(DEFAULT_WORK // work, *DEFAULT_SWEEPS))
    soft = softened(graph, ZERO_PENALTY) if graph.has_zeros else graph
    population = _Population(soft, query, particles, resample, rng)
    steps = 0
    with suppress(OverBudget):
        for gamma in gammas:
            population.move_to(gamma, sweeps, budget)
            steps += 1
    assignments = np.full((len(answers) + 2 * particles, layout.variable_count), -1)
    assignments[:, query] = [*answers, *population.states[:, : query.sum()], *population.modes]
    stop = Stop.ITERATION_LIMIT if steps == len(gammas) else Stop.TIME_LIMIT
    distinct = {assignment.tobytes(): assignment for assignment in assignments}
    return best_of(split, list(distinct.values()), stop, steps)


class _Population:
    """Particles over x and the copies so far, which `move_to` carries from one γ to the next."""

    def __init__(
        self, graph: FactorGraph, query: Bools, particles: int, resample: bool, rng: Generator
    ) -> None:
        self._query = query
        self._resample = resample
        self._rng = rng
        self._rngs = rng.spawn(particles)
        self._copies = Copies(graph, query, 1)
        self._gamma = 0.0
        self._log_weights = np.zeros(particles)
        self.states = self._uniform(self._copies.at(0).layout.cardinalities)
        self.modes = self.states[:, : query.sum()]  # each particle's most visited x at the last γ

    def move_to(self, gamma: float, sweeps: int, budget: Budget) -> None:
        budget.require()
        if math.ceil(gamma) > self._copies.count:
            self._add_copy()
        target = self._copies.at(gamma)
        if self._resample:
            before = self._copies.at(self._gamma)
            self._log_weights += [target.score(state) - before.score(state) for state in self.states]
            if (parents := resampled(self._log_weights, self._rng)) is not None:
                self.states = self.states[parents]
                self._log_weights = np.zeros(len(parents))
        advance = partial(_most_visited, Gibbs(target), np.ones(sweeps))
        modes = on_threads(advance, zip(self.states, self._rngs, strict=True), budget)
        self.modes = np.array(modes)[:, : self._query.sum()]
        self._gamma = gamma

    def _add_copy(self) -> None:
        """Weights need an exact sample of the copy at its weight of 0. A plain chain starts from the last."""
        graph = self._copies.graph
        counts = graph.layout.cardinalities[~self._query]
        last_copy = self.states[:, self.states.shape[1] - len(counts) :]
        fresh = self._uniform(counts) if self._resample else last_copy
        self.states = np.hstack([self.states, fresh])
        self._copies = Copies(graph, self._query, self._copies.count + 1)

    def _uniform(self, cardinalities: Ints) -> Ints:
        return self._rng.integers(cardinalities, size=(len(self._rngs), len(cardinalities)))


def _most_visited(sampler: Gibbs, betas: Floats, particle: tuple[Ints, Generator], budget: Budget) -> Ints:
    state, rng = particle
    layout = sampler.graph.layout
    visits = np.zeros(layout.state_count)
    sampler.advance(state, betas, rng, budget, visits)
    return layout.best_states(visits)
