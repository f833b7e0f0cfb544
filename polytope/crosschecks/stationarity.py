"""First- and second-order conditions for a maximum of a region graph's free energy.

With multipliers y for the constraints A b = r, the Lagrangian's derivative in each entry is

    θ − κ (1 + ln b) − Aᵀy,

and its second derivative is −κ / b. Both are taken on the entries whose belief is positive.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency
from messagepassing.regions import RegionGraph

UNDERFLOW = 1e-300  # a smaller belief has lost the digits of its logarithm
ACCURACY, REFINEMENTS = 1e-10, 2  # of the least-squares multipliers
RIDGE = 1e-8  # the constraints are redundant
DENSE_UP_TO, MOST_ENTRIES = 100, 500_000
CURVATURE_ACCURACY = 1e-3


class Lagrangian:
    """The Lagrangian of the regions' free energy, at a belief for each of their entries."""

    def __init__(self, regions: RegionGraph, beliefs: Floats) -> None:
        self.regions = regions
        self.beliefs = beliefs
        self.constraints = regions.consistency
        self.held = (beliefs > UNDERFLOW) & (regions.theta > -np.inf)
        self.counting = regions.counting[regions.layout.entry_factors[self.held]]

    def consistency(self) -> float:
        """The largest violation of consistency, normalisation, non-negativity or one of the model's zeros."""
        errors = self.constraints.agreement @ self.beliefs, self.constraints.totals @ self.beliefs - 1
        misplaced = np.minimum(self.beliefs, 0), self.beliefs[self.regions.theta == -np.inf]
        return float(np.abs(np.concatenate([*errors, *misplaced])).max(initial=0))

    def stationarity(self, budget: Budget) -> float:
        """The largest derivative, in nats, under the least-squares multipliers."""
        slopes = self.regions.theta[self.held] - self.counting * np.log(self.beliefs[self.held])
        rows = self._unit_rows(np.ones(len(slopes)))
        columns = rows.T.tocsr()

        def combined(multipliers: Floats) -> Floats:
            budget.require()
            return columns @ multipliers

        operator = linalg.LinearOperator(columns.shape, combined, rows.dot, dtype=np.float64)
        for _ in range(REFINEMENTS):
            if rows.nnz and np.abs(slopes).max() > ACCURACY:
                slopes = slopes - columns @ linalg.lsqr(operator, slopes, atol=ACCURACY, btol=ACCURACY)[0]
        return float(np.abs(slopes).max(initial=0))

    def rise(self) -> float:
        """The most that outer regions ask of an inner entry beyond its belief: Σ κ_p ln(b_p's marginal / b).

        An absolute residual cannot see an improbable entry that is still growing, as all are near a vertex
        that repels. This relative one is 0 at a fixed point, and negative where an entry dies away.
        """
        layout = self.regions.layout
        parents, children = self.regions.outer_arcs
        marginals = Consistency(layout, parents, children).marginalisation @ self.beliefs
        below = layout.entries_of(children)
        ratios = np.log(np.maximum(marginals, UNDERFLOW) / np.maximum(self.beliefs[below], UNDERFLOW))
        weights = np.repeat(self.regions.counting[parents], layout.sizes[children])
        return float(np.bincount(below, weights * ratios).max(initial=0))

    def curvature(self, budget: Budget) -> float:
        """max −Σ κ δ²/b over the directions δ that keep the constraints and have Σ δ²/b = 1.

        It is negative at a strict local maximum, and positive at a saddle.
        """
        count = len(self.counting)
        if count > MOST_ENTRIES:
            raise OverBudget(f"the curvature is found for {MOST_ENTRIES:,} entries at most")
        rows = self._unit_rows(np.sqrt(self.beliefs[self.held]))
        # This augmented system stays sparse where a hub would fill rows · rowsᵀ.
        ridge = -RIDGE * sparse.eye_array(rows.shape[0])
        system = sparse.block_array([[sparse.eye_array(count), rows.T], [rows, ridge]], format="csc")
        factors = linalg.splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        floor = self.counting.max(initial=1)

        def project(direction: Floats) -> Floats:
            """Onto the null space of the constraints."""
            return factors.solve(np.append(direction, np.zeros(rows.shape[0])))[:count]

        def lifted(direction: Floats) -> Floats:
            """Raised by `floor`, so that directions which break constraints, at 0, are never the largest."""
            budget.require()
            return project((floor - self.counting) * project(direction))

        if count <= DENSE_UP_TO:
            return float(np.linalg.eigvalsh(np.apply_along_axis(lifted, 0, np.eye(count))).max() - floor)
        operator = linalg.LinearOperator((count, count), lifted, dtype=np.float64)
        start = np.random.default_rng(0).normal(size=count)
        eigenvalues, _ = linalg.eigsh(operator, 1, which="LA", v0=start, tol=CURVATURE_ACCURACY / 10)
        return float(eigenvalues[0] - floor)

    def _unit_rows(self, scales: Floats) -> sparse.csr_array:
        """The constraints' held columns, each scaled, in rows of length 1."""
        rows = self.constraints.matrix[:, np.flatnonzero(self.held)] @ sparse.diags_array(scales)
        lengths = np.sqrt(rows.power(2).sum(axis=1))
        return sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows
