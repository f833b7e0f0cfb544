"""The one sparse matrix of constraints that every program shares, on cvxpy or on highspy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.regions.structure import RegionGraph

BYTES_PER_TERM = 2000  # what cvxpy and a solver hold for one non-zero of the constraints
BYTES_PER_PLACEMENT = 100  # for each factor, at each entry of the region that holds it


@dataclass(frozen=True, eq=False)
class Consistency:
    """The polytope {b ≥ 0 : matrix @ b = right_side}, with a column for each entry of `layout`.

    The first rows say Σ_{x_p ~ x_c} b_p(x_p) − b_c(x_c) = 0, for each arc p → c and each entry of c.
    The rest say Σ b_f = 1 for each factor without a child, which normalises all the others too.
    """

    layout: Layout
    parents: Ints
    children: Ints

    @staticmethod
    def of(graph: FactorGraph) -> Consistency:
        """The local polytope: each coupling agrees with each of its variables."""
        return Consistency(graph.layout, *graph.arcs)

    @staticmethod
    def of_regions(regions: RegionGraph) -> Consistency:
        """Each region agrees with each of its children."""
        return Consistency(regions.layout, regions.parents, regions.children)

    @cached_property
    def marginalisation(self) -> sparse.csr_array:
        """Sums each arc's parent down to its child's scope."""
        rows = self.layout.projection(self.parents, self.children)
        return ones_at(rows, self.layout.entries_of(self.parents), self._arc_shape)

    @cached_property
    def agreement(self) -> sparse.csr_array:
        """The rows of the arcs."""
        columns = self.layout.entries_of(self.children)
        return self.marginalisation - ones_at(np.arange(len(columns)), columns, self._arc_shape)

    @cached_property
    def totals(self) -> sparse.csr_array:
        """Sums each factor's entries."""
        layout = self.layout
        shape = (layout.factor_count, layout.entry_count)
        return ones_at(layout.entry_factors, np.arange(layout.entry_count), shape)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        childless = np.bincount(self.parents, minlength=self.layout.factor_count) == 0
        return sparse.vstack([self.agreement, self.totals[np.flatnonzero(childless)]], format="csr")

    @cached_property
    def right_side(self) -> Floats:
        return (np.arange(self.matrix.shape[0]) >= self._arc_shape[0]).astype(np.float64)

    def support(self, allowed: Bools) -> Bools:
        """The allowed entries that arc consistency leaves. All others are 0 in any b that keeps to those."""
        if allowed.all():
            return allowed
        links, signs = abs(self.agreement), self.agreement
        while True:
            # A row is dead if its child's entry is, or if all its parent's entries are.
            counts, balances = links @ allowed, signs @ allowed
            remaining = allowed & (links.T @ (counts == np.abs(balances)) == 0)
            if np.array_equal(remaining, allowed):
                return allowed
            allowed = remaining

    def shift(self, duals: Floats) -> tuple[Ints, Ints, Floats]:
        """(parents, children, tables) for the checker's `shift`: each table moves from parent to child.

        `duals` are the y that make θ − matrixᵀy the reduced costs of max θ·b. cvxpy gives them for
        `Maximize`, and HiGHS as `row_dual` when it maximises. Values that are not finite become 0.
        """
        tables = np.asarray(duals, np.float64)[: self._arc_shape[0]]
        return self.parents, self.children, np.where(np.isfinite(tables), tables, 0.0)

    @property
    def _arc_shape(self) -> tuple[int, int]:
        return int(self.layout.sizes[self.children].sum()), self.layout.entry_count


def require_room(regions: RegionGraph, budget: Budget) -> None:
    """Raise OverBudget unless a program over these regions fits. It reads only their sizes."""
    sizes = regions.layout.sizes
    terms = sizes.sum(dtype=float) + sizes[regions.parents].sum(dtype=float)
    budget.require(BYTES_PER_TERM * terms + BYTES_PER_PLACEMENT * sizes[regions.homes].sum(dtype=float))


def ones_at(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)
