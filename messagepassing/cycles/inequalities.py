"""Cycle inequalities (Barahona and Mahjoub 1986).

Put each node of a network on one of two sides, and call a link cut if its ends differ. A cycle has an
even number of cut links. So if an odd number of its links are marked `odd`, then

    slack = Σ_{not odd} cut + Σ_{odd} (1 − cut) − 1 ≥ 0.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, flattened, offsets_of, ranges


class Adjacency(NamedTuple):
    """Node v has the arcs offsets[v] : offsets[v + 1], each with its other end and its link."""

    offsets: Ints
    neighbours: Ints
    links: Ints


@dataclass(frozen=True, eq=False)
class Network:
    """An undirected graph, which may have parallel links."""

    node_count: int
    ends: Ints  # shape (links, 2)

    @property
    def link_count(self) -> int:
        return len(self.ends)

    @cached_property
    def adjacency(self) -> Adjacency:
        arcs = np.argsort(self.ends.ravel(), kind="stable")
        degrees = np.bincount(self.ends.ravel(), minlength=self.node_count)
        return Adjacency(offsets_of(degrees), self.ends.ravel()[arcs ^ 1], arcs >> 1)

    @cached_property
    def by_degree(self) -> Ints:
        """The nodes, those with most links first."""
        return np.argsort(-np.diff(self.adjacency.offsets), kind="stable")

    def cut_by(self, sides: np.ndarray) -> Bools:
        return sides[self.ends[:, 0]] != sides[self.ends[:, 1]]


@dataclass(frozen=True, eq=False)
class Cycles:
    """Inequality c has the next `lengths[c]` items of `links` and `odd`, in order round its cycle."""

    lengths: Ints
    links: Ints
    odd: Bools

    @staticmethod
    def joined(*parts: Cycles) -> Cycles:
        if len(parts) == 1:
            return parts[0]
        lengths = flattened((part.lengths for part in parts), np.int64)
        links = flattened((part.links for part in parts), np.int64)
        odd = flattened((part.odd for part in parts), bool)
        return Cycles(lengths, links, odd)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, chosen: Ints | Bools | slice) -> Cycles:
        lengths = self.lengths[chosen]
        items = ranges(self.offsets[:-1][chosen], lengths)
        return Cycles(lengths, self.links[items], self.odd[items])

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.lengths)

    @cached_property
    def keys(self) -> Ints:
        """A hash of each inequality, whatever the order of its items. A collision only loses a cut."""
        mixed = (2 * self.links + self.odd + 1) * 0x2545F4914F6CDD1D
        return self.totals((mixed ^ (mixed >> 29)) * mixed)

    def totals(self, items: np.ndarray) -> np.ndarray:
        """The sum over each cycle of a value for each item."""
        return np.add.reduceat(items, self.offsets[:-1])

    def slacks(self, cut: Floats) -> Floats:
        """Negative where violated, given each link's probability of being cut."""
        return self.totals(np.abs(cut[self.links] - self.odd)) - 1.0

    def without(self, known: Cycles) -> Cycles:
        """Those that are not among the known ones, each once."""
        if not len(self):
            return self
        keys = np.concatenate([known.keys, self.keys])
        order = np.argsort(keys)
        keys = keys[order]
        firsts = np.minimum.reduceat(order, np.flatnonzero(np.append(True, keys[1:] != keys[:-1])))
        new = firsts[firsts >= len(known)] - len(known)
        return self if len(new) == len(self) else self[np.sort(new)]

    def nodes(self, network: Network) -> Ints:
        """For each item, the node at which its link starts. It ends at the node of the next item."""
        previous = np.arange(len(self.links)) - 1
        previous[self.offsets[:-1]] += self.lengths
        ends = network.ends[self.links]
        nodes = np.where((ends[:, :1] == ends[previous]).any(axis=1), ends[:, 0], ends[:, 1])
        parallel = self.offsets[:-1][self.lengths == 2]
        nodes[parallel], nodes[parallel + 1] = ends[parallel].T
        return nodes


@dataclass(frozen=True, eq=False)
class CutPool:
    """A cutting-plane loop's inequalities, with multipliers and ages. Immutable, so leaves can share one."""

    cycles: Cycles = field(default_factory=Cycles.joined)
    multipliers: Floats = field(default_factory=lambda: np.zeros(0))
    idle_rounds: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # in a row with multiplier 0

    def __len__(self) -> int:
        return len(self.cycles)

    def __getitem__(self, chosen: Ints | Bools) -> CutPool:
        return CutPool(self.cycles[chosen], self.multipliers[chosen], self.idle_rounds[chosen])

    def plus(self, found: Cycles) -> CutPool:
        """With those of the inequalities that it lacks appended, each with a multiplier of 0."""
        return self.extended(found.without(self.cycles))

    def extended(self, new: Cycles) -> CutPool:
        """The same, for inequalities that it is known to lack."""
        return CutPool(
            Cycles.joined(self.cycles, new),
            np.append(self.multipliers, np.zeros(len(new))),
            np.append(self.idle_rounds, np.zeros(len(new), np.int64)),
        )

    def priced(self, multipliers: Floats) -> CutPool:
        """After a round that gave these multipliers."""
        return CutPool(self.cycles, multipliers, np.where(multipliers > 0, 0, self.idle_rounds + 1))

    def binding(self, least: float = 0.0) -> CutPool:
        """The inequalities whose multipliers exceed `least`."""
        return self[self.multipliers > least]
