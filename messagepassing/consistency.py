"""The one matrix of consistency constraints, which the convex programs, PDHG and Newton's method share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from messagepassing.arrays import Bools, Floats, Ints, in_runs, owners_of
from messagepassing.connectivity import relation
from messagepassing.graph import FactorGraph
from messagepassing.layout import REMEMBERED_TERMS, Layout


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
    def of(graph: FactorGraph) -> "Consistency":
        """The local polytope: each coupling agrees with each of its variables."""
        return Consistency(graph.layout, *graph.arcs)

    @cached_property
    def marginalisation(self) -> "scipy.sparse.csr_array":
        """Sums each arc's parent down to its child's scope."""
        matrix = self.agreement.maximum(0)
        matrix.eliminate_zeros()  # older SciPy keeps them, and they would spread a child's NaN
        return matrix

    @cached_property
    def agreement(self) -> "scipy.sparse.csr_array":
        """The rows of the arcs."""
        return self.matrix[: self._arc_rows]

    @cached_property
    def totals(self) -> "scipy.sparse.csr_array":
        """Sums each factor's entries."""
        owners = self.layout.entry_factors
        return relation(owners, np.arange(len(owners)), self.layout.factor_count, len(owners))

    @cached_property
    def normalised(self) -> Ints:
        """The factors without a child."""
        return np.flatnonzero(np.bincount(self.parents, minlength=self.layout.factor_count) == 0)

    def nonzeros(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the column and the sign of each non-zero of `matrix`, in narrow types to save memory."""
        layout, sizes = self.layout, self.layout.sizes[self.parents]
        index = np.int32 if sizes.sum() + layout.entry_count < 2**31 else np.int64
        rows, columns = [], []
        arc_rows = 0
        for arcs in in_runs(np.arange(len(sizes)), sizes, REMEMBERED_TERMS):
            above, below, places = layout.arc_entries(self.parents[arcs], self.children[arcs])
            rows.append((arc_rows + places).astype(index))
            columns.append(above.astype(index))
            arc_rows += len(below)
        total_rows = arc_rows + owners_of(layout.sizes[self.normalised])
        rows += [np.arange(arc_rows), total_rows]
        columns += [layout.entries_of(self.children), layout.entries_of(self.normalised)]
        signs = np.repeat(np.array([1, -1, 1], np.int8), [sizes.sum(), arc_rows, len(total_rows)])
        return np.concatenate(rows, dtype=index), np.concatenate(columns, dtype=index), signs

    @cached_property
    def matrix(self) -> "scipy.sparse.csr_array":
        rows, columns, signs = self.nonzeros()
        shape = len(self.right_side), self.layout.entry_count
        return scipy.sparse.csr_array((signs.astype(np.float64), (rows, columns)), shape=shape)

    @cached_property
    def right_side(self) -> Floats:
        return np.append(np.zeros(self._arc_rows), np.ones(len(self.normalised)))

    def support(self, allowed: Bools) -> Bools:
        """The allowed entries that arc consistency leaves. All others are 0 in any b that keeps to those."""
        if allowed.all():
            return allowed
        links, signs = abs(self.agreement), self.agreement
        while True:
            # A row is dead if its child's entry is, or if all its parent's entries are.
            counts, balances = links @ allowed, signs @ allowed
            dead_rows = counts == np.abs(balances)
            remaining = allowed & (links.T @ dead_rows == 0)
            if np.array_equal(remaining, allowed):
                return allowed
            allowed = remaining

    def shift(self, duals: Floats) -> tuple[Ints, Ints, Floats]:
        """(parents, children, tables) for the checker's `shift`: each table moves from parent to child.

        `duals` are the y that make θ − matrixᵀy the reduced costs of max θ·b. cvxpy gives them for
        `Maximize`, and HiGHS as `row_dual` when it maximises. Values that are not finite become 0.
        """
        tables = np.asarray(duals, np.float64)[: self._arc_rows]
        return self.parents, self.children, np.where(np.isfinite(tables), tables, 0.0)

    @property
    def _arc_rows(self) -> int:
        return int(self.layout.sizes[self.children].sum())
