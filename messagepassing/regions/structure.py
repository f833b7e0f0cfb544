"""The region graph: one form for the Bethe, tree-reweighted, Kikuchi and junction-tree free energies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.connectivity import relation
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.scopes import joined, pairs_of


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """F(b) = constant + ⟨theta, b⟩ + Σ_r counting[r] · H(b_r), with b_p agreeing with b_c on arcs p → c.

    Region r is factor r of `layout`, so `layout.projection(parents, children)` gives the constraints.
    Factor f of the graph is counted once, in region `homes[f]` (−1 if no region contains it).
    `reweighted` says that the counting numbers are meant not to add up to 1, as tree-reweighted ones are.
    """

    graph: FactorGraph
    layout: Layout
    parents: Ints
    children: Ints
    counting: Floats
    homes: Ints
    reweighted: bool = False

    @property
    def scopes(self) -> list[tuple[int, ...]]:
        return list(map(tuple, self.layout.scopes()))

    @cached_property
    def ancestors(self) -> csr_array:
        """[r, s] is true where arcs lead from s down to r."""
        return ancestry(self.parents, self.children, self.layout.factor_count)

    @cached_property
    def outer_arcs(self) -> tuple[Ints, Ints]:
        """Arcs from each region without parents to its descendants: the same constraints, in two layers."""
        inner, outer = pairs_of(self.ancestors)
        top = np.diff(self.ancestors.indptr)[outer] == 0
        order = np.lexsort((inner[top], outer[top]))
        return outer[top][order], inner[top][order]

    @cached_property
    def essential(self) -> Bools:
        """Outer arcs that imply the rest: for each arc p → c, the one to c from a fixed top above p."""
        outer, inner = self.outer_arcs
        count = self.layout.factor_count
        tops = np.arange(count)
        tops[inner] = outer
        return np.isin(outer * count + inner, tops[self.parents] * count + self.children)

    @cached_property
    def theta(self) -> Floats:
        """The sum of the factors that live in each region."""
        region_entries, factor_entries = self._placement
        sums = np.bincount(region_entries, self.graph.theta[factor_entries], self.layout.entry_count)
        return sums.astype(np.float64, copy=False)

    def factor_beliefs(self, region_beliefs: Floats) -> Floats:
        """The marginal of each factor's home on the factor's scope, for each entry of the graph."""
        region_entries, factor_entries = self._placement
        sums = np.bincount(factor_entries, region_beliefs[region_entries], self.graph.layout.entry_count)
        return sums.astype(np.float64, copy=False)

    @cached_property
    def _placement(self) -> tuple[Ints, Ints]:
        factors = self.layout.factor_count + np.arange(len(self.homes))
        both = joined(self.layout, self.graph.layout)
        return self.layout.entries_of(self.homes), both.projection(self.homes, factors)


def ancestry(parents: Ints, children: Ints, count: int) -> csr_array:
    """The transitive closure of the arcs, with a row for each descendant."""
    closure, size = relation(children, parents, count), -1
    while closure.nnz > size:
        size = closure.nnz
        closure = closure + closure @ closure
    if closure.diagonal().any():
        raise InputError(f"region {closure.diagonal().argmax()}: the arcs make it its own ancestor")
    return closure


def moebius_numbers(ancestors: csr_array) -> Floats:
    """κ_r = 1 − Σ κ_s over the ancestors s of r. Each round settles one more layer."""
    counting = np.ones(ancestors.shape[0])
    while not np.array_equal(counting, following := 1 - ancestors @ counting):
        counting = following
    return counting
