"""The methods of `infer` that run on a field. Each has the name and the meaning of one on a factor graph."""

import math
from collections.abc import Callable
from contextlib import suppress

from messagepassing import Beliefs, Budget, OverBudget, Settings, Stop
from messagepassing.fields.descent import FieldDescent
from messagepassing.fields.field import PairwiseField
from messagepassing.fields.moves import expansion_moves
from messagepassing.fields.sum_product import FieldPropagation
from messagepassing.fields.wiring import Strips, wiring_of
from messagepassing.maxproduct.methods import BATCH, SWEEPS
from messagepassing.sumproduct.iteration import Iteration

TOLERANCE = 1e-7  # on the dual's relative fall over a batch, and on the gap; messages are single precision
EXPANSION_GAP = 1e-3  # relative; a labelling this near the dual is not worth the moves


def trws(field: PairwiseField, settings: Settings) -> Beliefs:
    return _descend(field, settings, FieldDescent.trws)


def mplp(field: PairwiseField, settings: Settings) -> Beliefs:
    return _descend(field, settings, FieldDescent.mplp)


def _descend(
    field: PairwiseField, settings: Settings, sweep: Callable[[FieldDescent, Budget], None]
) -> Beliefs:
    budget, limit = settings.budget, settings.iterations or SWEEPS
    tolerance = TOLERANCE if settings.tolerance is None else settings.tolerance
    descent = FieldDescent(field, budget)
    if descent.dual == -math.inf:
        return Beliefs(Stop.CONTRADICTION, 0, assignment=descent.labels, value=-math.inf, dual=-math.inf)

    def relative(difference: float) -> float:
        return max(difference, 0.0) / (abs(descent.dual) or 1.0)

    untimed = Budget(threads=budget.threads)
    stop, iterations, residual = None, 0, None
    while stop is None:
        before, batch = descent.dual, min(BATCH, limit - iterations)
        try:
            for _ in range(batch):
                sweep(descent, budget if iterations else untimed)  # a labelling needs some messages
                iterations += 1
        except OverBudget:
            stop = Stop.TIME_LIMIT
        descent.decode()
        if stop is None:
            residual = relative(min(abs(before - descent.dual), descent.dual - descent.value))
            if residual <= tolerance:
                stop = Stop.CONVERGED
            elif iterations == limit:
                stop = Stop.ITERATION_LIMIT
    if relative(descent.dual - descent.value) > EXPANSION_GAP:
        descent.consider(expansion_moves(field, descent.wiring.ends, descent.labels, budget))
    dual, _ = descent.slacks(descent.labels)
    return Beliefs(stop, iterations, residual, assignment=descent.labels, value=descent.value, dual=dual)


def bp(field: PairwiseField, settings: Settings, *, damping: float | None = None) -> Beliefs:
    """`marginals` has a row for each variable."""
    if field.constant == -math.inf or field.unary.max(axis=1).min() == -math.inf:
        return Beliefs(Stop.CONTRADICTION, 0, log_z=-math.inf)
    strips, progress = Strips(field), Iteration(settings)
    engine = FieldPropagation(field, strips, wiring_of(field, strips), settings.budget)
    with suppress(OverBudget):
        progress.run(lambda applied: engine.sweep(settings.budget, applied), damping)
    progress.stop = progress.stop or Stop.TIME_LIMIT
    if (marginals := engine.marginals()) is None:
        return Beliefs(Stop.CONTRADICTION, progress.outcome[1], log_z=-math.inf)
    return Beliefs(
        *progress.outcome, log_z=engine.log_z, marginals=marginals, details={"damping": progress.damping}
    )
