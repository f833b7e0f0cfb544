"""First- and second-order conditions for a maximum of a region graph's free energy.

With multipliers y for the constraints A b = r, the Lagrangian's derivative in each entry is

    θ − κ (1 + ln b) − Aᵀy,

and its second derivative is −κ / b. Both are taken on the entries whose belief is positive.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget, OverBudget
from messagepassing.consistency import Consistency
from messagepassing.regions import RegionGraph

UNDERFLOW = 1e-300  # a smaller belief has lost the digits of its logarithm
ACCURACY, REFINEMENTS = 1e-10, 2  # of the least-squares multipliers
RIDGE = 1e-8  # the constraints are redundant
DENSE_UP_TO, MOST_ENTRIES = 100, 500_000
CURVATURE_ACCURACY = 1e-3


def consistency_residual(regions: RegionGraph, beliefs: Floats) -> float:
    """The largest violation of consistency, normalisation, non-negativity or one of the model's zeros."""
    constraints = Consistency.of_regions(regions)
    errors = constraints.agreement @ beliefs, constraints.totals @ beliefs - 1
    misplaced = np.minimum(beliefs, 0), beliefs[regions.theta == -np.inf]
    return float(np.abs(np.concatenate([*errors, *misplaced])).max(initial=0))


def held_entries(regions: RegionGraph, beliefs: Floats) -> Bools:
    return (beliefs > UNDERFLOW) & (regions.theta > -np.inf)


def stationarity_residual(regions: RegionGraph, beliefs: Floats, budget: Budget) -> float:
    """The largest derivative of the Lagrangian, in nats, under the least-squares multipliers."""
    held = held_entries(regions, beliefs)
    counting = regions.counting[regions.layout.entry_factors[held]]
    slopes = regions.theta[held] - counting * np.log(beliefs[held])
    rows = _unit_rows(regions, held, np.ones(len(slopes)))
    columns = rows.T.tocsr()

    def combined(multipliers: Floats) -> Floats:
        budget.require()
        return columns @ multipliers

    operator = linalg.LinearOperator(columns.shape, combined, rows.dot, dtype=np.float64)
    for _ in range(REFINEMENTS):
        if rows.nnz and np.abs(slopes).max() > ACCURACY:
            slopes = slopes - columns @ linalg.lsqr(operator, slopes, atol=ACCURACY, btol=ACCURACY)[0]
    return float(np.abs(slopes).max(initial=0))


def largest_rise(regions: RegionGraph, beliefs: Floats) -> float:
    """The most that outer regions ask of an inner entry beyond its belief: Σ_p κ_p ln(marginal of b_p / b).

    An absolute residual cannot see an improbable entry that is still growing, as all are near a vertex that
    repels. This relative one is 0 at a fixed point, and negative where an entry dies away.
    """
    layout = regions.layout
    parents, children = regions.outer_arcs
    marginals = Consistency(layout, parents, children).marginalisation @ beliefs
    below = layout.entries_of(children)
    ratios = np.log(np.maximum(marginals, UNDERFLOW) / np.maximum(beliefs[below], UNDERFLOW))
    weights = np.repeat(regions.counting[parents], layout.sizes[children])
    return float(np.bincount(below, weights * ratios).max(initial=0))


def largest_curvature(regions: RegionGraph, beliefs: Floats, budget: Budget) -> float:
    """max −Σ κ δ²/b over the directions δ that keep the constraints and have Σ δ²/b = 1.

    It is negative at a strict local maximum, and positive at a saddle.
    """
    held = held_entries(regions, beliefs)
    counting = regions.counting[regions.layout.entry_factors[held]]
    count = len(counting)
    if count > MOST_ENTRIES:
        raise OverBudget(f"the curvature is found for {MOST_ENTRIES:,} entries at most")
    rows = _unit_rows(regions, held, np.sqrt(beliefs[held]))
    # This augmented system stays sparse where a hub would fill rows · rowsᵀ.
    ridge = -RIDGE * sparse.eye_array(rows.shape[0])
    system = sparse.block_array([[sparse.eye_array(count), rows.T], [rows, ridge]], format="csc")
    factors = linalg.splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    floor = counting.max(initial=1)

    def project(direction: Floats) -> Floats:
        """Onto the null space of the constraints."""
        return factors.solve(np.append(direction, np.zeros(rows.shape[0])))[:count]

    def lifted(direction: Floats) -> Floats:
        """Raised by `floor`, so that the directions which break constraints, at 0, are never the largest."""
        budget.require()
        return project((floor - counting) * project(direction))

    if count <= DENSE_UP_TO:
        return float(np.linalg.eigvalsh(np.apply_along_axis(lifted, 0, np.eye(count))).max() - floor)
    operator = linalg.LinearOperator((count, count), lifted, dtype=np.float64)
    start = np.random.default_rng(0).normal(size=count)
    return float(linalg.eigsh(operator, 1, which="LA", v0=start, tol=CURVATURE_ACCURACY / 10)[0][0] - floor)


def _unit_rows(regions: RegionGraph, held: Bools, scales: Floats) -> sparse.csr_array:
    """The constraints' held columns, each scaled, in rows of length 1."""
    rows = Consistency.of_regions(regions).matrix[:, np.flatnonzero(held)] @ sparse.diags_array(scales)
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    return sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows
