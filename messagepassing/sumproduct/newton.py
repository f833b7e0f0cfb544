"""Newton's method on the fixed-point equations, for when strong couplings slow the sweeps to a crawl.

With A b = e the consistency constraints, the equations are θ − c ln b + Aᵀλ = 0, and λ holds the messages.
They are followed along a primal-dual path, with slacks z and b z = μ → 0, which keeps the beliefs positive.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.sumproduct.engine import Engine

MOST_STEPS = 120
MOST_NONZEROS = 10**7  # of the linear system
MOST_OPERATIONS = 2e10  # of one factorisation, as its envelope bounds them
REGULARISATION = 1e-11  # relative to the diagonal, since the constraints are redundant
PIVOT_THRESHOLD = 0.01
LEAST_SHARE = 4.0**-3
LEAST_CURVATURE = 1e-6
FIRST_SHRINK, FASTEST_SHRINK, CAUTIOUS_SHRINK = 0.3, 0.1, 0.9  # of μ; the last, where F is not concave
TO_BOUNDARY = 0.99
FINAL_BARRIER = 1e-13
FINAL_ERROR = 1e-11


@dataclass(frozen=True)
class _Equations:
    """Over the entries that are still possible."""

    matrix: sparse.csc_array
    right_side: Floats
    theta: Floats
    counting: Floats
    outer: Bools


def solved_messages(engine: Engine, theta: Floats, counting: Floats) -> tuple[Floats, Floats] | None:
    """The messages and log-beliefs of a stationary point; None if it is too costly, or was not reached."""
    layout, logs = engine.layout, engine.log_beliefs()
    widths = np.bincount(engine.parents, layout.sizes[engine.children])
    if logs is None or widths @ widths + len(engine.stars.cells) > MOST_NONZEROS:
        return None
    possible = np.flatnonzero(logs > -np.inf)
    regions, matrix = layout.entry_factors[possible], _constraints(engine)[:, possible]
    if _operations(abs(matrix) @ abs(matrix).T) > MOST_OPERATIONS:
        return None
    count = len(engine.state.messages)
    right_side = (np.arange(matrix.shape[0]) >= count).astype(float)
    shifted = (theta - np.repeat(_peaks(engine, theta, logs), layout.sizes))[possible]
    equations = _Equations(matrix, right_side, shifted, counting[regions], engine.is_outer[regions])
    found = _follow_path(equations, 1 / np.bincount(regions)[regions], engine.budget)
    if found is None:
        return None
    multipliers, logs[possible] = found[0], np.log(found[1])
    weights = np.repeat(engine.counting[engine.parents], layout.sizes[engine.children])
    return np.where(engine.state.messages > -np.inf, multipliers[:count] / weights, -np.inf), logs


def _peaks(engine: Engine, theta: Floats, logs: Floats) -> Floats:
    return np.maximum.reduceat(np.where(logs > -np.inf, theta, -np.inf), engine.layout.table_offsets[:-1])


def _constraints(engine: Engine) -> sparse.csc_array:
    """A row for each message, b_α reduced to β less b_β, and then one for each region's total."""
    layout, stars, count = engine.layout, engine.stars, len(engine.state.messages)
    reduced = stars.cells + np.repeat(stars.message_offsets[:-1], layout.sizes[engine.parents])
    roots = np.flatnonzero(np.diff(stars.star_offsets) == 0)
    totals = count + np.repeat(np.arange(len(roots)), layout.sizes[roots])
    rows = np.concatenate([np.arange(count), reduced, totals])
    columns = layout.entries_of(np.concatenate([engine.children, engine.parents, roots]))
    signs = np.where(np.arange(len(rows)) < count, -1.0, 1.0)
    return sparse.csc_array((signs, (rows, columns)), shape=(count + len(roots), layout.entry_count))


def _operations(pattern: sparse.sparray) -> float:
    ranks = np.argsort(reverse_cuthill_mckee(pattern.tocsr(), symmetric_mode=True))
    rows, columns = pattern.nonzero()
    reaches = np.zeros(len(ranks), np.int64)
    np.maximum.at(reaches, rows, ranks[rows] - ranks[columns])
    return float(np.square(reaches, dtype=float).sum())


