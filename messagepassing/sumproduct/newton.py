"""Newton's method on the fixed-point equations, for when strong couplings slow the sweeps to a crawl.

With A b = e the consistency constraints, the equations are θ − c ln b + Aᵀλ = 0, and λ holds the messages.
They are followed along a primal-dual path, with slacks z and b z = μ → 0, which keeps the beliefs positive.
"""

from typing import NamedTuple

import numpy as np
import scipy

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency
from messagepassing.regions import RegionGraph
from messagepassing.speeds import speeds
from messagepassing.sumproduct.engine import Engine
from messagepassing.tables import maxima

MOST_STEPS = 200
MOST_NONZEROS = 10**7  # of the linear system
MOST_OPERATIONS = 2e10  # of one factorisation, as its envelope bounds them
PATH_COST = 2  # of the whole path, in indexed additions for each of those operations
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
FINAL_SLOPE = 1e-6  # the error is weighted by the beliefs, so it cannot see a tiny one that would still rise


class _Equations(NamedTuple):
    """Over the entries that are still possible."""

    matrix: "scipy.sparse.csr_array"
    right_side: Floats
    theta: Floats
    counting: Floats
    budget: Budget

    def slopes(self, beliefs: Floats, multipliers: Floats) -> Floats:
        return self.theta - self.counting * np.log(beliefs) + self.matrix.T @ multipliers


class NewtonPoint(NamedTuple):
    """The end of the path. An entry that belongs at 0 is held at b = μ / z, and its slope is −z."""

    messages: Floats
    log_beliefs: Floats
    slopes: Floats  # θ − c ln b + Aᵀλ


def newton_point(engine: Engine, regions: RegionGraph, nearby: bool) -> NewtonPoint | None:
    """A stationary point; None if it is too costly, or was not reached.

    The path starts from uniform beliefs or, for a `nearby` point, from close to the engine's.
    """
    layout = engine.layout
    logs = engine.log_beliefs()
    if logs is None or len(engine.stars.cells) > MOST_NONZEROS:
        return None
    constraints = Consistency(layout, engine.parents, engine.children)  # its first rows follow the messages
    sizes = layout.sizes[engine.children]
    used = np.repeat(regions.essential, sizes) & (engine.state.messages > -np.inf)
    rows = np.append(used, np.ones(len(constraints.normalised), bool))
    possible = logs > -np.inf
    matrix = constraints.matrix[rows][:, possible]
    if not affordable(matrix.tocsc(), engine.budget):
        return None
    owners = layout.entry_factors[possible]
    theta = regions.theta[possible] - maxima(layout, np.where(possible, regions.theta, -np.inf))[owners]
    right_side = constraints.right_side[rows]
    equations = _Equations(matrix, right_side, theta, regions.counting[owners], engine.budget)
    blur = NEARBY_BLUR if nearby else 1.0
    start = (1 - blur) * np.exp(logs[possible]) + blur / np.bincount(owners)[owners]
    barrier = blur * (1 + np.abs(theta).mean() + np.abs(equations.counting).max())
    try:
        with np.errstate(all="raise", under="ignore"):
            multipliers, beliefs = _follow_path(equations, start, barrier / start)
    except (OverBudget, ArithmeticError, RuntimeError):  # the last is SuperLU's, for a singular matrix
        return None
    messages = np.where(engine.state.messages > -np.inf, 0.0, -np.inf)
    messages[used] = multipliers[: used.sum()] / np.repeat(engine.counting[engine.parents], sizes)[used]
    logs[possible] = np.log(beliefs)
    slopes = np.zeros(len(logs))
    slopes[possible] = equations.slopes(beliefs, multipliers)
    return NewtonPoint(messages, logs, slopes)


def affordable(matrix: "scipy.sparse.csc_array", budget: Budget) -> bool:
    """Whether A Aᵀ can be factorised, going by its envelope in the reverse Cuthill–McKee order."""
    products = np.square(np.diff(matrix.indptr), dtype=float).sum()
    if products > min(MOST_NONZEROS, budget.memory / BYTES_PER_NONZERO):
        return False
    pattern = (abs(matrix) @ abs(matrix).T).tocsr()
    ranks = np.argsort(scipy.sparse.csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    rows, columns = pattern.nonzero()
    reaches = np.zeros(len(ranks))
    np.maximum.at(reaches, rows, (ranks[rows] - ranks[columns]).astype(float))
    operations = min(MOST_OPERATIONS, budget.seconds_left / (PATH_COST * speeds().entry))
    return bool(reaches @ reaches <= operations and BYTES_PER_NONZERO * reaches.sum() <= budget.memory)


def _follow_path(equations: _Equations, beliefs: Floats, slacks: Floats) -> tuple[Floats, Floats]:
    """The multipliers and the beliefs at its end."""
    multipliers = np.zeros(len(equations.right_side))
    shrink = FIRST_SHRINK
    share = 0.0
    for _ in range(MOST_STEPS):
        gradient = equations.slopes(beliefs, multipliers)
        violation = equations.right_side - equations.matrix @ beliefs
        barrier = (beliefs * slacks).mean()
        error = max(np.abs(violation).max(), np.abs(beliefs * (gradient + slacks)).max())
        if barrier < 2 * FINAL_BARRIER and error < FINAL_ERROR and gradient.max() < FINAL_SLOPE:
            return multipliers, beliefs
        target = max(shrink * barrier, FINAL_BARRIER) / beliefs
        gradient += target
        step, multiplier_step, share = _ascent(equations, beliefs, slacks, gradient, violation, share)
        slack_step = target - slacks - slacks * step / beliefs
        length = TO_BOUNDARY / max(TO_BOUNDARY, (-step / beliefs).max(), (-slack_step / slacks).max())
        if not length > FINAL_ERROR:
            break
        beliefs, slacks = beliefs + length * step, slacks + length * slack_step
        multipliers += length * multiplier_step
        shrink = CAUTIOUS_SHRINK if share else max(FASTEST_SHRINK, (1 - length) ** 2)
    raise ArithmeticError("the path did not end")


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
    matrix: "scipy.sparse.csr_array", inverse: Floats, gradient: Floats, violation: Floats
) -> tuple[Floats, Floats]:
    """Solve Δb = inverse · (gradient + Aᵀ Δλ) and A Δb = violation."""
    sizes = abs(matrix) @ np.abs(inverse)
    scale = np.where(sizes > 0, sizes, 1.0) ** -0.5
    scaled = scipy.sparse.diags_array(scale) @ matrix
    ridge = REGULARISATION * scipy.sparse.eye_array(len(scale))
    normal = scaled @ scipy.sparse.diags_array(inverse) @ scaled.T + ridge
    # The system is indefinite and needs pivoting, and only COLAMD's order bounds the fill under pivoting.
    factors = scipy.sparse.linalg.splu(normal.tocsc(), "COLAMD", PIVOT_THRESHOLD)
    multiplier_step = scale * factors.solve(scale * (violation - matrix @ (inverse * gradient)))
    return inverse * (gradient + matrix.T @ multiplier_step), multiplier_step
