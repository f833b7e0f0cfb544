"""ln Z and the marginals of a field: the tree-reweighted bound, mean field, and boxes from short walks."""

from contextlib import suppress

import numpy as np

from messagepassing import Beliefs, Budget, OverBudget, Stop
from messagepassing.arrays import Floats, Ints
from messagepassing.budget import clock
from messagepassing.fields.descent import FieldDescent
from messagepassing.fields.sum_product import FieldPropagation, mean_field_sweep
from messagepassing.fields.wiring import Strips, Wiring
from polytope.proof.rules.entropy import CERTAIN
from polytope.proof.rules.field_beliefs import deepest, field_average, field_localise, suits_boxes
from polytope.proof.rules.field_duals import field_dual
from polytope.provers import tuning
from polytope.provers.field_ledger import FieldLedger


def bound_field_sum(ledger: FieldLedger, budget: Budget) -> None:
    """Check both bounds after ever longer runs of sweeps, until they rest."""
    field = ledger.posed.high
    strips, wiring, labels = _likely_labels(ledger, budget)
    marginals = np.eye(field.label_count)[labels]
    engine = FieldPropagation(field, strips, wiring, budget, reweighted=True)
    sweeps, reserve, resting = 2, 0.0, False
    while not (resting or ledger.closed) and budget.seconds_left > 2 * reserve:
        turn = budget.within((budget.seconds_left - reserve) / 2) if reserve else budget
        with suppress(OverBudget):
            for _ in range(sweeps):
                residual = mean_field_sweep(field, strips, wiring, marginals, turn)
                if resting := max(residual, engine.sweep(turn)) <= tuning.FIELD_RESIDUAL:
                    break
        began, is_first = clock(), not reserve
        ledger.offer(field_dual(ledger.problem, engine.messages().ravel()), "tree reweighting")
        ledger.offer(field_average(ledger.problem, _shares(marginals)), "mean field")
        sweeps, reserve = 4 * sweeps, clock() - began
        if is_first:
            _bound_marginals(ledger, budget.fraction(1 / 2))
            _estimate(ledger, strips, wiring, budget.fraction(1 / 3))


def _likely_labels(ledger: FieldLedger, budget: Budget) -> tuple[Strips, Wiring, Ints]:
    """Mean field starts from them, which keeps it off the model's zeros and out of poor optima."""
    descent, turn = FieldDescent(ledger.posed.high, budget), budget.fraction(1 / 10)
    with suppress(OverBudget):
        for _ in range(tuning.FIELD_ESTIMATE_SWEEPS):
            descent.trws(turn)
    descent.decode()
    ledger.offer_labels(descent.labels, "the most probable assignment")
    return descent.strips, descent.wiring, descent.labels


def _shares(marginals: Floats) -> Ints:
    shares = (marginals * CERTAIN).astype(np.int64)
    shares[np.arange(len(shares)), marginals.argmax(axis=1)] += CERTAIN - shares.sum(axis=1)
    return shares.ravel()


def _bound_marginals(ledger: FieldLedger, budget: Budget) -> None:
    field = ledger.posed.high
    if ledger.wants_marginals and suits_boxes(field):
        with suppress(OverBudget):
            for depth in (1, deepest(field)):
                ledger.offer(field_localise(ledger.problem.under(budget), depth), "short walks")


def _estimate(ledger: FieldLedger, strips: Strips, wiring: Wiring, budget: Budget) -> None:
    engine = FieldPropagation(ledger.posed.high, strips, wiring, budget)
    with suppress(OverBudget):
        for _ in range(tuning.FIELD_ESTIMATE_SWEEPS):
            if engine.sweep(budget) <= tuning.FIELD_RESIDUAL:
                break
    rows = engine.marginals() if ledger.wants_marginals else None
    marginals = None if rows is None else rows[ledger.posed.states()]
    ledger.estimate = Beliefs(Stop.FINISHED, 0, log_z=engine.log_z, marginals=marginals)