def _follow_path(equations: _Equations, beliefs: Floats, budget: Budget) -> tuple[Floats, Floats] | None:
    matrix, multipliers = equations.matrix, np.zeros(equations.matrix.shape[0])
    slacks = (1 + np.abs(equations.theta).mean() + np.abs(equations.counting).max()) / beliefs
    shrink, share = FIRST_SHRINK, 0.0
    for _ in range(MOST_STEPS):
        if budget.spent:
            break
        gradient = equations.theta - equations.counting * np.log(beliefs) + matrix.T @ multipliers
        violation, barrier = equations.right_side - matrix @ beliefs, (beliefs * slacks).mean()
        error = max(np.abs(violation).max(), np.abs(beliefs * (gradient + slacks)).max())
        if barrier < 2 * FINAL_BARRIER and error < FINAL_ERROR:
            return multipliers, beliefs
        target = max(shrink * barrier, FINAL_BARRIER) / beliefs
        try:
            step, multiplier_step, share = _ascent(
                equations, beliefs, slacks, gradient + target, violation, share
            )
        except RuntimeError:  # SuperLU's word for a singular matrix
            break
        slack_step = target - slacks - slacks * step / beliefs
        length = TO_BOUNDARY / max(TO_BOUNDARY, (-step / beliefs).max(), (-slack_step / slacks).max())
        if not length > FINAL_ERROR:
            break
        beliefs, slacks = beliefs + length * step, slacks + length * slack_step
        multipliers += length * multiplier_step
        shrink = CAUTIOUS_SHRINK if share else max(FASTEST_SHRINK, (1 - length) ** 2)
    return None


def _ascent(
    equations: _Equations, beliefs: Floats, slacks: Floats, gradient: Floats, violation: Floats, share: float
) -> tuple[Floats, Floats, float]:
    """A step along which F curves down, and the share of the negative entropies left out to get one."""
    curvature, negative = (equations.counting + slacks) / beliefs, (-equations.counting).clip(0) / beliefs
    share = share / 4 if share > LEAST_SHARE else 0.0
    while True:
        step, multiplier_step = _direction(equations, curvature + share * negative, gradient, violation)
        if share == 1 or (curvature + (share - LEAST_CURVATURE) * negative) @ step**2 >= 0:
            return step, multiplier_step, share
        share = max(4 * share, LEAST_SHARE)


def _direction(
    equations: _Equations, curvature: Floats, gradient: Floats, violation: Floats
) -> tuple[Floats, Floats]:
    """Solve D Δb − Aᵀ Δλ = gradient and A Δb = violation, after eliminating the outer beliefs."""
    outer = equations.outer
    above, below = equations.matrix[:, outer], equations.matrix[:, ~outer]
    scaled = above @ sparse.diags_array(1 / curvature[outer])
    normal = scaled @ above.T
    diagonal = np.where(normal.diagonal() > 0, normal.diagonal(), 1.0)
    system = sparse.block_array(
        [
            [normal + sparse.diags_array(REGULARISATION * diagonal), below],
            [below.T, sparse.diags_array(-curvature[~outer])],
        ]
    )
    sizes = np.append(diagonal, np.abs(curvature[~outer]) + abs(below.T) @ (1 / diagonal))
    scale = sparse.diags_array(sizes**-0.5)
    factors = splu(
        (scale @ system @ scale).tocsc(), "MMD_AT_PLUS_A", PIVOT_THRESHOLD, options={"SymmetricMode": True}
    )
    solution = scale @ factors.solve(
        scale @ np.append(violation - scaled @ gradient[outer], -gradient[~outer])
    )
    multiplier_step, step = solution[: len(violation)], np.empty(len(outer))
    step[outer] = (gradient[outer] + above.T @ multiplier_step) / curvature[outer]
    step[~outer] = solution[len(violation) :]
    return step, multiplier_step
