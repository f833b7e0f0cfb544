"""First- and second-order conditions for a maximum of a region graph's free energy.

With multipliers y for the constraints A b = r, the Lagrangian's derivative in each entry is

    θ − κ (1 + ln b) − Aᵀy,

and its second derivative is −κ / b. Both are taken on the entries whose belief is positive.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.regions import RegionGraph
from polytope.programs.consistency import Consistency

UNDERFLOW = 1e-300  # a smaller belief has lost the digits of its logarithm
RIDGE, REFINEMENTS = 1e-11, 3  # the constraints are redundant, so their normal equations need a ridge
DENSE_UP_TO = 300  # entries
EIGENVALUE_ACCURACY = 1e-7


def consistency_residual(regions: RegionGraph, beliefs: Floats) -> float:
    """The largest violation of consistency, normalisation, non-negativity or one of the model's zeros."""
    constraints = Consistency(regions.layout, regions.parents, regions.children)
    errors = constraints.agreement @ beliefs, constraints.totals @ beliefs - 1
    misplaced = np.minimum(beliefs, 0), beliefs[regions.theta == -np.inf]
    return float(np.abs(np.concatenate([*errors, *misplaced])).max(initial=0))


def held_entries(regions: RegionGraph, beliefs: Floats) -> Bools:
    return (beliefs > UNDERFLOW) & (regions.theta > -np.inf)


def stationarity_residual(regions: RegionGraph, beliefs: Floats) -> float:
    """The largest derivative of the Lagrangian, in nats, under the least-squares multipliers."""
    held = held_entries(regions, beliefs)
    slopes = regions.theta[held] - regions.counting[regions.layout.entry_factors[held]] * np.log(
        beliefs[held]
    )
    return float(np.abs(_projector(regions, held, np.ones(len(slopes)))(slopes)).max(initial=0))


def largest_curvature(regions: RegionGraph, beliefs: Floats, budget: Budget) -> float:
    """max −Σ κ δ²/b over the directions δ that keep the constraints and have Σ δ²/b = 1.

    It is negative at a strict local maximum, and positive at a saddle.
    """
    held = held_entries(regions, beliefs)
    counting = regions.counting[regions.layout.entry_factors[held]]
    project, floor = _projector(regions, held, np.sqrt(beliefs[held])), np.abs(counting).max(initial=1)

    def lifted(direction: Floats) -> Floats:
        """Raised by `floor`, so that the directions which break constraints, at 0, are never the largest."""
        budget.require()
        return project((floor - counting) * project(direction))

    if len(counting) <= DENSE_UP_TO:
        matrix = np.reshape([lifted(unit) for unit in np.eye(len(counting))], (len(counting),) * 2)
        return float(np.linalg.eigvalsh(matrix).max(initial=0) - floor)
    operator = linalg.LinearOperator((len(counting),) * 2, lifted, dtype=np.float64)
    start = np.random.default_rng(0).normal(size=len(counting))
    return float(linalg.eigsh(operator, 1, which="LA", v0=start, tol=EIGENVALUE_ACCURACY)[0][0] - floor)


def _projector(regions: RegionGraph, held: Bools, scales: Floats) -> Callable[[Floats], Floats]:
    """The orthogonal projection onto the null space of the constraints' held columns, each scaled."""
    constraints = Consistency(regions.layout, regions.parents, regions.children)
    rows = constraints.matrix[:, np.flatnonzero(held)] @ sparse.diags_array(scales)
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    rows = sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows
    if not rows.nnz:
        return lambda vector: vector
    normal = (rows @ rows.T + RIDGE * sparse.eye_array(len(lengths))).tocsc()
    factors = linalg.splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    columns = rows.T.tocsr()

    def project(vector: Floats) -> Floats:
        for _ in range(REFINEMENTS):
            vector = vector - columns @ factors.solve(rows @ vector)
        return vector

    return project
