"""State augmentation for marginal estimation (SAME): marginal MAP by annealing over copies of the summed.

With γ copies z_1 … z_γ that share the maximised variables x, the marginal of x is ∝ p(x)^γ, which gathers on
the answer as γ grows (Doucet, Godsill and Robert 2002). In between whole numbers the newest copy is tempered,
which lets sequential Monte Carlo weigh each step (Johansen, Doucet and Davy 2008).
"""

from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np

from messagepassing import Beliefs, Budget, FactorGraph, InputError, Layout, OverBudget, Settings, Stop
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.marginalmap import Split, best_of, feasible_point
from messagepassing.restriction import restrict
from messagepassing.sampling.ais import resampled, softened
from messagepassing.sampling.gibbs import Gibbs
from messagepassing.sampling.sampler import Chain
from messagepassing.threads import on_threads

SEARCH_SHARE = 0.7  # of the time; the rest is for the values of the answers
DEFAULT_WORK = 7 * 10**8  # entries read in all: a few seconds
DEFAULT_SWEEPS = (2, 100)  # the least and the most at each γ
FIRST_COPY = np.geomspace(0.02, 1, 40)
LATER_COPY = np.geomspace(0.05, 1, 6)
COPIES = PARTICLES = 8  # by default; fewer copies if memory is short
MAX_COUNT = 4096  # of copies, and of particles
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
        copied = np.tile(layout.cardinalities[summed], count)
        cardinalities = np.append(layout.cardinalities[maximised], copied)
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
    if not 1 <= particles <= MAX_COUNT or (copies is not None and not 1 <= copies <= MAX_COUNT):
        raise InputError(f"copies and particles must each be from 1 to {MAX_COUNT:,}")
    bytes_per_copy = 1 + BYTES_PER_ENTRY * layout.entry_count + 8 * particles * layout.state_count
    room = settings.budget.memory // bytes_per_copy
    copies = max(1, min(COPIES, room)) if copies is None else copies
    if copies > room:
        raise InputError(f"memory has room for {room} copies of this model, not {copies}")
    found, stop, steps = _anneal(split, copies, particles, resample)
    assignments = np.full((len(found), layout.variable_count), -1)
    assignments[:, split.maximised.variables] = found
    distinct = {assignment.tobytes(): assignment for assignment in assignments}
    return best_of(split, distinct.values(), stop, steps)


def _anneal(split: Split, last_gamma: int, particles: int, resample: bool) -> tuple[Ints, Stop, int]:
    """Candidates for x (each particle's last, and its most visited at the last γ), and the steps made."""
    graph, settings, query = split.graph, split.settings, split.maximised.variables
    budget = settings.budget.fraction(SEARCH_SHARE)
    rng = np.random.default_rng(settings.seed)
    # With zeros no particle may end up possible, so one possible answer is kept in hand.
    answers = [feasible_point(graph, rng, budget)[query]] if graph.has_zeros else []
    gammas = np.append(FIRST_COPY, np.arange(1, last_gamma)[:, None] + (LATER_COPY if resample else 1.0))
    work = particles * np.ceil(gammas).sum() * Gibbs(graph).sweep_cost
    sweeps = settings.iterations or int(np.clip(DEFAULT_WORK // work, *DEFAULT_SWEEPS))
    soft = softened(graph, ZERO_PENALTY) if graph.has_zeros else graph

    copies = Copies(soft, query, 1)
    rngs = rng.spawn(particles)
    counts = graph.layout.cardinalities[~query]
    states = modes = rng.integers(copies.at(0).layout.cardinalities, size=(particles, len(query)))
    log_weights = np.zeros(particles)
    steps = 0
    with suppress(OverBudget):
        for previous, gamma in pairwise([0.0, *gammas]):
            budget.require()
            if gamma > copies.count:
                # Weights need an exact sample of the copy at its weight of 0. A plain chain repeats the last.
                last = states[:, states.shape[1] - len(counts) :]
                states = np.hstack([states, rng.integers(counts, size=last.shape) if resample else last])
                copies = Copies(soft, query, copies.count + 1)
            target = copies.at(gamma)
            if resample:
                before = copies.at(previous)
                log_weights += [target.score(state) - before.score(state) for state in states]
                if (parents := resampled(log_weights, rng)) is not None:
                    states = states[parents]
                    log_weights[:] = 0
            advance = partial(_most_visited, Gibbs(target), np.ones(sweeps))
            modes = np.array(on_threads(advance, zip(states, rngs, strict=True), budget))
            steps += 1
    stop = Stop.ITERATION_LIMIT if steps == len(gammas) else Stop.TIME_LIMIT
    return np.vstack([*answers, states[:, : query.sum()], modes[:, : query.sum()]]), stop, steps


def _most_visited(sampler: Gibbs, betas: Floats, particle: Chain, budget: Budget) -> Ints:
    state, rng = particle
    return sampler.graph.layout.best_states(sampler.advance(state, betas, rng, budget).visits)
