"""Newton's method on the fixed-point equations, for when strong couplings slow the sweeps to a crawl.

With A b = e the consistency constraints, the equations are θ − c ln b + Aᵀλ = 0, and λ holds the messages.
They are followed along a primal-dual path, with slacks z and b z = μ → 0, which keeps the beliefs positive.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.regions.structure import RegionGraph
from messagepassing.sumproduct.engine import Engine
from messagepassing.tables import maxima

MOST_STEPS = 200
MOST_NONZEROS = 10**7  # of the linear system
MOST_OPERATIONS = 2e10  # of one factorisation, as its envelope bounds them
OPERATIONS_PER_SECOND = 3e8  # of one factorisation, for each second that the whole path takes
BYTES_PER_NONZERO = 24
REGULARISATION = 1e-11  # relative to the diagonal, since the constraints are redundant
LEAST_WEIGHT = 1e-3  # of |c + z|, which is inverted
PIVOT_THRESHOLD = 0.01
LEAST_SHARE = 4.0**-3
LEAST_CURVATURE = 1e-6
FIRST_SHRINK, FASTEST_SHRINK, CAUTIOUS_SHRINK = 0.3, 0.1, 0.9  # of μ; the last, where F is not concave
NEARBY_BLUR = 1e-3
TO_BOUNDARY = 0.99
FINAL_BARRIER = 1e-13
FINAL_ERROR = 1e-11


@dataclass(frozen=True)
class _Equations:
    """Over the entries that are still possible."""

    matrix: sparse.csr_array
    right_side: Floats
    theta: Floats
    counting: Floats
    budget: Budget


def solved_messages(engine: Engine, regions: RegionGraph, nearby: bool) -> tuple[Floats, Floats] | None:
    """The messages and log-beliefs of a stationary point; None if it is too costly, or was not reached.

    The path starts from uniform beliefs or, for a `nearby` point, from close to the engine's.
    """
    layout, logs = engine.layout, engine.log_beliefs()
    if logs is None or len(engine.stars.cells) > MOST_NONZEROS:
        return None
    messages = np.where(engine.state.messages > -np.inf, 0.0, -np.inf)
    sizes = layout.sizes[engine.children]
    possible = np.flatnonzero(logs > -np.inf)
    used = np.flatnonzero(np.repeat(regions.essential, sizes) & (messages == 0))
    matrix, owners = _constraints(engine, used)[:, possible], layout.entry_factors[possible]
    if not _affordable(matrix, engine.budget):
        return None
    peaks = maxima(layout, np.where(logs > -np.inf, regions.theta, -np.inf))
    theta, counting = regions.theta[possible] - peaks[owners], regions.counting[owners]
    right_side = (np.arange(matrix.shape[0]) >= len(used)).astype(float)
    equations = _Equations(matrix.tocsr(), right_side, theta, counting, engine.budget)
    blur = NEARBY_BLUR if nearby else 1.0
    beliefs = (1 - blur) * np.exp(logs[possible]) + blur / np.bincount(owners)[owners]
    barrier = blur * (1 + np.abs(theta).mean() + np.abs(counting).max())
    # SuperLU raises RuntimeError on a singular matrix.
    with suppress(OverBudget, RuntimeError, FloatingPointError), np.errstate(all="raise", under="ignore"):
        if found := _follow_path(equations, beliefs, barrier / beliefs):
            messages[used] = found[0][: len(used)] / np.repeat(engine.counting[engine.parents], sizes)[used]
            logs[possible] = np.log(found[1])
            return messages, logs
    return None


def _constraints(engine: Engine, used: Ints) -> sparse.csc_array:
    """A row for each used message, b_α reduced to β less b_β, and then one for each outer region's total."""
    layout, stars, count = engine.layout, engine.stars, len(engine.state.messages)
    reduced = stars.cells + np.repeat(stars.message_offsets[:-1], layout.sizes[engine.parents])
    roots = np.flatnonzero(np.diff(stars.star_offsets) == 0)
    totals = count + np.repeat(np.arange(len(roots)), layout.sizes[roots])
    rows = np.concatenate([np.arange(count), reduced, totals])
    columns = layout.entries_of(np.concatenate([engine.children, engine.parents, roots]))
    signs = np.where(np.arange(len(rows)) < count, -1.0, 1.0)
    matrix = sparse.csr_array((signs, (rows, columns)), shape=(count + len(roots), layout.entry_count))
    return matrix[np.append(used, count + np.arange(len(roots)))].tocsc()


