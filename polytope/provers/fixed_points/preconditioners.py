"""The preconditioner and the box of the Krawczyk test.

With the identity, the test needs |J| to have a spectral radius below 1. A row of the inverse of I − J takes
its unknown out of every loop of |J|, so only the unknowns on the strongest loops get one.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Bools, Floats, Ints, in_runs
from polytope.proof.rules.krawczyk import ROWS_PER_BLOCK, drift
from polytope.proof.rules.message_equations import MessageEquations
from polytope.provers import tuning

MARGIN = 0.5  # by which each weight exceeds its image
DROPPED = 0.2  # the most that the entries left out of a row add to its image; it is below 1 − MARGIN
SINGLE_PRECISION = 1e6  # in a row of a smaller size, rounding to float32 adds under 0.1 more


def preconditioned_box(
    equations: MessageEquations, slopes: sparse.csr_array, can_factorise: bool, budget: Budget
) -> tuple[Floats, tuple[Ints, Ints, Ints, Floats]]:
    """`krawczyk`'s widths and preconditioner, for the derivative J. May raise ArithmeticError."""
    sizes, chosen = abs(slopes), np.zeros(equations.count, bool)
    narrow, wide = tuning.FIXED_POINT_SPREADS
    while (weights := _dominating(sizes, chosen, narrow if can_factorise else wide, budget)) is None:
        if not can_factorise:
            raise ArithmeticError("the messages do not contract, and their equations are too large to invert")
        chosen = _with_strongest(sizes, chosen)
    rows = np.flatnonzero(chosen)
    inverse = _inverse_rows(slopes, chosen, weights + sizes @ weights, budget)

    # Images grow as the scale and drifts as its square. At this one, drifts use up half of the margin.
    drifts = drift(equations, weights)
    drifts[rows] = abs(inverse) @ drifts
    scale = MARGIN / 2 / drifts.max(initial=MARGIN / 2)
    return scale * weights, (rows, np.diff(inverse.indptr), inverse.indices, inverse.data)


def _dominating(sizes: sparse.csr_array, chosen: Bools, spread: int, budget: Budget) -> Floats | None:
    """Weights from 1 to `spread` that exceed their images by MARGIN, if the chosen rows count as 0."""
    weights = np.ones(len(chosen))
    while weights.max(initial=1) <= spread:  # some weight gains 1 − MARGIN in each round
        budget.require()
        images = np.where(chosen, 0.0, sizes @ weights)
        if np.all(images <= weights - MARGIN):
            return weights
        weights = 1 + images
    return None


def _with_strongest(sizes: sparse.csr_array, chosen: Bools) -> Bools:
    """With the unknowns added that most paths lead through."""
    into, out_of = np.ones(len(chosen)), np.ones(len(chosen))
    for _ in range(tuning.FIXED_POINT_RANKING_ROUNDS):
        into, out_of = 1 + ~chosen * (sizes @ into), 1 + sizes.T @ (~chosen * out_of)
    scores = np.where(chosen, -np.inf, np.log(into) + np.log(out_of))
    more = chosen.copy()
    more[np.argsort(-scores)[: max(tuning.FIXED_POINT_FIRST_ROWS, chosen.sum() // 2)]] = True
    return more


def _inverse_rows(slopes: sparse.csr_array, chosen: Bools, reach: Floats, budget: Budget) -> sparse.csr_array:
    """Rows of the inverse of I − J, without their negligible entries. `reach` bounds |I − J|·weights."""
    size, rows = len(chosen), np.flatnonzero(chosen)
    if not len(rows):
        return sparse.csr_array((0, size))
    identity = sparse.eye_array(size, format="csc")
    try:
        factors = linalg.splu((identity - slopes.T).tocsc())
    except RuntimeError as error:
        raise ArithmeticError("the fixed point is degenerate") from error
    blocks: list[sparse.csr_array] = []
    for block in in_runs(rows, np.ones(len(rows)), ROWS_PER_BLOCK):
        budget.require(32.0 * size * len(block))
        dense = factors.solve(identity[:, block].toarray()).T
        effects = np.abs(dense) * reach
        dense[effects < DROPPED / size] = 0
        if effects.sum(axis=1).max() < SINGLE_PRECISION:
            dense = dense.astype(np.float32).astype(np.float64)
        blocks.append(sparse.csr_array(dense))
        if sum(each.nnz for each in blocks) > tuning.FIXED_POINT_MOST_ENTRIES:
            raise OverBudget("the preconditioner is too large")
    return sparse.vstack(blocks, "csr")
