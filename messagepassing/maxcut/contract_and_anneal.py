"""Good cuts from a relaxed one: contract the links that it is sure of, and anneal what is left."""

import threading
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.cycles.inequalities import Adjacency
from messagepassing.kernels import kernel
from messagepassing.maxcut.contraction import MaxCut
from messagepassing.polling import polled_calls

DOUBTS = (0.0, 0.15, 0.02, 0.3, 0.08, 0.45)  # a link nearer than this to 0 or 1 is contracted; each in turn
EFFORT = 30  # of annealing a contraction, in sweeps of the whole network
MIN_VISITS = 50_000  # an effort so small that the calls around it take longer
SWEEPS_PER_LINK, MAX_SWEEPS = 10, 1000  # more than these is wasted on a small contraction
COLD = 0.1  # the last temperature, in typical weights
GREEDY_SWEEPS = 4
NOISE_SHIFTS = 1024


class SpinGlass(NamedTuple):
    """Flipping a node gains its spin times its field."""

    adjacency: Adjacency
    weights: Floats  # for each arc
    spins: Floats
    fields: Floats


class BestCut:
    """The best cut so far, which any thread may improve."""

    def __init__(self, maxcut: MaxCut) -> None:
        self.maxcut = maxcut
        self.sides = np.zeros(maxcut.network.node_count, bool)
        self.value = -np.inf  # until the first search
        self._tries = 0
        self._lock = threading.Lock()

    def improve(self, cut: Floats, budget: Budget) -> bool:
        """Search once near a relaxed solution, cross the result with the best cut, and say if that gained."""
        maxcut = self.maxcut
        rng = np.random.default_rng(self._tries)
        doubt = DOUBTS[self._tries % len(DOUBTS)]
        self._tries += 1
        doubts = np.minimum(cut, 1 - cut)
        sure = np.flatnonzero(doubts < doubt)
        roots, sides = maxcut.merged(sure[np.argsort(doubts[sure])], cut > 0.5)
        sides = _regrouped(maxcut, roots, sides, max(EFFORT * len(cut), MIN_VISITS), rng, budget)
        sides = crossed(maxcut, annealed(maxcut, sides, 0, rng, budget), self.sides, rng, budget)
        value = maxcut.value(sides)
        with self._lock:
            gained = value > self.value
            if value >= self.value:
                self.sides, self.value = sides, value
        return gained


def crossed(maxcut: MaxCut, first: Bools, second: Bools, rng: np.random.Generator, budget: Budget) -> Bools:
    """A cut as good as both: the better one, with each region taken from the other where that gains."""
    better = max(first, second, key=maxcut.value)
    cut = maxcut.network.cut_by(first)
    roots, _ = maxcut.merged(np.flatnonzero(cut == maxcut.network.cut_by(second)), cut)
    return _regrouped(maxcut, roots, better, 0, rng, budget)


def annealed(maxcut: MaxCut, sides: Bools, sweeps: int, rng: np.random.Generator, budget: Budget) -> Bools:
    """Metropolis sweeps from the mean-field freezing point down, and then a greedy descent."""
    network = maxcut.network
    spins = np.where(sides, -1.0, 1.0)
    gains = np.where(network.cut_by(sides), -maxcut.weights, maxcut.weights)
    fields = np.multiply(spins, np.bincount(network.ends.ravel(), np.repeat(gains, 2), len(sides)))
    glass = SpinGlass(network.adjacency, maxcut.weights[network.adjacency.links], spins, fields)
    hot = np.sqrt(len(glass.weights) / len(sides)) / 2
    temperatures = np.append(np.linspace(hot, COLD, sweeps) * maxcut.scale, np.zeros(GREEDY_SWEEPS))
    noise = np.log1p(-rng.random(len(sides) + NOISE_SHIFTS))
    for call in polled_calls(len(temperatures), len(sides) + len(glass.weights), budget):
        _metropolis(glass, temperatures[call.start :], rng.integers(NOISE_SHIFTS, size=len(call)), noise)
    return spins < 0


def _regrouped(
    maxcut: MaxCut, roots: Ints, sides: Bools, visits: int, rng: np.random.Generator, budget: Budget
) -> Bools:
    """Anneal with the nodes of each root flipping as one, for about so many visits to links."""
    small, groups = maxcut.contracted(roots, sides)
    links = small.network.link_count
    sweeps = min(visits // (links + 1), SWEEPS_PER_LINK * links, MAX_SWEEPS)
    return sides ^ annealed(small, np.zeros(small.network.node_count, bool), sweeps, rng, budget)[groups]


@kernel
def _metropolis(glass: SpinGlass, temperatures: Floats, shifts: Ints, noise: Floats) -> None:
    """A sweep for each shift into `noise`, the logs of uniform draws."""
    offsets, neighbours, _ = glass.adjacency
    weights, spins, fields = glass.weights, glass.spins, glass.fields
    for sweep in range(len(shifts)):
        for node in range(len(spins)):
            if spins[node] * fields[node] > temperatures[sweep] * noise[shifts[sweep] + node]:
                spins[node] = -spins[node]
                for arc in range(offsets[node], offsets[node + 1]):
                    fields[neighbours[arc]] += 2 * spins[node] * weights[arc]
