"""The maximum cut problem, which every binary pairwise model is, and its contractions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles.inequalities import Network
from messagepassing.kernels import find_root, kernel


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

    def contracted(self, roots: Ints, sides: Bools) -> tuple[MaxCut, Ints]:
        """The problem of which groups of nodes to flip, starting from `sides`, and each node's group."""
        is_root = roots == np.arange(len(roots))
        groups, count = (np.cumsum(is_root) - 1)[roots], int(is_root.sum())
        firsts, seconds = groups[self.network.ends.T]
        between = firsts != seconds
        keys = (np.minimum(firsts, seconds) * count + np.maximum(firsts, seconds))[between]
        keys, links = np.unique(keys, return_inverse=True)
        gains = np.where(self.network.cut_by(sides), -self.weights, self.weights)
        weights = np.bincount(links, gains[between], len(keys)).astype(np.float64)
        ends = np.stack(np.divmod(keys[weights != 0], count), axis=1)
        return MaxCut(Network(count, ends), weights[weights != 0], self.value(sides), self.scale), groups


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
