"""The maximum cut problem, which every binary pairwise model is, and the search for good cuts.

From a relaxed cut, the search contracts the links that the relaxation is sure of, and anneals what is left.
"""

import itertools
import threading
from dataclasses import dataclass

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Bools, Floats, Ints, flattened
from messagepassing.cycles import Network
from messagepassing.kernels import find_root, kernel
from messagepassing.maxproduct import anneal
from messagepassing.restriction import merge_scopes

DOUBTS = (0.0, 0.15, 0.02, 0.3, 0.08, 0.45)  # a link nearer than this to 0 or 1 is contracted; each in turn
EFFORT = 30  # of annealing a contraction, in sweeps of the whole network
MIN_VISITS = 50_000  # an effort so small that the calls around it take longer
SWEEPS_PER_LINK, MAX_SWEEPS = 10, 1000  # more than these is wasted on a small contraction


@dataclass(frozen=True, eq=False)
class MaxCut:
    """Put each node on a side so as to maximise constant + Σ_links weights · [cut]."""

    network: Network
    weights: Floats
    constant: float
    scale: float  # the size of a typical weight

    def value(self, sides: Bools) -> float:
        return self.constant + float(self.weights[self.network.cut_by(sides)].sum())

    def merged(self, links: Ints, cut: Bools) -> tuple[Ints, Bools]:
        """A root and a side for each node, on cutting or not each of the links in turn that is still free."""
        parents = np.arange(2 * self.network.node_count)
        _merge(self.network.ends[links], cut[links], parents)
        return parents[::2] // 2, parents[::2] % 2 == 1

    def contracted(self, roots: Ints, sides: Bools) -> tuple[FactorGraph, Ints]:
        """The model of which groups of nodes to flip, starting from `sides`, and each node's group."""
        distinct, groups = np.unique(roots, return_inverse=True)
        count = len(distinct)
        ends = np.sort(groups[self.network.ends])
        between = np.flatnonzero(ends[:, 0] != ends[:, 1])
        layout, factors = merge_scopes(np.full(count, 2), np.full(len(between), 2), ends[between].ravel())
        gains = np.where(self.network.cut_by(sides), -self.weights, self.weights)
        weights = np.bincount(factors, gains[between])[count:]
        theta = flattened([np.zeros(layout.state_count), np.outer(weights, [0, 1, 1, 0]).ravel()])
        return FactorGraph(layout, theta, self.value(sides)), groups


class BestCut:
    """The best cut so far, which any thread may improve."""

    def __init__(self, maxcut: MaxCut) -> None:
        self.maxcut = maxcut
        self.sides = np.zeros(maxcut.network.node_count, bool)
        self.value = -np.inf  # until the first search
        self._attempts = itertools.count()
        self._lock = threading.Lock()

    def improve(self, cut: Floats, budget: Budget) -> bool:
        """Search once near a relaxed solution, cross the result with the best cut, and say if that gained."""
        maxcut = self.maxcut
        attempt = next(self._attempts)
        doubt = DOUBTS[attempt % len(DOUBTS)]
        doubts = np.minimum(cut, 1 - cut)
        sure = np.flatnonzero(doubts < doubt)
        roots, sides = maxcut.merged(sure[np.argsort(doubts[sure])], cut > 0.5)
        sides = _annealed(maxcut, roots, sides, max(EFFORT * len(cut), MIN_VISITS), budget, attempt)
        sides = _annealed(maxcut, np.arange(len(sides)), sides, 0, budget)  # now each node may flip alone
        sides = crossed(maxcut, sides, self.sides, budget)
        value = maxcut.value(sides)
        with self._lock:
            gained = value > self.value
            if value >= self.value:
                self.sides, self.value = sides, value
        return gained


def crossed(maxcut: MaxCut, first: Bools, second: Bools, budget: Budget) -> Bools:
    """A cut as good as both: the better one, with each region taken from the other where that gains."""
    better = max(first, second, key=maxcut.value)
    cut = maxcut.network.cut_by(first)
    roots, _ = maxcut.merged(np.flatnonzero(cut == maxcut.network.cut_by(second)), cut)
    return _annealed(maxcut, roots, better, 0, budget)


def _annealed(maxcut: MaxCut, roots: Ints, sides: Bools, visits: int, budget: Budget, seed: int = 0) -> Bools:
    """Anneal with the nodes of each root flipping as one, for about so many visits to links, and descend."""
    graph, groups = maxcut.contracted(roots, sides)
    unflipped = np.zeros(graph.layout.variable_count, np.int64)
    links = graph.layout.factor_count - len(unflipped)
    sweeps = min(visits // (links + 1), SWEEPS_PER_LINK * links, MAX_SWEEPS)
    return sides != anneal(graph, unflipped, sweeps, budget, seed)[groups]


@kernel
def _merge(ends: Ints, cut: Bools, parents: Ints) -> None:
    """Union–find on the statements 2 · node + side, in which a set holds those that are true together."""
    for link in range(len(cut)):
        first = find_root(parents, 2 * ends[link, 0])
        second = find_root(parents, 2 * ends[link, 1] + cut[link])
        if first // 2 != second // 2:
            low, high = min(first, second), max(first, second)
            parents[high] = low
            parents[high ^ 1] = low ^ 1
    for statement in range(len(parents)):
        parents[statement] = parents[parents[statement]]
