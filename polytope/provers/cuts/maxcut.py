"""The maximum cut problem, which every binary pairwise model is, and its contractions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles.inequalities import Network
from messagepassing.kernels import kernel, subroutine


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
        roots = np.arange(self.network.node_count)
        sides = np.zeros(self.network.node_count, bool)
        _merge(self.network.ends[links], cut[links], roots, sides)
        return roots, sides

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
def _merge(ends: Ints, cut: Bools, parents: Ints, sides: Bools) -> None:
    """Union–find in which a node also knows whether its side differs from its parent's."""
    for link in range(len(cut)):
        first, first_side = _find(ends[link, 0], parents, sides)
        second, second_side = _find(ends[link, 1], parents, sides)
        if first != second:
            parents[max(first, second)] = min(first, second)
            sides[max(first, second)] = first_side ^ second_side ^ cut[link]
    for node in range(len(parents)):
        sides[node] ^= sides[parents[node]]
        parents[node] = parents[parents[node]]


@subroutine
def _find(node: int, parents: Ints, sides: Bools) -> tuple[int, bool]:
    side = False
    while parents[node] != node:
        sides[node] ^= sides[parents[node]]
        parents[node] = parents[parents[node]]
        side ^= sides[node]
        node = parents[node]
    return node, side
