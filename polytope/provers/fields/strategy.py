"""Work on the field first, and write the tables out only if that fails and they fit."""

from contextlib import suppress
from typing import cast

import numpy as np

from messagepassing import Budget, OverBudget, from_image
from messagepassing.fields.descent import FieldDescent
from messagepassing.fields.moves import expansion_moves
from messagepassing.validation import MAX_ENTRIES
from polytope.proof.fields import pose_field
from polytope.proof.questions import Question
from polytope.proof.rules.field_duals import write_out
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.field_ledger import FieldLedger
from polytope.provers.fields.maximum import FieldMaximum, hand_over
from polytope.provers.fields.sums import bound_field_sum
from polytope.provers.ledger import Ledger


def prove_field(given: Ledger) -> None:
    ledger = cast(FieldLedger, given)
    field, budget, is_maximum = ledger.posed.high, ledger.budget, ledger.posed.maximised.all()
    entries = field.unary.size + len(field.edges) * field.label_count**2
    fits = entries <= min(MAX_ENTRIES, budget.memory // tuning.FOCUS_BYTES_PER_ENTRY)
    with suppress(OverBudget):
        turn = budget.fraction(tuning.FIELD_SHARE) if fits else budget
        if is_maximum:
            FieldMaximum(ledger, turn, may_give_up=fits).run()
        else:
            bound_field_sum(ledger, turn)
    if ledger.answered or budget.spent:
        return
    if not fits:
        budget.shortage.set()
    elif is_maximum:
        hand_over(ledger, write_out(ledger.problem), ledger.gap)
    else:
        from polytope.provers.partition import prove_sum

        inner = ledger.reporting(write_out(ledger.problem), ledger.gap)
        try:
            prove_sum(inner)
        finally:
            ledger.estimate = inner.estimate or ledger.estimate


def warm_up() -> None:
    """Compile every kernel that `prove_field` can reach."""
    from polytope.provers import map as maxima, partition

    maxima.warm_up()
    partition.warm_up()
    warm_up_fields()


def warm_up_fields() -> None:
    model, budget = from_image(np.zeros((2, 2, 3)), np.eye(3)), Budget()
    ledger = FieldLedger(pose_field(model, Question("pr"), budget, pose))
    bound_field_sum(ledger, budget)
    descent = FieldDescent(ledger.posed.high, budget)
    descent.break_ties()
    descent.slacks(descent.labels)
    descent.refine(1, 0.0, budget)
    descent.slacks(expansion_moves(descent.field, descent.wiring.ends, descent.labels, budget))