def _affordable(matrix: sparse.csc_array, budget: Budget) -> bool:
    """Whether A Aᵀ can be factorised, going by its envelope in the reverse Cuthill–McKee order."""
    products = np.square(np.diff(matrix.indptr), dtype=float).sum()
    if products > min(MOST_NONZEROS, budget.memory / BYTES_PER_NONZERO):
        return False
    pattern = (abs(matrix) @ abs(matrix).T).tocsr()
    ranks = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    rows, columns = pattern.nonzero()
    reaches = np.zeros(len(ranks))
    np.maximum.at(reaches, rows, (ranks[rows] - ranks[columns]).astype(float))
    operations = min(MOST_OPERATIONS, OPERATIONS_PER_SECOND * budget.seconds_left)
    return bool(reaches @ reaches <= operations and BYTES_PER_NONZERO * reaches.sum() <= budget.memory)


def _follow_path(equations: _Equations, beliefs: Floats, slacks: Floats) -> tuple[Floats, Floats] | None:
    """The multipliers and the beliefs at its end."""
    matrix, multipliers = equations.matrix, np.zeros(equations.matrix.shape[0])
    shrink, share = FIRST_SHRINK, 0.0
    for _ in range(MOST_STEPS):
        gradient = equations.theta - equations.counting * np.log(beliefs) + matrix.T @ multipliers
        violation = equations.right_side - matrix @ beliefs
        barrier = (beliefs * slacks).mean()
        error = max(np.abs(violation).max(), np.abs(beliefs * (gradient + slacks)).max())
        if barrier < 2 * FINAL_BARRIER and error < FINAL_ERROR:
            return multipliers, beliefs
        target = max(shrink * barrier, FINAL_BARRIER) / beliefs
        step, multiplier_step, share = _ascent(
            equations, beliefs, slacks, gradient + target, violation, share
        )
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
    negative = (-equations.counting).clip(0)
    share = share / 4 if share > LEAST_SHARE else 0.0
    while True:
        equations.budget.require()
        weights = equations.counting + slacks + share * negative
        weights[np.abs(weights) < LEAST_WEIGHT] = LEAST_WEIGHT
        step, multiplier_step = _direction(equations.matrix, beliefs / weights, gradient, violation)
        if share == 1 or (weights - LEAST_CURVATURE * negative) @ (step**2 / beliefs) >= 0:
            return step, multiplier_step, share
        share = max(4 * share, LEAST_SHARE)


def _direction(
    matrix: sparse.csr_array, inverse: Floats, gradient: Floats, violation: Floats
) -> tuple[Floats, Floats]:
    """Solve Δb = inverse · (gradient + Aᵀ Δλ) and A Δb = violation."""
    sizes = abs(matrix) @ np.abs(inverse)
    scale = np.where(sizes > 0, sizes, 1.0) ** -0.5
    scaled = sparse.diags_array(scale) @ matrix
    normal = scaled @ sparse.diags_array(inverse) @ scaled.T + REGULARISATION * sparse.eye_array(len(scale))
    # The system is indefinite and needs pivoting, and only COLAMD's order bounds the fill under pivoting.
    factors = splu(normal.tocsc(), "COLAMD", PIVOT_THRESHOLD)
    multiplier_step = scale * factors.solve(scale * (violation - matrix @ (inverse * gradient)))
    return inverse * (gradient + matrix.T @ multiplier_step), multiplier_step
